"""The arrays that every environment becomes.

Axes: E copies of the environment, N agent slots, n slots of one kind, S numbers of global state.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from convoy_envs.refusal import Refusal
from convoy_envs.trees import Tree

AgentId: TypeAlias = Hashable
Flags: TypeAlias = NDArray[np.bool_]
Actions: TypeAlias = Sequence[Tree]  # by kind, leaves [E, n, ...]; rows of slots that are not acting are ignored


@dataclass(frozen=True)
class Kind:
    """The agents that have equal spaces, and so share one set of arrays."""

    slots: list[int]
    observation_space: Space[Any]
    action_space: Space[Any]


@dataclass(frozen=True)
class EnvSpec:
    """What does not change while an environment runs. The first three fields go by slot."""

    agents: Sequence[AgentId]
    observation_spaces: Sequence[Space[Any]]
    action_spaces: Sequence[Space[Any]]
    state_space: spaces.Box | None = None  # of shape (S,)
    turn_based: bool = False  # an agent can be alive and not acting
    anonymous: bool = False  # ids are not known beforehand: `agents` names slots that newcomers take
    # By slot, if a wrapper padded Discrete action spaces: how many options are real. The masks say so too.
    real_actions: Sequence[int | None] | None = None
    neighbours: Sequence[Sequence[int]] | None = None  # by slot, the slots that it hears from in `model=gnn`
    many_tasks: bool = False  # episodes differ in their agents' number and rewards' scale, and should count alike

    @cached_property
    def kinds(self) -> list[Kind]:
        """The kinds of agent, in the order of their first slots."""
        kinds: list[Kind] = []
        for slot, pair in enumerate(zip(self.observation_spaces, self.action_spaces, strict=True)):
            kind = next((kind for kind in kinds if (kind.observation_space, kind.action_space) == pair), None)
            if kind is None:
                kinds.append(kind := Kind([], *pair))
            kind.slots.append(slot)
        return kinds


@dataclass(slots=True)
class Sight:
    """The observations, action masks and global state at one step. The rows of absent agents may hold anything."""

    obs: Sequence[Tree]  # by kind, leaves [E, n, ...] in the space's own dtype
    # By kind, [E, n, sum(choice_sizes(action_space))]. None, for one kind or for all, allows every action.
    action_mask: Sequence[Flags | None] | None = None
    state: NDArray[np.float32] | None = None  # [E, S]


@dataclass(slots=True)
class Step:
    """A step's rewards and endings, and the observations after it. The next call may reuse its arrays."""

    # The moment after the step. For a copy whose episode ended, it is the first of the next episode.
    sight: Sight
    alive: Flags  # [E, N] the slot holds an agent
    acting: Flags  # [E, N] it chooses now
    first: Flags  # [E, N] it has just arrived, so its memory starts empty

    # The step itself; all zero after `reset`.
    reward: NDArray[np.floating[Any]]  # [E, N] paid also to an agent that is not acting or has ended
    terminated: Flags  # [E, N] set once, at the step in which the agent ends
    truncated: Flags  # [E, N] likewise, and never together with `terminated`
    episode_end: Flags  # [E] every agent still there has `terminated` or `truncated` set
    # The moment after the step and before any reset; given whenever an agent was truncated or an episode
    # ended. An agent that got no last observation has its previous one here.
    last: Sight | None = None
    metrics: dict[int, dict[str, float]] = field(default_factory=dict)  # of each episode that ended, by copy
    unwrapped_reward: NDArray[np.floating[Any]] | None = None  # [E, N] if wrappers may have changed `reward`
    # A `TensorEnv` can give its metrics as [E] at every step. Those of the copies whose episode ended are reported.
    dense_metrics: dict[str, Any] | None = None

    @classmethod
    def opening(cls, sight: Sight, alive: Flags, acting: Flags | None = None) -> "Step":
        """The result of a `reset`: agents have arrived, and nothing is paid or ended yet."""
        return cls(
            sight,
            alive,
            alive if acting is None else acting,
            first=alive.copy(),
            reward=np.zeros(alive.shape, np.float32),
            terminated=np.zeros_like(alive),
            truncated=np.zeros_like(alive),
            episode_end=np.zeros(len(alive), bool),
        )


Controller: TypeAlias = Callable[[Step], Actions]


class BatchEnv(ABC):
    """Steps E copies of an environment together, and resets a finished copy by itself.

    A subclass takes `copies` first, and its YAML keys as annotated keyword arguments. If teammates are each paid their
    team's whole reward, it says so with the attribute `shared_reward = True`.
    """

    # True if a process can hold only one copy. Each runner then has one, and evaluation gets its own processes.
    one_per_process: ClassVar[bool] = False
    always_ends: ClassVar[bool] = False  # so `eval.max_steps=auto` cuts no episode
    plays_greedily: ClassVar[bool] = False  # so `eval.greedy=auto` never samples
    convoy_plugin: ClassVar[Any] = None  # a subclass of convoy.EnvPlugin, or its dotted name

    copies: int
    spec: EnvSpec
    details: Sequence[str] = ()  # lines for `mode=check` to print
    # Whether the agents form opposing sides, or the slots of each side by its name. None leaves that to the check, and
    # so does a subclass that does not set it anew, since it may pay its agents otherwise.
    opposing_sides: bool | dict[str, list[int]] | None = None

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> Step:
        """Start every copy anew. A copy's episodes, later ones too, depend on its own seed alone."""

    @abstractmethod
    def step(self, actions: Actions) -> Step:
        """Apply the actions of the agents that are acting."""

    def baseline(self, name: str) -> Controller:
        """A controller to compare policies with. It is requested before `reset`. Convoy supplies `random` itself.

        If `step` will ignore its actions, give it the attribute `is_ignored = True`, and they are not recorded.
        """
        raise Refusal(f"{type(self).__name__} has no baseline {name!r}. Take it out of env.baselines.")

    def exploitability(self, policy: Callable[[Step], Sequence[NDArray[Any]]]) -> float | None:
        """What a best response would gain, as a mean over the players; None if that cannot be computed.

        `policy` takes any number of situations as a step's copies, and gives probabilities by kind, [E, n, options].
        """
        return None

    def prepare_evaluation(self, folder: Path | None) -> None:  # noqa: B027
        """Called before `reset` if the episodes are for scoring. Files about them may go in `folder`."""

    def render(self, copy: int = 0) -> NDArray[np.uint8]:
        """One copy as an RGB image, [height, width, 3]."""
        raise Refusal(f"{type(self).__name__} does not render.")

    def close(self) -> None:  # noqa: B027
        """Release the simulator. Calling it twice is harmless."""
