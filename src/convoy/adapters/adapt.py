"""Makes a `BatchEnv` of the objects that a factory returns, through the simulator that fits their interface."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from convoy.adapters.apis.aec import Rounds
from convoy.adapters.apis.gymnasium import RepeatedSimulator, SoloSimulator, TupleSimulator, spaces_by_agent
from convoy.adapters.apis.pettingzoo import PettingZooSimulator, is_aec, is_parallelizable, streamlined
from convoy.adapters.apis.rllib import RLlibSimulator
from convoy.adapters.apis.simulator import Simulator
from convoy.adapters.batching.dict_batch import DictBatch
from convoy.adapters.batching.tensors import as_arrays
from convoy.adapters.checks.checked_batch import CheckedBatch
from convoy.adapters.checks.faults import Fault, describe, faults_of
from convoy.adapters.sources import Source
from convoy_envs.batch_env import BatchEnv


def instances_of(source: Source, num_envs: int) -> list[Any]:
    instances = [source.make() for _ in range(num_envs)]
    if num_envs > 1 and instances[0] is instances[1] and instances[0] is not None:
        fault = Fault("a new environment from each call of the factory", "the same object", "Build it in the factory.")
        raise fault.at(source.name)
    return instances


def adapt(source: Source, instances: Sequence[Any], state: bool) -> DictBatch:
    with faults_of(source.name):
        simulator = _simulator_for(instances[0], source)
        env = batch_of(source, [simulator(env) for env in instances], state)
    if source.parallelizable is not None and not is_pettingzoo(instances[0]):
        env.notes.append("env.parallelizable has no effect here: it is for PettingZoo's AEC environments.")
    if source.turn_based is not None and not isinstance(env.simulators[0], RLlibSimulator):
        env.notes.append("env.turn_based has no effect here: it is for RLlib's environments.")
    return env


def batch_of(source: Source, simulators: Sequence[Any], state: bool) -> DictBatch:
    return DictBatch(
        source.name,
        simulators,
        max_agents=source.max_agents,
        max_steps=source.max_steps,
        metrics=source.metrics,
        state=state,
        infer_state=source.infer_state,
    )


def notes_of(env: BatchEnv) -> list[str]:
    """What was done to make `env` fit, and what one of our own recommends, for the run to print."""
    return [*getattr(env, "notes", ()), *(() if isinstance(env, CheckedBatch) else getattr(env, "tips", ()))]


def is_pettingzoo(env: Any) -> bool:
    if _descends_from(env, "MultiAgentEnv"):
        return False
    return is_aec(env) or _descends_from(env, "ParallelEnv") or callable(getattr(env, "observation_space", None))


def _simulator_for(env: Any, source: Source) -> Callable[[Any], Simulator]:
    """The function that turns `env`, and each further copy, into a Simulator. Choosing it may reset and step `env`."""
    legacy = source.api == "legacy"
    if isinstance(env, BatchEnv):
        raise Fault("one copy of an environment", "a BatchEnv", "Give the factory `copies` as its first argument.")
    if isinstance(env, type) or not all(callable(getattr(env, name, None)) for name in ("reset", "step")):
        expected = "the factory to return a PettingZoo, RLlib or Gymnasium environment"
        raise Fault(expected, describe(env), "Return an instance that has reset and step.")

    if source.n_agents and (is_pettingzoo(env) or _descends_from(env, "MultiAgentEnv")):
        fix = "Remove it. If the constructor takes a number of agents, use +env.kwargs.NAME=."
        raise Fault("a single-agent environment for env.n_agents to repeat", "one with agents of its own", fix)

    if is_pettingzoo(env):
        if is_aec(env):
            jointly = is_parallelizable(env, source.parallelizable)
            return lambda env: PettingZooSimulator(Rounds(streamlined(env), jointly))
        return lambda env: (_LegacyPettingZoo if legacy else PettingZooSimulator)(streamlined(env), legacy)
    if _descends_from(env, "MultiAgentEnv") or (source.n_agents is None and _speaks_in_dicts(env, legacy)):
        return lambda env: RLlibSimulator(env, legacy, source.turn_based)
    if _has_tuple_of_agents(env, legacy, source.n_agents):
        return lambda env: TupleSimulator(env, legacy)
    return lambda env: RepeatedSimulator([env, *(source.make() for _ in range((source.n_agents or 1) - 1))], legacy)


class _LegacyPettingZoo(PettingZooSimulator):
    """Old PettingZoo environments often served RLlib too, so they may report `__all__`."""

    def call_step(self, actions: Any) -> Any:
        obs, rewards, terminated, truncated, infos = super().call_step(actions)
        for flags in (terminated, truncated):
            if isinstance(flags, dict) and flags.pop("__all__", False):
                flags.update({agent: True for agent in actions if not (terminated.get(agent) or truncated.get(agent))})
        return obs, rewards, terminated, truncated, infos


def _descends_from(env: Any, name: str) -> bool:
    """Compares class names, so that Ray need not be imported."""
    return any(base.__name__ == name for base in type(env).__mro__)


def _speaks_in_dicts(env: Any, legacy: bool) -> bool:
    """Whether an object of no known class keys its observations by agent, rather than by part of a Dict space."""
    if getattr(env, "observation_spaces", None) or getattr(env, "possible_agents", None):
        return not spaces_by_agent(env, "action")
    obs, _ = SoloSimulator(env, legacy, "agent_0").call_reset(0)
    if not isinstance(obs, Mapping):
        return False
    observed, acted = (
        getattr(getattr(env, f"{role}_space", None), "spaces", None) for role in ("observation", "action")
    )
    if not isinstance(observed, Mapping) or observed.keys().isdisjoint(obs):
        return True
    return isinstance(acted, Mapping) and acted.keys() == observed.keys()


def _has_tuple_of_agents(env: Any, legacy: bool, n_agents: int | None) -> bool:
    observed, acted = spaces_by_agent(env, "observation"), spaces_by_agent(env, "action")
    if not observed or not acted or len(observed) != len(acted):
        return False
    if n_agents is None:
        return True
    # A single agent may have Tuple spaces too, so count the rewards.
    solo = SoloSimulator(env, legacy, "agent_0")
    solo.call_reset(0)
    if np.ndim(as_arrays(solo.call_step(tuple(space.sample() for space in acted))[1])) == 0:
        return False
    if n_agents != len(acted):
        fix = "Remove env.n_agents, which repeats a single-agent environment."
        raise Fault(f"env.n_agents={n_agents} agents", f"an environment with {len(acted)} of its own", fix)
    return True
