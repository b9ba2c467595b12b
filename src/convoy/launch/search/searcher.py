"""Tune's two questions, which point comes next and whether a trial goes on. Both are answered from the ledger alone.

So a resumed search has nothing to restore. Optuna's own storage could not stand in for the ledger: it cannot take up a
trial whose process was killed, and it refuses a changed list of choices, which `force=true` allows.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState
from ray import tune

from convoy.config.search import SearchConfig
from convoy.launch.search.ledger import SearchLedger, Trial
from convoy.launch.search.space import Space

FAILURES_TO_GIVE_UP = 4


class LedgerSearcher(tune.search.Searcher):
    """Gives out the unfinished trials first, then new points, and writes down what Tune reports of them."""

    def __init__(
        self,
        search: SearchConfig,
        space: Space,
        ledger: SearchLedger,
        seed: int,
        config_of: Callable[[Trial], str],
        announce: Callable[[Trial], None],
    ) -> None:
        super().__init__()
        self.search, self.space, self.ledger = search, space, ledger
        self.config_of, self.announce = config_of, announce
        # The number of trials is in the seed, or a resumed search would draw its first points again.
        self.sampler = optuna.samplers.TPESampler(seed=(seed + len(ledger.trials)) % 2**32)
        for trial in ledger.trials:
            if trial.status == "running" and not self._for_optuna(trial):
                trial.status, trial.error = "failed", "It lies outside the search space, which has been changed."
        self.unfinished = [trial for trial in ledger.trials if trial.status == "running"]
        self.live: dict[str, Trial] = {}  # by Tune's id

    def suggest(self, trial_id: str) -> dict[str, Any]:
        trial = self.unfinished.pop(0) if self.unfinished else self._new_trial()
        self.live[trial_id], trial.error = trial, None
        return {"config": self.config_of(trial)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        trial = self.live[trial_id]
        trial.error = result.get("failure")
        if "score" in result:
            trial.scores = [pair for pair in trial.scores if pair[0] < result["share"]]  # a resume goes back a little
            trial.scores.append((result["share"], result["score"]))
            self.ledger.save()

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        trial = self.live[trial_id]
        if error:
            trial.error = "Its process has died. A resume of the search takes it up again."
        else:
            self.on_trial_result(trial_id, result or {})  # Tune tells only here of the result that stopped a trial
            cut_short = trial.scores and trial.scores[-1][0] < 1
            trial.status = "failed" if trial.error else "stopped early" if cut_short else "finished"
        self.ledger.save()
        self.announce(trial)

    def _new_trial(self) -> Trial:
        study = optuna.create_study(
            sampler=self.sampler, direction="minimize" if self.search.goal == "min" else "maximize"
        )
        study.add_trials(filter(None, map(self._for_optuna, self.ledger.trials)))
        point = study.ask(self.space.distributions()).params
        return self.ledger.add(point, self.space.overrides(point))

    def _for_optuna(self, trial: Trial) -> FrozenTrial | None:
        """None if its point lies outside the space. The sampler keeps away from running trials and from failed ones."""
        if trial.status == "running":
            state, value = TrialState.RUNNING, None
        elif trial.status == "failed" or trial.score is None:
            state, value = TrialState.PRUNED, None
        else:
            state, value = TrialState.COMPLETE, trial.score
        try:
            return optuna.create_trial(
                state=state, value=value, params=trial.point, distributions=self.space.distributions()
            )
        except ValueError:
            return None


class LedgerStopper(tune.Stopper):
    def __init__(self, searcher: LedgerSearcher) -> None:
        self.searcher = searcher
        self.failed_earlier = sum(trial.status == "failed" for trial in searcher.ledger.trials)

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        searcher = self.searcher
        return "score" in result and falls_behind(
            searcher.live[trial_id], result["share"], result["score"], searcher.ledger.trials, searcher.search
        )

    def stop_all(self) -> bool:
        """End a search whose first trials all fail: the cause is then unlikely to lie in their points."""
        trials = self.searcher.ledger.trials
        failed = sum(trial.status == "failed" for trial in trials) - self.failed_earlier
        return failed >= FAILURES_TO_GIVE_UP and not any(trial.scores for trial in trials)


def falls_behind(trial: Trial, share: float, score: float, trials: Sequence[Trial], search: SearchConfig) -> bool:
    """ASHA's rule: a trial that reaches a rung goes on only if it is in the best 1 / `reduction` of those before it.

    `score` is its new score, at `share` of the budget. A trial that has used all of that is left to end by itself.
    """
    reached = [rung for rung in _rungs(search) if rung <= share and trial.score_at(rung) is None]
    if not reached or share >= 1:
        return False
    sign = -1 if search.goal == "min" else 1
    rivals = [sign * theirs for other in trials if (theirs := other.score_at(reached[-1])) is not None]
    return bool(rivals and sign * score < np.quantile(rivals, 1 - 1 / search.reduction))


def _rungs(search: SearchConfig) -> Iterator[float]:
    """The shares of the budget at which trials are compared."""
    level = 0
    while (rung := search.grace * search.reduction**level) < 1:
        yield rung
        level += 1
