"""`search.json`: every trial's point, scores and status. It is all the state that a search has."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from convoy.config.differences import differing_keys
from convoy.config.schema import Config
from convoy.runs.files import FORMAT, exactly, write_json
from convoy.stored import read
from convoy_envs.refusal import Refusal

# Scores stay comparable when these change.
_FREE = (
    "run_dir",
    "force",
    "trust",
    "cluster",
    "wandb",
    "limits",
    "eval",
    "checkpoint",
    "search.trials",
    "search.parallel",
)
# But not when these do, if the best checkpoint's score ranks the trials.
_SCORING = ("checkpoint.metric", "checkpoint.goal", "eval.greedy", "eval.opponents", "eval.selection_episodes")


@dataclass
class Trial:
    name: str  # of its run folder
    point: dict[str, Any]
    overrides: list[str]
    status: Literal["running", "stopped early", "finished", "failed"] = "running"
    scores: list[tuple[float, float]] = field(default_factory=list)  # each at a share of the budget
    error: str | None = None

    @property
    def score(self) -> float | None:
        return self.scores[-1][1] if self.scores else None

    def score_at(self, share: float) -> float | None:
        """Its first score after it had used this share of the budget."""
        return next((score for at, score in self.scores if at >= share), None)


class SearchLedger:
    def __init__(self, folder: Path, config: Config, before_writing: Callable[[], None] = lambda: None) -> None:
        self.path, self._before_writing = folder / read.SEARCH, before_writing
        self.config, self.first_format = config.plain(), FORMAT
        self.trials: list[Trial] = []
        if (folder / "summary.json").exists():
            raise Refusal(f"{folder} holds a single run. Give the search another run_dir.")
        if self.path.exists():
            saved, trials = read.search(folder)
            changed = differing_keys(saved.values, now := saved.as_read_back(self.config), self.config.keys(), _FREE)
            changed = sorted(changed + ([] if config.search.metric else differing_keys(saved.values, now, _SCORING)))
            if changed and not config.force:
                raise Refusal(
                    f"{folder} holds a search with another {', '.join(changed)}, whose scores would not compare. "
                    "Use a new run_dir, or force=true to go on with the change."
                )
            self.trials, self.first_format = [Trial(**trial) for trial in trials], saved.first_format

    def add(self, point: dict[str, Any], overrides: list[str]) -> Trial:
        self.trials.append(trial := Trial(f"trial-{len(self.trials):03}", point, overrides))
        self.save()
        return trial

    def save(self) -> None:
        self._before_writing()
        stamps = {"format": FORMAT, "first_format": self.first_format}
        write_json(self.path, stamps | {"config": exactly(self.config), "trials": list(map(asdict, self.trials))})

    def ranking(self, goal: str) -> list[Trial]:
        """The trials that used their whole budget, the best first."""
        finished = [trial for trial in self.trials if trial.status == "finished" and trial.score is not None]
        return sorted(finished, key=lambda trial: trial.score or 0, reverse=goal == "max")
