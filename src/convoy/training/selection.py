"""Evaluates the policy during training, and decides whether it is the best so far."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from convoy.data.episodes import Episode
from convoy.data.seats import OUTCOMES
from convoy.evaluation.contenders import Contender
from convoy.evaluation.evaluator import Evaluator
from convoy.evaluation.versus import opponents_of, strength, versus
from convoy.planning.engine import Engine
from convoy.runs.checkpoints import Checkpoints
from convoy.runs.progress import Progress
from convoy.runs.scores import difference, metrics_of
from convoy.seeds import Stream, episode_seeds
from convoy_envs.refusal import Refusal, suggest

MOST_ROUNDS = 4  # of `eval.selection_episodes`, to tell whether sampling wins, or whether the start is beaten


class Selection:
    def __init__(self, evaluator: Evaluator, checkpoints: Checkpoints, progress: Progress) -> None:
        self._evaluator, self._checkpoints, self._progress = evaluator, checkpoints, progress
        plan = evaluator.plan
        self._config = config = plan.config
        self._opponents = {name: it.opened(plan.spec) for name, it in opponents_of(plan).items()}
        count = config.eval.selection_episodes
        seeds = episode_seeds(config.seed, Stream.SELECTION_EPISODES, MOST_ROUNDS * count)
        self._seeds, self._further_seeds = seeds[:count], seeds[count:]
        # Without opponents that stay the same, the scores of a competitive run do not compare.
        self.is_possible = bool(self._opponents) or not plan.grouping.is_competitive
        self._start: list[Episode] = []  # those of the policy that `init_from` gave
        criterion = f"{config.checkpoint.goal} {config.checkpoint.metric}"
        if progress.best_by != criterion:
            progress.best_iteration, progress.best_score, progress.best_by = None, None, criterion

    def evaluate(self, engine: Engine) -> tuple[dict[str, Any], dict[str, float]]:
        """The present policy's result, and the metrics to log. It is noted as the best if it is at least as good."""
        config, progress = self._config, self._progress
        metric, sign = config.checkpoint.metric, 1 if config.checkpoint.goal == "max" else -1
        by_play = metric == "return" and bool(self._opponents)
        is_challenged = by_play and not config.opponents.runs and progress.best_iteration is not None
        has_a_start = config.init_from and not by_play and 0 in (progress.iteration, progress.best_iteration)
        with tempfile.TemporaryDirectory(prefix="convoy-") as scratch:
            engine.save_policy(policy := Path(scratch))
            episodes = self._played(policy)
            result: dict[str, Any] = self._evaluator.score(episodes) | {"greedy": progress.greedy}
            result |= strength(
                self._evaluator, Contender(policy, bool(config.eval.greedy)), self._opponents, self._seeds
            )
            challenge = self._challenge(policy) if is_challenged else None
            may_replace = not has_a_start or self._beats_the_start(policy, episodes, sign)
        metrics = metrics_of(result)
        for opponent, own in (result.get("versus", {}) | ({"best": challenge} if challenge else {})).items():
            metrics |= {f"versus/{opponent}/{name}": own[name] for name in OUTCOMES}
        if (metric := "versus/return" if by_play else metric) not in metrics:
            if progress.best_score is None and metric not in (config.env.model_dump().get("metrics") or ()):
                raise Refusal(f"checkpoint.metric={metric} is not among the results. {suggest(metric, metrics)}")
        elif math.isfinite(score := metrics[metric]):
            is_better = progress.best_score is None or sign * score >= sign * progress.best_score
            if challenge["holds_its_own"] if challenge else is_better and may_replace:
                progress.best_iteration, progress.best_score = progress.iteration, score
        known = {"greedy": float(progress.greedy), "best": progress.best_score}
        return result, metrics | {name: value for name, value in known.items() if value is not None}

    def first_metrics(self, engine: Engine) -> dict[str, float]:
        """Of the policy before any update, for a curve to start from. It is no candidate for the best."""
        setting = self._config.eval.greedy
        with tempfile.TemporaryDirectory(prefix="convoy-") as scratch:
            engine.save_policy(policy := Path(scratch))
            untrained = Contender(policy, self._progress.greedy if setting == "auto" else setting)
            result = self._evaluator.score(self._episodes_of(untrained, self._seeds))
            return metrics_of(result | strength(self._evaluator, untrained, self._opponents, self._seeds))

    def _beats_the_start(self, policy: Path, episodes: list[Episode], sign: int) -> bool:
        """One of several candidates often wins a few episodes by luck, so it must win with further ones too."""
        if self._progress.iteration == 0:
            self._start = episodes
            return True
        best = self._checkpoints.best()
        ours, start = Contender(policy, self._progress.greedy), Contender(best.folder, best.progress.greedy)
        if not self._start:  # the run has resumed
            self._start = self._episodes_of(start, self._seeds)
        if not self._clearly_wins(episodes, self._start[: len(episodes)], sign):
            return False
        if len(self._start) == len(episodes):
            self._start = self._start + self._episodes_of(start, self._further_seeds)
        return self._clearly_wins(episodes + self._episodes_of(ours, self._further_seeds), self._start, sign)

    def _clearly_wins(self, ours: Sequence[Episode], theirs: Sequence[Episode], sign: int) -> bool:
        """Beyond the 95% interval, or in every episode."""
        metric, grouping = self._config.checkpoint.metric, self._evaluator.plan.grouping
        gaps = (difference([new], [old], metric, grouping) for new, old in zip(ours, theirs, strict=True))
        bounds = (difference(ours, theirs, metric, grouping) or {}).get("ci95") or [0]
        return all(sign * it > 0 for it in bounds) or all(sign * gap["mean"] > 0 for gap in gaps if gap)

    def _episodes_of(self, contender: Contender, seeds: Sequence[int]) -> list[Episode]:
        return self._evaluator.play({"policy": contender}, seeds)["policy"]

    def _played(self, policy: Path) -> list[Episode]:
        """The selection episodes. Under `eval.greedy=auto` they also choose how it plays."""
        config, progress = self._config, self._progress
        ways = (True, False) if config.eval.greedy == "auto" else (config.eval.greedy,)
        played: dict[bool, list[Episode]] = {greedy: [] for greedy in ways}
        progress.greedy = ways[0]
        for more in (self._seeds, self._further_seeds):
            for greedy in ways:
                played[greedy] += self._episodes_of(Contender(policy, greedy), more)
            if len(ways) == 1 or (verdict := self._sampling_wins(played[False], played[True])) is False:
                break
            if verdict:
                progress.greedy = False
                break
        return played[progress.greedy][: len(self._seeds)]

    def _sampling_wins(self, sampled: Sequence[Episode], greedy: Sequence[Episode]) -> bool | None:
        """None if it is ahead, but not beyond the 95% interval."""
        checkpoint = self._config.checkpoint
        pair = (sampled, greedy) if checkpoint.goal == "max" else (greedy, sampled)
        gain = difference(*pair, checkpoint.metric, self._evaluator.plan.grouping)
        if gain is None or not gain["mean"] > 0:
            return False
        return True if gain["ci95"] and gain["ci95"][0] > 0 else None

    def _challenge(self, policy: Path) -> dict[str, Any]:
        """The newer policy replaces the best, unless it does clearly worse against it than that one does itself.

        A score against weak opponents would favour a policy that exploits them, and can be exploited in turn.
        """
        ours, best = Contender(policy, greedy=False), Contender(self._checkpoints.best().folder, greedy=False)
        result, par = (versus(self._evaluator, it, best, self._seeds) for it in (ours, best))
        doubt = math.hypot(*(it["ci95"].get("return", [math.inf])[-1] - it["return"] for it in (result, par)))
        return result | {"holds_its_own": result["return"] + doubt >= par["return"]}
