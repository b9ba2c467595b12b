"""The training loop: iterate, log, choose the best checkpoint, save."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from convoy.cluster.signals import raise_if_signalled
from convoy.data.episodes import Episode, RecentEpisodes, means
from convoy.errors import LostFolder
from convoy.evaluation.evaluator import Evaluator
from convoy.planning.engine import Engine
from convoy.planning.plan import USUAL_MOST_STEPS, Plan
from convoy.runs import console
from convoy.runs.checkpoints import Checkpoints
from convoy.runs.metrics import MetricsLog
from convoy.runs.progress import Progress
from convoy.training.callbacks import Callbacks
from convoy.training.selection import Selection

SHORTEST_WINDOW = 10  # episodes, so that a lucky one cannot reach `stop.return` where there are few copies


class Loop:
    """Trains, and updates `progress`, until a limit in `stop` is reached."""

    def __init__(
        self,
        plan: Plan,
        engine: Engine,
        evaluator: Evaluator,
        checkpoints: Checkpoints,
        log: MetricsLog,
        progress: Progress,
        callbacks: Callbacks,
    ) -> None:
        self.plan, self.config, self.progress = plan, plan.config, progress
        self.engine, self.evaluator, self.checkpoints = engine, evaluator, checkpoints
        self.log, self.callbacks = log, callbacks
        self._window = max(plan.shares.num_envs, SHORTEST_WINDOW)
        self._recent = RecentEpisodes(plan.shares.num_envs, self._window, plan.most_episode_steps or USUAL_MOST_STEPS)
        self._logged = progress.iteration
        self._saved = progress.iteration if checkpoints.folders() else None
        self._saved_at = time.monotonic()
        self._selection = Selection(evaluator, checkpoints, progress)
        self._first: dict[str, float] = {}  # for the first line of metrics

    def run(self) -> None:
        try:
            self.callbacks.start(self.engine)
            will_train = not self.progress.iteration and not self.progress.reached(self.config.stop)
            self.progress.evaluation_is_due |= self.config.eval.at_start and will_train
            if self.progress.evaluation_is_due:
                self._conclude(self.log.last_row() | self._counters(), (), self.log.rewrite)
            elif not self.progress.iteration and self._will_have_a_curve():
                self._first = {f"start/{name}": it for name, it in self._selection.first_metrics(self.engine).items()}
            with console.progress_display(self.config.stop, replace(self.progress)) as show:
                while not self.progress.reached(self.config.stop):
                    raise_if_signalled()
                    self._iterate()
                    show(self.progress)
        except BaseException:
            # Whatever stopped us, what was learned up to the last whole iteration is worth keeping.
            if not self.engine.mid_update and self._logged == self.progress.iteration > 0:
                try:
                    self._save()
                except LostFolder:
                    raise
                except Exception as error:  # it must not hide the first cause
                    console.say(f"No last checkpoint could be saved: {error}")
            raise
        finally:
            self.callbacks.stop()
        self._save()

    def _iterate(self) -> None:
        progress, started = self.progress, time.perf_counter()
        result = self.engine.iterate()
        seconds = time.perf_counter() - started
        progress.iteration += 1
        progress.env_steps += result.env_steps
        progress.seconds += seconds
        if self._recent.add(result.episodes, result.env_steps):
            progress.recent = means(self._recent.latest(self.plan.shares.num_envs), self.plan.grouping)
            returns = [episode.returns.sum() for episode in self._recent.latest(self._window)]
            is_full = len(returns) >= self._window
            progress.settled_return = min(fmean(returns), progress.recent["return"]) if is_full else None
        is_last = progress.reached(self.config.stop) is not None
        progress.evaluation_is_due = is_last or self._has_passed(self.config.eval.every_env_steps, result.env_steps)

        row = self._counters() | {"train/return": None} | {f"train/{name}": it for name, it in progress.recent.items()}
        row |= {"train/episodes": len(result.episodes), "time/steps_per_second": result.env_steps / seconds}
        row |= {name: value for name, value in result.metrics.items() if name not in row}
        row, self._first = row | self._first, {}
        is_kept = self._has_passed(self.config.checkpoint.keep_every, result.env_steps)
        self._conclude(row, result.episodes, self.log.write, is_kept)

    def _will_have_a_curve(self) -> bool:
        """Whether the budget allows an evaluation before the last."""
        stop, every = self.config.stop, self.config.eval.every_env_steps
        limits = stop.env_steps, stop.iterations and stop.iterations * self.config.algo.batch_size
        return every is not None and self._selection.is_possible and all(it is None or it > every for it in limits)

    def _counters(self) -> dict[str, Any]:
        return {name: getattr(self.progress, name) for name in ("iteration", "env_steps", "seconds")}

    def _conclude(
        self, row: dict[str, Any], episodes: Sequence[Episode], write: Callable[..., None], keep: bool = False
    ) -> None:
        """What follows an update: callbacks, the evaluation if it is due, the line of metrics, and a checkpoint."""
        progress = self.progress
        if self.config.eval.every_env_steps is None or not self._selection.is_possible:
            progress.best_iteration, progress.best_score, progress.evaluation_is_due = None, None, False
        try:
            for episode in episodes:
                self.callbacks.notify("on_episode_end", episode)
            if progress.evaluation_is_due:
                evaluation, metrics = self._selection.evaluate(self.engine)
                progress.evaluation_is_due = False
                row |= {f"selection/{name}": value for name, value in metrics.items()}
                self.callbacks.notify("on_evaluation_end", evaluation, False)
            self.callbacks.notify("on_iteration_end", row)
        finally:
            row = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in row.items()}
            self.checkpoints.before_writing()
            write(row)
            self._logged = progress.iteration
        is_best = progress.best_iteration == progress.iteration
        if self._saved == progress.iteration:
            self.checkpoints.amend(progress)
        elif is_best or keep or time.monotonic() - self._saved_at >= self.config.checkpoint.seconds:
            self._save()
        self.callbacks.notify("on_logged", row)

    def _has_passed(self, every: int | None, steps_taken: int) -> bool:
        """Whether the latest iteration has reached a multiple of `every` env steps."""
        steps = self.progress.env_steps
        return every is not None and steps // every > (steps - steps_taken) // every

    def _save(self) -> None:
        if self._saved == self.progress.iteration:
            return
        self._saved = self.progress.iteration  # one that fails is not tried again on the way out

        def write(folder: Path) -> None:
            self.engine.save_policy(folder)
            self.engine.save_learner(folder)
            self.callbacks.save(folder)

        self.checkpoints.before_writing()
        self.log.sync()
        self.checkpoints.save(self.progress, write)
        self.checkpoints.prune(self.config.checkpoint)
        self._saved_at = time.monotonic()
