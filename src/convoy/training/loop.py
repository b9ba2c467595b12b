"""The training loop: iterate, log, choose the best checkpoint, save."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from convoy.cluster.signals import raise_if_signalled
from convoy.data.episodes import Episode, means
from convoy.evaluation.evaluator import Evaluator
from convoy.planning.engine import Engine
from convoy.planning.plan import Plan
from convoy.runs import console
from convoy.runs.checkpoints import Checkpoints
from convoy.runs.metrics import MetricsLog
from convoy.runs.progress import Progress
from convoy.training.callbacks import Callbacks
from convoy.training.selection import Selection

SHORTEST_WINDOW = 10  # episodes, so that a lucky one cannot reach `stop.return` where there are few copies

Listener = Callable[[dict[str, Any]], None]  # gets each iteration's line of metrics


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
        listeners: Sequence[Listener],
        callbacks: Callbacks | None = None,
    ) -> None:
        self.plan, self.config, self.progress = plan, plan.config, progress
        self.engine, self.evaluator, self.checkpoints = engine, evaluator, checkpoints
        self.log, self.listeners = log, listeners
        self.callbacks = callbacks or Callbacks(self.config, checkpoints.root.parent, progress)
        self._recent: deque[Episode] = deque(maxlen=plan.shares.copies)
        self._window: deque[float] = deque(maxlen=max(plan.shares.copies, SHORTEST_WINDOW))  # of returns
        self._logged = progress.iteration
        self._saved = progress.iteration if checkpoints.folders() else None
        self._saved_at = time.monotonic()
        self._selection = Selection(evaluator, checkpoints, progress)

    def run(self) -> None:
        try:
            self.callbacks.start(self.engine)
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
        if result.episodes:
            self._recent.extend(result.episodes)
            progress.recent = means(max(result.episodes, list(self._recent), key=len), self.plan.grouping)
            self._window.extend(float(episode.returns.sum()) for episode in result.episodes)
            is_full = len(self._window) == self._window.maxlen
            progress.settled_return = min(fmean(self._window), progress.recent["return"]) if is_full else None

        row: dict[str, Any] = {name: getattr(progress, name) for name in ("iteration", "env_steps", "seconds")}
        row |= {"train/return": None} | {f"train/{name}": value for name, value in progress.recent.items()}
        row |= {"train/episodes": len(result.episodes), "time/steps_per_second": result.env_steps / seconds}
        row |= {name: value for name, value in result.figures.items() if name not in row}
        try:
            for episode in result.episodes:
                self.callbacks.notify("on_episode_end", episode)
            if self._selection_is_due(result.env_steps):
                evaluation, figures = self._selection.evaluate(self.engine)
                row |= {f"selection/{name}": value for name, value in figures.items()}
                self.callbacks.notify("on_evaluation_end", evaluation, False)
            self.callbacks.notify("on_iteration_end", row)
        finally:
            row = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in row.items()}
            self.log.write(row)
            self._logged = progress.iteration
        is_best = progress.best_iteration == progress.iteration
        is_kept = self._has_passed(self.config.checkpoint.keep_every, result.env_steps)
        if is_best or is_kept or time.monotonic() - self._saved_at >= self.config.checkpoint.seconds:
            self._save()
        for listener in self.listeners:
            listener(row)

    def _selection_is_due(self, steps_taken: int) -> bool:
        progress, every = self.progress, self.config.eval.every_env_steps
        if every is None or not self._selection.is_possible:
            progress.best_iteration = progress.best_score = None
            return False
        final_challenge = progress.best_iteration is not None and progress.reached(self.config.stop) is not None
        return final_challenge or self._has_passed(every, steps_taken)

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

        self.log.sync()
        self.checkpoints.save(self.progress, write)
        self.checkpoints.prune(self.config.checkpoint)
        self._saved_at = time.monotonic()
