"""The CSV of scores: a row for each published figure, and one for each run, from which its score can be recomputed."""

import csv
import io
import json
import math
import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from convoy.config.locations import SHIPPED_SCHEME
from convoy.reports.methods import Method
from convoy.reports.records import Record
from convoy.reports.tasks import Task, read_task
from convoy.reports.text import for_spreadsheet, from_spreadsheet, printable
from convoy_envs.refusal import Refusal, naming

FILE = "scores.csv"
SHIPPED = f"{SHIPPED_SCHEME}scores"
MOST_BYTES = 20_000_000
PUBLISHED, FINISHED, DIVERGED = STATUSES = "published", "finished", "diverged"
PAPER, FINAL = "paper", "final"  # the protocols
NEEDED = ("task", "method", "status", "protocol", "seed", "return")
COLUMNS = (*NEEDED, "margin", "env_steps", "seconds", "commit", "source", "evaluations")
UNCOMMITTED = " with changes"


@dataclass(frozen=True)
class Score:
    task: Task
    method: str
    status: str
    protocol: str
    seed: int | None
    value: float | None  # a run's return in its final evaluation, or the published figure
    margin: float | None  # of a published figure
    env_steps: int | None
    seconds: int | None  # of training
    commit: str
    source: str  # of a published figure, or the run's id
    evaluations: tuple[float, ...]  # the returns during training, for the paper's protocol
    others: dict[str, str] = field(default_factory=dict)  # the columns that a user has added

    @property
    def key(self) -> Hashable:
        """What a file has one row for."""
        return self.task, self.method, self.source if self.status == PUBLISHED else self.seed

    def as_run(self, file: Path) -> Record:
        commit = self.commit.removeprefix("git ").removesuffix(UNCOMMITTED)
        summary: dict[str, Any] = {"status": self.status, "git_commit": commit}
        summary |= {"git_dirty": self.commit.endswith(UNCOMMITTED), "eval": {"return": self.value}}
        summary |= {"env_steps": self.env_steps} if self.env_steps else {}
        config = {"seed": self.seed, "shared_reward": "shared_reward=true" in self.task.rules}
        return Record(f"stored in {file.name}", file, config, summary, is_stored=True)


def score_of(run: Record, task: Task, method: Method) -> Score | None:
    """None unless the run has ended, and has what its protocol needs."""
    curve = run.curve("return", of_evaluations=True)[:, 2].tolist() if method.follows_the_paper else []
    value, status = run.score("return"), DIVERGED if run.diverged("return") else run.status
    if status != DIVERGED and (status != FINISHED or (not curve if method.follows_the_paper else value is None)):
        return None
    commit, id = run.summary.get("git_commit"), run.summary.get("id")
    return Score(
        task,
        printable(method.name),
        status,
        PAPER if method.follows_the_paper else FINAL,
        run.config["seed"],
        None if value is None else round(value, 5),
        None,
        run.summary.get("env_steps"),
        round(run.summary.get("seconds") or 0),
        # A word in front of each, or a spreadsheet would take 1234e56 for a number.
        f"git {commit[:10]}{UNCOMMITTED * bool(run.summary.get('git_dirty'))}" if commit else "",
        f"run {id}" if id else "",
        tuple(round(it, 5) for it in curve),
    )


def as_csv(scores: Iterable[Score]) -> str:
    scores = sorted(scores, key=lambda it: (it.task.name, it.method, it.status != PUBLISHED, it.seed or 0, it.source))
    others = list(dict.fromkeys(name for score in scores for name in score.others))
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow([*COLUMNS, *map(for_spreadsheet, others)])
    for it in scores:
        curve = f"[{' '.join(map(str, it.evaluations))}]" if it.evaluations else ""  # a leading minus makes a formula
        cells = it.task.name, it.method, it.status, it.protocol, it.seed, it.value, it.margin, it.env_steps, it.seconds
        cells += it.commit, it.source, curve, *(it.others.get(name) for name in others)  # type: ignore[assignment]
        writer.writerow([for_spreadsheet(cell) if isinstance(cell, str) else cell for cell in cells])
    return text.getvalue()


def file_of(given: str) -> Path:
    file = Path(__file__).with_name(FILE) if given == SHIPPED else Path(given).expanduser()
    if not file.is_file():
        raise Refusal(f"report.scores={given} is no file. Give a report's {FILE}, or {SHIPPED} for Convoy's own.")
    return file


def read_scores(file: Path) -> list[Score]:
    """Also as spreadsheets save it: with semicolons or tabs, decimal commas, or a title above the columns' names."""
    try:
        if file.stat().st_size > MOST_BYTES:
            raise Refusal(f"{file} has more than {MOST_BYTES:,} bytes, which is the most for a file of scores.")
        data = file.read_bytes()
        text = data.decode(json.detect_encoding(data))
        tables = {sign: list(csv.reader(io.StringIO(text, newline=""), delimiter=sign)) for sign in ",;\t"}
    except OSError as error:
        raise Refusal(f"Cannot read {file}: {error.strerror}.") from None
    except (UnicodeDecodeError, csv.Error):
        raise Refusal(f"{file} is no CSV in UTF-8. In Excel, save it as CSV UTF-8.") from None
    for sign, rows in tables.items():
        for place, row in enumerate(rows):
            names = [_column(cell) for cell in row]
            if set(NEEDED) <= set(names):
                return _scores(file, names, enumerate(rows[place + 1 :], place + 2), sign)
    raise Refusal(f"{file} is no file of scores, since no row has the columns' names {', '.join(NEEDED)}.")


def _column(cell: str) -> str:
    name = "_".join(cell.lower().split())
    return name if name in COLUMNS else from_spreadsheet(cell)


def _scores(file: Path, names: list[str], rows: Iterable[tuple[int, list[str]]], sign: str) -> list[Score]:
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise Refusal(f"{file} has two columns named {twice[0]}. Remove or rename one.")
    found: dict[Hashable, tuple[int, Score]] = {}
    for number, row in rows:
        if not "".join(row).strip() or [_column(cell) for cell in row] == names:
            continue
        with naming(f"{file}, row {number}"):
            if any(cell.strip() for place, cell in enumerate(row) if not "".join(names[place : place + 1])):
                raise Refusal("a cell stands in a column that has no name. Name it, or quote a cell that has a comma.")
            score = _score(dict(zip(names, map(from_spreadsheet, row), strict=False)), sign)
            if (first := found.setdefault(score.key, (number, score)))[1] != score:
                raise Refusal(f"row {first[0]} has the same task, method and seed or source. Remove one of them.")
    return [score for _, score in found.values()]


def _score(given: dict[str, str], sign: str) -> Score:
    cells = {name: " ".join(given.get(name, "").split()) for name in COLUMNS}
    curve = cells["evaluations"].strip("[] ").replace(", ", " ").split()
    score = Score(
        read_task(cells["task"]),
        cells["method"],
        cells["status"].lower(),
        cells["protocol"].lower(),
        _whole("seed", cells["seed"]),
        _number("return", cells["return"], sign) if cells["return"] else None,
        _number("margin", cells["margin"].lstrip("± "), sign) if cells["margin"] else None,
        _whole("env_steps", cells["env_steps"]),
        _whole("seconds", cells["seconds"]),
        cells["commit"],
        cells["source"],
        tuple(_number("evaluations", it, sign) for it in curve),
        {name: cell for name, cell in given.items() if cell and name not in COLUMNS},
    )
    if score.status not in STATUSES:
        raise Refusal(f"the status is {cells['status']!r}. Write one of {', '.join(STATUSES)}.")
    if score.status != PUBLISHED and score.protocol not in (PAPER, FINAL):
        raise Refusal(f"the protocol is {cells['protocol']!r}. A run's is {PAPER} or {FINAL}.")
    result = "evaluations" if score.protocol == PAPER else "return"
    needed = {PUBLISHED: ["return", "source"], FINISHED: ["seed", result], DIVERGED: ["seed"]}[score.status]
    for name in ("method", *needed):
        if not cells[name].strip("[] "):
            raise Refusal(f"{name} is empty, and a row whose status is {score.status} needs it.")
    return score


def _number(column: str, cell: str, sign: str) -> float:
    if sign == "," and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell):
        raise Refusal(f"{column} is {cell}, whose comma could mean two things. Write decimals after a point.")
    plain = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    if not (re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", plain) and math.isfinite(float(plain))):
        raise Refusal(f"{column} is {cell!r}, which is no plain number such as 0.85.")
    return float(plain)


def _whole(column: str, cell: str) -> int | None:
    if re.fullmatch(r"\d{1,30}|[1-9]\d{0,2}([,. '_]\d{3}){1,9}", cell):
        return int(re.sub(r"\D", "", cell))
    if not cell:
        return None
    if (value := _number(column, cell, ";")) < 0 or (column != "seconds" and not value.is_integer()):
        raise Refusal(f"{column} is {cell}, which is no whole number from 0 on.")
    return round(value)
