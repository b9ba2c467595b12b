"""`convoy.load`: a trained policy that speaks in dicts by agent id, as PettingZoo does."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from convoy.adapters.batching.masks import KEY as MASK_KEY
from convoy.adapters.batching.masks import find_mask
from convoy.adapters.batching.sight_buffer import SightBuffer
from convoy.adapters.build import EnvFactory
from convoy.adapters.checks.faults import faults_of
from convoy.adapters.checks.probe import probe
from convoy.adapters.checks.values import ValueChecks
from convoy.config.locations import SHIPPED_SCHEME, expose_user_envs
from convoy.data.fit import misfit
from convoy.data.keys import with_own_keys, with_saved_keys
from convoy.errors import note
from convoy.evaluation.evaluator import without_window
from convoy.evaluation.reopening import replaced_by
from convoy.evaluation.saved import acts_greedily, fits_any_shape, open_policy, run_and_checkpoint
from convoy.evaluation.values import Values
from convoy.planning.engine import SavedPolicy
from convoy.runs.origin import shipped_run
from convoy.runs.policy_files import SavedActors
from convoy.stored import read
from convoy_envs.batch_env import AgentId, EnvSpec, Flags, Step
from convoy_envs.refusal import Refusal, suggest
from convoy_envs.trees import leaf_at, leaf_spaces, map_tree, zeros

_made = itertools.count()  # environments, which may all be open at once


def load(
    run_dir: str | os.PathLike[str],
    *,
    trust: bool = False,
    greedy: bool | None = None,
    checkpoint: str | int | os.PathLike[str] = "best",
) -> "Policy":
    """A run's policy. Without `trust`, nothing that the folder names is imported.

    `checkpoint` is best, latest, an iteration or a checkpoint's folder, which may also stand in place of `run_dir`.
    Unless `greedy` is given, it plays as the run's evaluation did.
    `shipped://NAME` in place of `run_dir` is a policy that comes with Convoy or with your project.
    """
    is_shipped = str(run_dir).startswith(SHIPPED_SCHEME)
    folder, chosen = run_and_checkpoint(shipped_run(str(run_dir)) if is_shipped else Path(run_dir), checkpoint)
    config = (stored := read.config(folder.path)).values
    for doubt in stored.doubts():
        note(doubt)
    env_factory = without_window(EnvFactory(config["env"], config["wrappers"]["stack"]))
    saved = open_policy(chosen.folder, trust)
    greedy = acts_greedily(stored, chosen, saved.grouping) if greedy is None else greedy
    values = partial(Values, chosen.folder, config, saved.actors, trust) if isinstance(saved, SavedActors) else None
    return Policy(saved, env_factory, greedy, values)


class Policy:
    """Acts in one environment. Call `reset` when an episode starts."""

    _met: Flags  # [N] whose memory holds this episode
    _values: Values | None = None  # read when they are first asked for

    def __init__(
        self, saved: SavedPolicy, env_factory: EnvFactory, greedy: bool, values: Callable[[], Values] | None = None
    ) -> None:
        self.saved, self._env_factory, self._greedy, self._open_values = saved, env_factory, greedy, values
        self._trained_for = saved.spec
        # What it was trained on.
        self.agents, self.env, self.wrappers = saved.spec.agents, env_factory.env, env_factory.wrappers
        self.fits_any_shape = fits_any_shape(saved)  # whether it acts for agents with other spaces too
        self._prepare()

    def make_env(self, **keys: Any) -> Any:
        """The run's environment with its wrappers. This imports the environment that the folder names.

        `keys` replace those of its config. A policy that fits any shape then acts for that environment's agents.
        """
        expose_user_envs()
        env_factory = replace(self._env_factory, env={**self.env, **replaced_by(keys, self.env), **keys})
        if self.fits_any_shape and keys:
            self.move_to(probe(env_factory, state=False)[0])
        return env_factory.at(first_copy=next(_made)).single()

    def move_to(self, spec: EnvSpec) -> None:
        """Let a policy that fits any shape act for other agents, with an empty memory."""
        if not fits_any_shape(self.saved):
            raise Refusal("This policy acts only for the agents of training, since its model lacks fits_any_shape.")
        self.saved.move_to(spec)
        self._prepare()

    def reset(self, agent: AgentId | None = None) -> None:
        """Forget the episode so far: for all, or for one agent that has ended and may come back."""
        spec = self.saved.spec
        if agent is not None:
            self._met[self._slot(agent)] = False
            return
        self._control = self.saved.controller(1, self._greedy)
        self._slots = {} if spec.anonymous else {str(agent): slot for slot, agent in enumerate(spec.agents)}
        self._met[:] = False

    def act(
        self, observations: Mapping[AgentId, Any], infos: Mapping[AgentId, Any] | None = None
    ) -> dict[AgentId, Any]:
        """An action for each agent in `observations`. Pass `infos` if the action masks are in them."""
        step, slots = self._step(observations, infos)
        # Where all act at once, an agent that is left out has ended; in a game of turns it is waiting.
        self._met = step.acting[0] | (self._met & self.saved.spec.turn_based)
        return {agent: with_own_keys(action) for agent, action in self._by_agent(self._control(step), slots).items()}

    def probabilities(
        self, observations: Mapping[AgentId, Any], infos: Mapping[AgentId, Any] | None = None
    ) -> dict[AgentId, NDArray[np.float64]]:
        """For each agent, the policy's chance of each action of its Discrete space. No memory advances.

        A greedy policy takes the likeliest. Q-learning has no chances but those of its exploration.
        """
        step, slots = self._step(observations, infos)
        if not hasattr(self._control, "probabilities"):
            raise Refusal(
                "RLlib's own algorithms give Convoy no probabilities. Train with any other, such as algo=ppo."
            )
        by_kind = [chances.astype(np.float64) for chances in self._control.probabilities(step)]
        return {agent: own / own.sum() for agent, own in self._by_agent(by_kind, slots).items()}

    def values(
        self, observations: Mapping[AgentId, Any], infos: Mapping[AgentId, Any] | None = None, state: Any = None
    ) -> dict[AgentId, Any]:
        """For each agent, its Q-values as an array or its V as a number, in the rewards' units. No memory advances.

        An illegal action has -inf. A critic that sees the global `state` needs it.
        """
        step, slots = self._step(observations, infos)
        by_slot = self._critics().by_slot(self._control, step, state)  # type: ignore[arg-type]
        return {agent: by_slot[slot] for agent, slot in slots.items()}

    def team_value(
        self, observations: Mapping[AgentId, Any], actions: Mapping[AgentId, Any], state: Any = None
    ) -> float | dict[str, float]:
        """A mixer's or a Q critic's value of a joint action. Where there are several teams, it goes by team."""
        step, slots = self._step(observations, None)
        critics, spec = self._critics(), self.saved.spec
        joint = [zeros(kind.action_space, 1, len(kind.slots)) for kind in spec.kinds]
        for agent, slot in slots.items():
            if agent not in actions:
                raise Refusal(f"actions has none for {agent!r}, who is in observations.")
            (kind, row), space = self._buffer.places[slot], spec.action_spaces[slot]
            for path, leaf in leaf_spaces(space):
                value = np.asarray(leaf_at(with_saved_keys(actions[agent], space), path))
                if not (np.allclose(cast := value.astype(leaf.dtype), value) and leaf.contains(cast)):
                    raise Refusal(f"The action of {agent!r}, {actions[agent]!r}, is not in {space}.")
                leaf_at(joint[kind], path)[0, row] = value
        by_team = critics.by_team(self._control, step, joint, state)  # type: ignore[arg-type]
        return by_team if len(self.saved.grouping.teams) > 1 else sum(by_team.values())

    def _critics(self) -> Values:
        if self._open_values is None:
            raise Refusal("RLlib's own algorithms give Convoy no values. Train with any other, such as algo=ppo.")
        if misfit(self._trained_for, self.saved.spec):
            raise Refusal("The critics know only the agents of training, and this policy has moved to others.")
        self._values = self._values or self._open_values()
        return self._values

    def _step(
        self, observations: Mapping[AgentId, Any], infos: Mapping[AgentId, Any] | None
    ) -> tuple[Step, dict[AgentId, int]]:
        """The moment in which these agents act, and their slots."""
        if fits_any_shape(self.saved) and hasattr(actor := next(iter(self.saved.actors)), "action_space_for"):
            self._follow(observations, actor)
        spec = self.saved.spec
        slots = self._seat(observations)
        acting = np.zeros((1, len(spec.agents)), bool)
        with faults_of(self._env_factory.name):
            for agent, slot in slots.items():
                obs = with_saved_keys(observations[agent], spec.observation_spaces[slot])
                self._buffer.put(0, slot, obs, self._unpadded((infos or {}).get(agent), slot))
                acting[0, slot] = True
        step = Step.opening(self._buffer.sight(), acting)
        self._checks.sight(step.sight, acting, None)
        step.first = acting & ~self._met
        return step, slots

    def _by_agent(self, by_kind: Sequence[Any], slots: Mapping[AgentId, int]) -> dict[AgentId, Any]:
        places = {agent: self._buffer.places[slot] for agent, slot in slots.items()}
        return {agent: map_tree(itemgetter((0, row)), by_kind[kind]) for agent, (kind, row) in places.items()}

    def _prepare(self) -> None:
        spec = self.saved.spec
        real = zip(spec.action_spaces, spec.real_actions or [None] * len(spec.agents), strict=True)
        self._buffer = SightBuffer(spec, 1, [spaces.Discrete(count) if count else space for space, count in real], None)
        self._checks = ValueChecks(self._env_factory.name, spec, lambda _, slot: (self._holder(slot), None))
        self._met = np.zeros(len(spec.agents), bool)
        self.reset()

    def _follow(self, observations: Mapping[AgentId, Any], actor: Any) -> None:
        """Move to the agents that these observations are of, if they or their shapes are new."""
        known, shapes = self.saved.spec.observation_spaces, {it: np.shape(obs) for it, obs in observations.items()}
        if all(str(it) in self._slots and known[self._slots[str(it)]].shape == shape for it, shape in shapes.items()):
            return
        if actor.body.communication is not None:
            raise Refusal("The policy must know these agents' neighbours. Call its make_env with your keys first.")
        observed = [spaces.Box(-np.inf, np.inf, shape) for shape in shapes.values()]
        actions = [actor.action_space_for(agent, shape) for agent, shape in shapes.items()]
        self.move_to(EnvSpec(list(shapes), observed, actions))

    def _seat(self, observations: Mapping[AgentId, Any]) -> dict[AgentId, int]:
        """Each agent's slot. Where ids are not known beforehand, a newcomer takes one that is not in use."""
        if self.saved.spec.anonymous:
            ids = dict.fromkeys(map(str, observations))
            away = [agent for agent in self._slots if agent not in ids]
            free = [slot for slot in range(len(self._met)) if slot not in self._slots.values()]
            for agent in (agent for agent in ids if agent not in self._slots):
                if not (free or away):
                    raise Refusal(f"The policy was trained for at most {len(self._met)} agents at a time.")
                self._slots[agent] = slot = free.pop(0) if free else self._slots.pop(away.pop(0))
                self._met[slot] = False
        return {agent: self._slot(agent) for agent in observations}

    def _unpadded(self, info: Any, slot: int) -> Any:
        """`make_env` gives masks over the padded actions, and the environment itself over the real ones."""
        spec, mask = self.saved.spec, find_mask(None, info)
        if mask is None:
            return info
        real = spec.real_actions and spec.real_actions[slot]
        return {MASK_KEY: mask[:real] if real else with_saved_keys(mask, spec.action_spaces[slot])}

    def _holder(self, slot: int) -> str:
        return next(agent for agent, held in self._slots.items() if held == slot)

    def _slot(self, agent: AgentId) -> int:
        if str(agent) not in self._slots:
            raise Refusal(f"The policy knows no agent {agent!r}. {suggest(agent, self._slots)}")
        return self._slots[str(agent)]
