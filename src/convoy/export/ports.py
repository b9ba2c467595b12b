"""The inputs and outputs of an exported policy, and their description. Each has a row for each agent that acts."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from convoy.data.actions import ActionCodec
from convoy.data.layout import Layout, PolicyLayout
from convoy.data.observations import stored
from convoy_envs.batch_env import EnvSpec
from convoy_envs.trees import TreePath, leaf_spaces


@dataclass(frozen=True)
class Port:
    """One array."""

    name: str
    shape: tuple[Any, ...]  # of a row; a free size is given by its name
    dtype: np.dtype[Any]
    meaning: str
    path: TreePath = ()  # to its part of a Dict or Tuple


class Ports:
    def __init__(self, layout: Layout, policy: PolicyLayout, memory: int) -> None:
        codec_of = {slot: c for kind, c in zip(layout.spec.kinds, layout.codecs, strict=True) for slot in kind.slots}
        self.codecs: list[ActionCodec] = [codec_of[slot] for slot in policy.slots]  # by agent

        seen = [
            (path, shape, stored(np.zeros(0, dtype)).dtype) for path, shape, dtype in _parts(policy.observation_space)
        ]
        self.observations = _ports("obs", seen, "the observation, not normalised")
        self.inputs = [*self.observations, Port("agent", (), np.dtype(np.int64), "the agent's index, as in `agents`")]
        if options := max(sum(codec.own_choices) for codec in self.codecs):
            meaning = "true for each legal option, choice after choice; entries past the agent's own are ignored"
            self.inputs.append(Port("action_mask", (options,), np.dtype(bool), meaning))

        # Agents whose actions have one shape and type share an output, whatever their bounds or options.
        parts = list(dict.fromkeys(part for codec in self.codecs for part in _parts(codec.space)))
        self.actions = dict(zip(parts, _ports("action", parts, "the action, within its bounds"), strict=True))
        self.outputs = list(self.actions.values())
        if memory:
            meaning = "zeros when the agent arrives, and then its `next_memory`"
            self.inputs.append(Port("memory", (memory,), np.dtype(np.float32), meaning))
            self.outputs.append(Port("next_memory", (memory,), np.dtype(np.float32), "for the agent's next action"))

    def actions_in(self, space: Space[Any]) -> list[Port]:
        """The outputs that make up an action of one agent's space."""
        return [self.actions[part] for part in _parts(space)]


_Part = tuple[TreePath, tuple[int, ...], Any]  # a leaf's path, shape and dtype


def _parts(space: Space[Any]) -> list[_Part]:
    return [(path, leaf.shape or (), leaf.dtype) for path, leaf in leaf_spaces(space)]


def _ports(prefix: str, parts: list[_Part], meaning: str) -> list[Port]:
    """Named as in `obs.goal.0`, with a number where two would have one name."""
    names = [".".join(map(str, (prefix, *path))) for path, _, _ in parts]
    uses = Counter(names)
    return [
        Port(name if uses[name] == 1 else f"{name}#{index}", shape, dtype, meaning, path)
        for index, (name, (path, shape, dtype)) in enumerate(zip(names, parts, strict=True))
    ]


def describe_policy(spec: EnvSpec, policy: PolicyLayout, ports: Ports) -> dict[str, Any]:
    """What a program needs to know to call the graph."""
    observed = [spec.observation_spaces[slot] for slot in policy.slots]
    return {
        "policy": policy.name,
        "inputs": {port.name: _describe_port(port) for port in ports.inputs},
        "outputs": {port.name: _describe_port(port) for port in ports.outputs},
        "observation": {port.name: _path(port) for port in ports.observations},
        "preparation": _preparation(policy, observed),
        "agents": {
            str(spec.agents[slot]): {
                "index": index,
                "observation_space": str(observed[index]),
                "action_space": str(spec.action_spaces[slot]),
                "action": {port.name: _path(port) for port in ports.actions_in(spec.action_spaces[slot])},
            }
            for index, slot in enumerate(policy.slots)
        },
        "any_id": spec.anonymous,
    }


def _preparation(policy: PolicyLayout, observed: list[spaces.Space[Any]]) -> str:
    """What the caller does to an observation, so that the rows of unlike agents have one shape."""
    if policy.real_entries is None:
        return "none"
    rank = len(policy.observation_space.shape or ())
    return "pad" if all(isinstance(space, spaces.Box) and len(space.shape) == rank for space in observed) else "flatten"


def _describe_port(port: Port) -> dict[str, Any]:
    return {"shape": ["rows", *port.shape], "dtype": port.dtype.name, "meaning": port.meaning}


def _path(port: Port) -> list[int | str]:
    return [int(key) if isinstance(key, int | np.integer) else str(key) for key in port.path]
