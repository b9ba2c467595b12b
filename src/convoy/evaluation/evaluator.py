"""Plays whole episodes on given seeds, with a checkpoint's policy or with a baseline."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from convoy.adapters.build import EnvFactory
from convoy.cluster.processes import called, separate_processes
from convoy.cluster.resources import cores
from convoy.cluster.signals import interruptible
from convoy.cluster.watchdog import watchdog
from convoy.config.schema import EvalConfig
from convoy.data.episodes import Episode, EpisodeTracker
from convoy.data.logs.recorder import Recorder, join_parts
from convoy.data.seats import seated
from convoy.evaluation.contenders import Contender
from convoy.evaluation.video import VideoRecorder, check_recording
from convoy.planning.plan import Plan
from convoy.runs import console
from convoy.runs.folder import folder_name
from convoy.runs.scores import result_of
from convoy.seeds import borrowed_globals
from convoy_envs.batch_env import BatchEnv, Controller
from convoy_envs.refusal import Refusal

Answer = TypeVar("Answer")

MOST_PROCESSES = 16


@dataclass(frozen=True)
class Match:
    """One contender on a batch of seeds. It can be sent to another process."""

    env_factory: EnvFactory
    contender: Contender
    seeds: Sequence[int]
    settings: EvalConfig
    hang_seconds: float | None
    folder: Path | None  # for the environment's own files, and the video
    filmed: bool  # its first seed
    paid_alike: Sequence[list[int]] = ()
    most_steps: int | None = None
    opponent: Contender | None = None  # who then takes all slots but the contender's `seats`
    seats: Sequence[int] = ()
    first_episode: int = 0  # the place of its first seed among the evaluation's
    with_state: bool = False

    def play(self) -> list[Episode]:
        """The first episode of each seed."""
        env_factory = self.env_factory if self._has_a_policy else self.env_factory.unwrapped()
        camera = VideoRecorder(self.folder, self.settings) if self.filmed and self.folder else None
        with (
            watchdog(self.hang_seconds) as heartbeat,
            borrowed_globals(self.seeds),
            closing(env_factory.for_evaluation(len(self.seeds), self.folder, self.with_state)) as env,
            self._recording(env, env_factory) as recorder,
        ):
            control = self.controller(env)
            tracker = EpisodeTracker(env.copies, len(env.spec.agents), self.paid_alike)
            episodes: dict[int, Episode] = {}
            step = env.reset(self.seeds)
            for taken in islice(count(1), self.most_steps):
                heartbeat()
                if camera and 0 not in episodes:
                    camera.watch(env)
                actions = control(step)
                if recorder:
                    recorder.before(step, actions, are_taken=not getattr(control, "is_ignored", False))
                step = env.step(actions)
                if recorder:
                    recorder.after(step, is_cut=taken == self.most_steps)
                episodes = tracker.record(step) | episodes
                if len(episodes) == env.copies:
                    break
        if camera:
            camera.save()
        return [episodes.get(env_id) or tracker.close(env_id, {"cut_short": 1.0}) for env_id in range(env.copies)]

    def controller(self, env: BatchEnv) -> Controller:
        if self._has_a_policy:
            import torch  # not for baselines, so that their processes start sooner

            torch.default_generator.manual_seed(self.seeds[0])
        ours = self.contender(env, self.seeds)
        if self.opponent is None:
            return ours
        theirs = self.opponent(env, [seed + 1 for seed in self.seeds])  # two random players must not move alike
        seats = np.isin(np.arange(len(env.spec.agents)), self.seats)[None]
        return lambda step: seated(env.spec, seats, ours(step), theirs(step))

    def _recording(self, env: BatchEnv, env_factory: EnvFactory) -> AbstractContextManager[Recorder | None]:
        if not (self.folder and self.settings.record):
            return nullcontext()
        return closing(Recorder(self.folder, env.spec, self.seeds, self.first_episode, env_factory.wrappers))

    @property
    def _has_a_policy(self) -> bool:
        return any(it.is_checkpoint for it in (self.contender, self.opponent) if it)


class Evaluator:
    def __init__(self, plan: Plan, pool: Executor | None) -> None:
        self.plan = plan
        self._map: Callable[..., Iterator[Any]] = pool.map if pool else map
        self._batch = 1 if pool else plan.shares.num_envs

    def score(self, episodes: Sequence[Episode]) -> dict[str, Any]:
        return result_of(episodes, self.plan.spec.agents, self.plan.grouping)

    def play(
        self,
        contenders: Mapping[str, Contender],
        seeds: Sequence[int],
        folder: Path | None = None,
        against: Contender | None = None,
        seats: Sequence[int] = (),
    ) -> dict[str, list[Episode]]:
        """Each contender's episodes, by seed.

        With a `folder`, the environment writes its files there, and a policy may be filmed or shown in a window. Each
        baseline gets a subfolder. With an opponent to play `against`, a contender takes only the slots in `seats`.
        """
        matches = [
            (name, replace(match, opponent=against, seats=seats))
            for name, contender in contenders.items()
            for match in self._matches(contender, seeds, folder)
        ]
        printed_at = time.monotonic()
        episodes: dict[str, list[Episode]] = {name: [] for name in contenders}
        with interruptible():
            played = self._map(Match.play, [self._placed(match, order) for order, (_, match) in enumerate(matches)])
            for (name, _), batch in zip(matches, played, strict=True):
                episodes[name] += batch
                done, total = sum(map(len, episodes.values())), len(contenders) * len(seeds)
                if done < total and time.monotonic() - printed_at >= console.SECONDS_BETWEEN_LINES:
                    printed_at = time.monotonic()
                    console.say(f"Evaluated {done} of {total} episodes ({name}).")
            for place in {match.folder for _, match in matches if match.folder and match.settings.record}:
                join_parts(place)
        return episodes

    def check_video(self) -> None:
        settings = self.plan.config.eval
        if not settings.episodes:
            raise Refusal("eval.video=true records an episode of the evaluation, so set eval.episodes to 1 or more.")
        with interruptible():
            list(self._map(check_recording, [without_window(self.plan.env_factory)], [settings.video_format]))

    def _placed(self, match: Match, order: int) -> Match:
        """Number its copies after training's, which are still open, and after those of concurrent matches."""
        first_copy = self.plan.shares.num_envs + order * self.plan.env_factory.one_per_process
        return replace(match, env_factory=match.env_factory.at(first_copy=first_copy))

    def _matches(self, contender: Contender, seeds: Sequence[int], folder: Path | None) -> Iterator[Match]:
        config = self.plan.config
        on_show = folder is not None and contender.is_checkpoint
        for start in range(0, len(seeds), self._batch):
            yield Match(
                self.plan.env_factory if on_show else without_window(self.plan.env_factory),
                contender,
                seeds[start : start + self._batch],
                config.eval,
                config.limits.hang_seconds,
                folder and (folder if on_show else folder / folder_name(str(contender.who))),
                filmed=on_show and config.eval.video and start == 0,
                paid_alike=self.plan.paid_alike,
                most_steps=self.plan.most_episode_steps,
                first_episode=start,
                with_state=bool(folder and config.eval.record and self.plan.spec.state_space),
            )


@contextmanager
def evaluating(plan: Plan) -> Iterator[Evaluator]:
    """A simulator that allows one copy per process is evaluated in processes of its own."""
    with (
        separate_processes(min(cores(), MOST_PROCESSES)) if plan.env_factory.one_per_process else nullcontext() as pool
    ):
        evaluator = Evaluator(plan, pool)
        if plan.config.eval.video:
            evaluator.check_video()
        yield evaluator


def try_out(env_factory: EnvFactory, trial: Callable[[EnvFactory], Answer]) -> Answer:
    """What `trial` finds out about the environment, in a process of its own if the simulator needs one."""
    env_factory = without_window(env_factory)
    with interruptible():
        return called(trial, env_factory, apart=env_factory.one_per_process)


def without_window(env_factory: EnvFactory) -> EnvFactory:
    """Turn `env.gui` off. The window is only for the episodes that the user has asked to see."""
    return replace(env_factory, env={**env_factory.env, "gui": False}) if env_factory.env.get("gui") else env_factory
