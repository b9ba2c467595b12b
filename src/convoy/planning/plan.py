"""What a run will do. `planner.py` works it out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from convoy import seeds
from convoy.adapters.build import EnvFactory
from convoy.cluster.resources import Shares
from convoy.config.components import locate
from convoy.config.schema import Config
from convoy.config.section import Component
from convoy.data.grouping import Grouping
from convoy.plugin import EnvPlugin, plugin_of
from convoy_envs.batch_env import BatchEnv, Controller, EnvSpec

if TYPE_CHECKING:  # PyTorch loads only once the environment has passed, so that most refusals come at once
    import torch

    from convoy.algorithms.base import Trainer
    from convoy.algorithms.compiling import Compiler
    from convoy.data.layout import Layout
    from convoy.models.policies import Actors

USUAL_MOST_STEPS = 10_000


@dataclass(frozen=True)
class Plan:
    """Plain data, which runners and learners get a copy of."""

    config: Config
    env_factory: EnvFactory
    spec: EnvSpec
    grouping: Grouping
    shares: Shares
    notes: list[str] = field(default_factory=list)  # what was done to make things fit
    uses_state: bool = False
    memory_bytes: float | None = None
    gpu_memory_bytes: float | None = None  # for each learner
    details: list[str] = field(default_factory=list)  # of the environment, which only `mode=check` prints
    compiles: bool = False
    replay_on_device: bool = True  # else in main memory
    fixed_opponents: Sequence[Callable[[BatchEnv, Sequence[int]], Controller]] = ()  # each takes the copies' seeds
    found_plugin: Any = None  # see `Findings.plugin`

    @property
    def plugin(self) -> EnvPlugin:
        return plugin_of(self.env_factory.env, named=self.found_plugin)

    @property
    def paid_alike(self) -> list[list[int]]:
        """The slots of each team whose members are all paid one reward."""
        return list(self.grouping.teams.values()) if self.config.shared_reward is True else []

    @property
    def return_is(self) -> str:
        return "the team's shared reward, counted once" if self.paid_alike else "the sum over the agents"

    @property
    def most_episode_steps(self) -> int | None:
        """After which an evaluation stops waiting for an episode's end. None if it is sure to come."""
        if (typed := self.config.eval.max_steps) != "auto":
            return typed
        return (
            None if self.env_factory.trait("always_ends") or self.env_factory.env.get("max_steps") else USUAL_MOST_STEPS
        )

    @property
    def final_seeds(self) -> list[int]:
        stream = seeds.Stream.FINAL_EPISODES_AFTER_LOGS if self.config.dataset else seeds.Stream.FINAL_EPISODES
        return seeds.episode_seeds(self.config.seed, stream, self.config.eval.episodes)

    @property
    def targets(self) -> list[str]:
        """The classes of the algorithm and of its networks' parts."""
        parts = [part for section in (self.config.algo, self.config.model) for _, part in section]
        return [self.config.algo.target, *(part.target for part in parts if isinstance(part, Component))]

    @property
    def is_built_in(self) -> bool:
        return all(target.startswith("convoy.") for target in self.targets)

    def noting(self, *notes: str) -> "Plan":
        return replace(self, notes=[*self.notes, *notes])

    def layout(self) -> "Layout":
        from convoy.data.layout import Layout

        return Layout(self.spec, self.grouping, getattr(self.config.algo, "bins", None))

    def trainer_class(self) -> "type[Trainer]":
        return locate(self.config.algo.target, "algo._target_")

    def actors(self) -> "Actors":
        """The actors alone, as a runner builds them."""
        from convoy.models.policies import Actors

        with _threads(1):
            return Actors(self.layout(), self.config.model, self.trainer_class().head_for(self.config.algo))

    def trainer(self) -> "Trainer":
        """A new trainer. Its first weights depend only on the seed, so they are the same in every process."""
        import torch

        torch.default_generator.manual_seed(seeds.derive(self.config.seed, seeds.Stream.WEIGHTS))
        with _threads(1):  # small QR decompositions are far slower on several, and round differently
            trainer = self.trainer_class()(self.layout(), self.config.model, self.config.algo)
        if self.config.model.init == "uniform":
            trainer.use_uniform_weights()
        trainer.compiled = self.compiler(self.config.cluster.device)
        if self.config.cluster.precision == "bfloat16":
            trainer.use_bfloat16()
        if not self.replay_on_device:
            trainer.replay_on_device = False  # type: ignore[assignment]
        return trainer

    def compiler(self, device: "torch.device | str") -> "Compiler":
        """A node that lacks what compiling needs does without."""
        from convoy.algorithms.compiling import Compiler, missing_compiler

        return Compiler(self.compiles and not missing_compiler(str(device) != "cpu"), device)


@contextmanager
def _threads(count: int) -> Iterator[None]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def env_factory_of(config: Config) -> EnvFactory:
    return EnvFactory(config.env.model_dump(), config.wrappers.stack)
