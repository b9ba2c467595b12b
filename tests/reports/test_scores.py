"""`report.scores`, on runs whose configs are composed as a user's are, and whose results are written by hand."""

import csv
import json
from functools import cache

import pytest
import yaml

import convoy
from convoy.config.schema import ReportConfig, validate
from convoy.launch import modes
from convoy.reports import scores
from convoy.reports.files import write_report
from convoy.reports.methods import methods_of
from convoy.reports.published import Scoreboard
from convoy.reports.records import find_runs
from convoy.reports.tasks import read_task, task_of
from convoy.runs.files import FORMAT

MAP = "Foraging-15x15-3p-5f-v3"
TASK = f"{MAP} env.food_levels=paper"
PRESET, TUNED = f"experiment=epymarl env.id={MAP}", f"env=foraging env.id={MAP} env.food_levels=paper algo=mappo"
HEAD = "task,method,status,protocol,seed,return,env_steps,source,evaluations"


@cache
def composed(command):
    """With what `auto` comes to, as a run saves it."""
    return validate(convoy.compose(*command.split(), "grouping=shared", "shared_reward=false")).plain()


def write_run(folder, command, seed=0, final=0.5, evaluations=(), **summary):
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump({"format": FORMAT, **composed(command), "seed": seed}))
    usual = {"format": FORMAT, "status": "finished", "id": folder.name, "env_steps": 300, "seconds": 90.2}
    (folder / "summary.json").write_text(json.dumps(usual | {"eval": {"return": final}} | summary))
    # Each seed's evaluations come at other steps.
    rows = ({"env_steps": n * (100 + seed), "seconds": n, "selection/return": it} for n, it in enumerate(evaluations))
    (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def write_scores(file, *rows):
    file.write_text("\n".join([HEAD, *rows]))
    return str(file)


def lines_of(root, *files):
    board = Scoreboard(root, files, find_runs(root))
    return {(line.task, line.method): line for line in board.lines(board.labels())}, board


def test_a_report_puts_stored_and_fresh_runs_beside_the_published_figure(tmp_path):
    root, evil = tmp_path / "runs", "=1+1 <b>"
    # The means over seeds are 0.1, 0.6 and 0.5. Each seed's own best would give 0.8, and the final evaluations 0.25.
    write_run(root / "a", PRESET, 0, 0.2, [0.0, 0.8, 0.2], git_commit="1234e56789abc")
    write_run(root / "b", PRESET, 1, 0.3, [0.2, 0.4, 0.8])
    write_run(root / "c", PRESET, 2, 1.0, [1.0, 1.0], status="interrupted")
    write_run(root / "d", TUNED, 0, 0.7, [0.0, 1.0])
    earlier = write_scores(
        tmp_path / "earlier.csv",
        f"{TASK},algo=mappo,finished,final,0,0.1",  # which d replaces
        "lbforaging:Foraging-15x15-3p-5f env.food_levels=paper,algo=mappo,finished,final,1,0.9",
        f"{TASK},'{evil},finished,final,0,0.4",
    )
    head, *shipped = scores.file_of(scores.SHIPPED).read_text().splitlines(keepends=True)
    published = tmp_path / "published.csv"  # without the shipped runs, which grow in number
    published.write_text(head + "".join(row for row in shipped if ',"published",' in row))
    modes.report([f"runs='{root}'", f"report.scores=['{published}','{earlier}']", "report.labels.epymarl=theirs"])

    with (root / "report_published.csv").open() as file:
        table = {row["method"]: row for row in csv.DictReader(file) if row["task"] == TASK}
    shown = [table[name] for name in ("algo=mappo theirs", "algo=mappo")]
    assert [(it["protocol"], it["seeds"], it["published"]) for it in shown] == [
        ("best of 3", "2", "0.77"),
        ("final", "2", "0.77"),
    ]
    assert [float(it["mean"]) for it in shown] == pytest.approx([0.6, 0.8])
    assert float(shown[0]["deviation"]) == pytest.approx(0.08**0.5)
    assert (table["algo=qmix"]["published"], table[f"'{evil}"]["published"]) == ("0.09", "")
    with (root / "report.csv").open() as file:
        assert {row["group"]: float(row["mean"]) for row in csv.DictReader(file)} == pytest.approx(
            {"algo=mappo": 0.8, f"'{evil}": 0.4, "algo=mappo theirs": 0.25}
        )
    page = (root / "report.html").read_text()
    assert all(text in page for text in ("0.600 ±0.283", "0.77 ±0.02 [1]", "optimistic", "second hand", "&lt;b&gt;"))
    assert r"best of 3 & 2 & 0.600 $\pm$0.283 & 0.77 $\pm$0.02 [1]" in (root / "report_published.tex").read_text()

    merged = (root / "scores.csv").read_text()
    assert '0,0.2,"",300,90,"git 1234e56789","run a","[0.0 0.8 0.2]"' in merged
    assert f'"\'{evil}"' in merged
    assert sum(it.task.name == TASK and it.seed is not None for it in scores.read_scores(root / "scores.csv")) == 5
    assert scores.as_csv(lines_of(root, str(published))[1].scores) == merged  # the folder's own file is kept


def test_a_map_is_the_same_however_it_is_spelled():
    alike = [
        ["Foraging-2s-8x8-2p-2f-coop-v3", "lbforaging:Foraging-8x8-2p-2f-2s-c env.food_levels=package"],
        ["Foraging-8x8-2p-2f-coop-v3", "Foraging-8s-8x8-2p-2f-coop-v1 env.max_steps=50"],
        ["Foraging-8x8-2p-2f-coop-v3 env.max_steps=25"],
        [TASK, "Foraging-15x15-3p-5f-v1 env.food_levels=paper"],
        [f"{MAP} env.food_levels=package"],
        ["rware-tiny-4ag-v2", "rware:rware-1x3-8h-4ag-4req-indiv-v2"],
        ["rware-tiny-4ag-hard-v2"],
    ]
    tasks = [{read_task(name) for name in names} for names in alike]
    assert [len(own) for own in tasks] == [1] * len(set.union(*tasks))


@pytest.mark.parametrize("env", [f"env=foraging env.id={MAP}", f"env=gymnasium env.id=lbforaging:{MAP}"])
def test_the_packages_food_levels_are_not_compared_with_the_papers(tmp_path, env):
    write_run(tmp_path / "run", f"{env} algo=mappo")
    lines, board = lines_of(tmp_path, scores.SHIPPED)
    task = f"{MAP} env.food_levels=package"
    assert [line.published for line in lines.values() if line.task == task] == [[]]
    assert list(board.warnings()) == [f"{task} is not compared with {TASK}, whose rules differ."]


def test_a_method_is_named_by_what_was_typed(tmp_path):
    names = {
        f"{TUNED} wandb.mode=disabled checkpoint.replay=false cluster.compile=false": "algo=mappo",
        f"{TUNED} model=gru algo.lr=0.123": "algo=mappo model=gru algo.lr=0.123",
        f"{PRESET} stop.env_steps=1000": "algo=mappo experiment=epymarl stop.env_steps=1000",
    }
    for number, command in enumerate(names):
        write_run(tmp_path / str(number), command)
    methods = methods_of(find_runs(tmp_path)).values()
    assert list(methods) == list(zip(names.values(), [False, False, True], strict=True))


def test_an_algorithm_from_another_project_keeps_its_variants_apart(tmp_path):
    write_run(tmp_path / "run", TUNED)
    runs = [find_runs(tmp_path)[0] for _ in range(3)]
    for seed, (run, rate) in enumerate(zip(runs, (0.1, 0.1, 0.2), strict=True)):
        run.config.update({"algo.name": "theirs", "algo.lr": rate, "seed": seed})
    first, second, third = (method.name for method in methods_of(runs).values())
    assert first == second != third


def test_a_real_run_has_its_task_and_method(trained):
    (run,) = find_runs(trained("env=foraging", "env.id=Foraging-5x5-2p-1f-c", "algo=qmix"))
    words = methods_of([run])[run].name.split()
    assert task_of(run) == read_task("Foraging-5x5-2p-1f-coop-v3")
    assert words[0] == "algo=qmix"
    assert [word for word in words if word.startswith(("grouping", "eval.greedy", "cluster", "run_dir"))] == []


def test_a_run_that_went_on_replaces_its_own_row_and_keeps_the_users_note(tmp_path):
    write_run(tmp_path / "a", TUNED, final=0.9)
    row = f"{TASK},algo=mappo stop.env_steps=100,finished,final,0,0.1,100,run a,,on the laptop"
    (tmp_path / "scores.csv").write_text(f"{HEAD},Note\n{row}\n")
    (score,) = lines_of(tmp_path)[1].scores
    assert (score.method, score.value, score.others) == ("algo=mappo", 0.9, {"Note": "on the laptop"})


def test_a_run_that_diverged_counts_with_the_lowest_return_on_its_task(tmp_path):
    rows = ["a,finished,final,0,0.9", "a,diverged,final,1", "b,finished,paper,0,,,,[0.1 0.3 0.9]"]
    rows += ["b,diverged,paper,1,,,,[0.2 0.3]"]
    lines, _ = lines_of(tmp_path, write_scores(tmp_path / "old.csv", *(f"{TASK},{row}" for row in rows)))
    assert [(line.mean, line.diverged) for line in lines.values()] == [((0.9 + 0.1) / 2, 1)] * 2


def test_the_shipped_file_is_as_a_report_writes_it():
    file = scores.file_of(scores.SHIPPED)
    assert scores.as_csv(scores.read_scores(file)) == file.read_text()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("{head}\r\n{task};é;finished;paper;1;0,5;2,00E+07;;[0.1 0.25]\r\n;;;;;;;;\r\n", "utf-8-sig"),
        ("Scores\n\n{head}\n{task} ; é ;Finished;paper;1.0;0.50;20.000.000;;[0,1 0,25]", "utf-16"),
    ],
)
def test_a_file_as_a_spreadsheet_saves_it(tmp_path, text, encoding):
    file = tmp_path / "saved.csv"
    file.write_bytes(text.format(head=HEAD.replace(",", ";").title(), task=TASK).encode(encoding))
    (it,) = scores.read_scores(file)
    assert (it.method, it.seed, it.value, it.env_steps, it.evaluations) == ("é", 1, 0.5, 20_000_000, (0.1, 0.25))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (f"{MAP},a,finished,final,1,0.5", "depends on the rule for food levels"),
        ("CartPole-v1,a,finished,final,1,0.5", "no id of foraging"),
        (f"{TASK},a,running,final,1,0.5", "the status is 'running'"),
        (f"{TASK},a,finished,paper,1,0.5", "evaluations is empty"),
        (f"{TASK},a,published,paper,,0.5", "source is empty"),
        (f"{TASK},a,finished,final,1,nan", "no plain number"),
        (f"{TASK},a,finished,final,1.5,0.5", "no whole number"),
        (f'{TASK},a,finished,final,1,"1,234"', "could mean two things"),
        (f"{TASK},a,finished,final,0,0.6", "row 2 has the same task"),
    ],
)
def test_a_bad_row_is_refused_by_its_number(tmp_path, row, cause):
    write_scores(file := tmp_path / "bad.csv", f"{TASK},a,finished,final,0,0.5", row)
    with pytest.raises(convoy.Refusal, match=f"row 3: .*{cause}"):
        scores.read_scores(file)


def test_another_file_of_that_name_is_not_overwritten(tmp_path):
    write_run(tmp_path / "run", TUNED)
    (tmp_path / "scores.csv").write_text("name,points\n")
    with pytest.raises(convoy.Refusal, match="no file of scores"):
        write_report(tmp_path, None, ReportConfig(metric=None, goal=None, scores=[scores.SHIPPED]))
