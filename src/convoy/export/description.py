"""`POLICY.json`: all that a program needs to know to call `POLICY.onnx`."""

from contextlib import closing
from typing import Any

import numpy as np
from gymnasium import spaces

from convoy.adapters.build import EnvRecipe
from convoy.data.layout import PolicyLayout
from convoy.export.ports import Port, Ports
from convoy_envs.batch_env import EnvSpec


def describe_policy(spec: EnvSpec, policy: PolicyLayout, ports: Ports) -> dict[str, Any]:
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
        "any_junction": ports.free,
    }


def describe_environment(recipe: EnvRecipe) -> Any:
    """What the environment's own `describe()` says, if it has one."""
    with closing(recipe.unwrapped().batch(1, state=False)) as env:
        return env.describe() if hasattr(env, "describe") else None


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
