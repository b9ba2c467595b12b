"""Environments written in PyTorch, which training samples without leaving the learner's device."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from convoy_envs.batch_env import Actions, BatchEnv, EnvSpec, Sight, Step
from convoy_envs.noise import fold
from convoy_envs.refusal import Refusal
from convoy_envs.trees import Tree, map_tree


class TensorEnv(BatchEnv):
    """A `BatchEnv` whose actions and arrays are tensors on `device`.

    Their shapes are fixed, and later steps do not change them. `step` always gives `Step.last`, for every copy.
    """

    device = torch.device("cpu")

    def to(self, device: torch.device) -> Self:
        """Called before `reset`. It moves the attributes that are tensors."""
        self.device = device
        vars(self).update({name: value.to(device) for name, value in vars(self).items() if isinstance(value, Tensor)})
        return self


class GameState(NamedTuple):
    """All that changes in a `TensorGame`."""

    world: Tree  # the game's own tensors, [E, ...]
    alive: Tensor  # bool [E, N]
    time: Tensor  # long [E] steps of this episode
    keys: Tensor  # long [E] from which the next step draws


class TensorGame(TensorEnv):
    """What `ArrayEnv` is for NumPy. A subclass writes the rules as pure functions, so a step compiles with the policy.

    The `world` is a tuple or dict of tensors [E, ...]. Random numbers come from `convoy_envs.noise.uniform(keys)`.
    """

    game_state: GameState

    def __init__(self, copies: int, spec: EnvSpec, time_limit: int) -> None:
        self.copies, self.spec, self.time_limit = copies, spec, time_limit

    @abstractmethod
    def begin(self, keys: Tensor) -> Tree:
        """A new episode's world for every copy."""

    @abstractmethod
    def advance(self, world: Any, actions: Actions, alive: Tensor, keys: Tensor) -> tuple[Tree, Tensor, Tensor]:
        """The next world, the rewards, and which agents terminate. The last two are [E, N], as `alive` is."""

    @abstractmethod
    def look(self, world: Any) -> Sight:
        """The observations, masks and state."""

    def episode_metrics(self, world: Any) -> dict[str, Tensor]:
        """Metrics [E], which are reported for the copies whose episode has just ended."""
        return {}

    def reset(self, seeds: Sequence[int]) -> Step:
        if len(seeds) != self.copies:
            raise Refusal(f"{type(self).__name__} has {self.copies} copies but got {len(seeds)} seeds. Give one each.")
        keys = fold(torch.tensor([seed % 2**32 for seed in seeds], device=self.device), 0)
        alive = keys.new_ones(self.copies, len(self.spec.agents), dtype=torch.bool)
        world = map_tree(Tensor.contiguous, self.begin(fold(keys, 0)))
        self.game_state = GameState(world, alive, torch.zeros_like(keys), fold(keys, 1))
        return opening(self.look(world), alive)

    def step(self, actions: Actions) -> Step:
        self.game_state, step = self.transition(self.game_state, actions)
        return step

    def transition(self, before: GameState, actions: Actions) -> tuple[GameState, Step]:
        """`step` as a pure function. Every copy gets a new world, and those that go on ignore it."""
        world, reward, terminated = self.advance(before.world, actions, before.alive, fold(before.keys, 2))
        terminated, time = terminated & before.alive, before.time + 1
        survivors = before.alive & ~terminated  # [E, N]
        ended = (time >= self.time_limit) | ~survivors.any(dim=1)  # [E]
        first = ended[:, None].expand_as(survivors)

        def chosen(new: Tensor, old: Tensor) -> Tensor:
            return torch.where(ended.view(-1, *[1] * (old.ndim - 1)), new, old).contiguous()

        next_world, alive = map_tree(chosen, self.begin(fold(before.keys, 0)), world), survivors | first
        flags: Any = (alive, alive, first, reward, terminated, survivors & first, ended)
        step = Step(self.look(next_world), *flags)
        step.last, step.dense_metrics = self.look(world), self.episode_metrics(world)
        return GameState(next_world, alive, time * ~ended, fold(before.keys, 1)), step


def opening(sight: Sight, alive: Tensor) -> Step:
    """`Step.opening` for tensors."""
    nobody = torch.zeros_like(alive)
    flags: Any = (alive, alive, alive, nobody.float(), nobody, nobody, nobody[:, 0])
    return Step(sight, *flags)
