"""A run's exported policies on onnxruntime, so that `attach` needs no PyTorch."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from convoy_envs.batch_env import EnvSpec
from convoy_envs.refusal import Refusal

# What an export that lacks these keys was trained with. Unlike a run, it is never upgraded.
UNSTATED = {"gating": False, "fallback_seconds": None, "movement_quantities": 35}


class ExportedPolicy:
    """Has what `attach` needs of the policy that `convoy.load` returns."""

    def __init__(self, path: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read once, when the library starts
        import onnxruntime

        folder = path.parent if path.is_file() else path / "export" if (path / "export").is_dir() else path
        if not (files := sorted(folder.glob("*.onnx"))):
            raise Refusal(f"There is no policy in {path}. Export the run with mode=export, or pass convoy.load(RUN).")
        self._policies = [
            (onnxruntime.InferenceSession(file), json.loads(file.with_suffix(".json").read_bytes())) for file in files
        ]
        self.env, self.wrappers = UNSTATED | self._policies[0][1]["env"], self._policies[0][1]["wrappers"]
        self.agents = [agent for _, about in self._policies for agent in about["agents"]]
        self.fits_any_shape = self._policies[0][1].get("any_junction", False)
        self._sizes: dict[str, int] = {}  # of the axes that the files leave free

    def move_to(self, spec: EnvSpec) -> None:
        about = self._policies[0][1]
        if len(self._policies) == 1:
            about["agents"] = {agent: {"action": ["action"]} for agent in spec.agents}
        elif set(spec.agents) != set(self.agents):
            raise Refusal("This run has several policies, each for its own signals. Train with grouping=shared.")
        most = np.max([space.shape or () for space in spec.observation_spaces], 0).tolist()
        self._sizes = dict(zip(about["inputs"]["obs"]["shape"][1:], most, strict=True))
        self._sizes["actions"] = max(space.n for space in spec.action_spaces)  # type: ignore[attr-defined]

    def reset(self) -> None:
        def zeros(port: dict[str, Any], rows: int) -> np.ndarray:
            return np.zeros([rows, *(self._sizes.get(size, size) for size in port["shape"][1:])], port["dtype"])

        self._inputs = [
            {name: zeros(port, len(about["agents"])) for name, port in about["inputs"].items()}
            for _, about in self._policies
        ]

    def act(self, observations: Mapping[str, Any], infos: Mapping[str, Any] | None) -> dict[str, Any]:
        actions = {}
        for (session, about), inputs in zip(self._policies, self._inputs, strict=True):
            for row, (agent, own) in enumerate(about["agents"].items()):
                obs, mask = observations[agent], infos[agent]["action_mask"] if infos else None
                if "agent" in inputs:  # a policy for any junction has no use for it
                    if len(obs) != len(about["environment"]["signals"][agent]["observation"]):
                        raise Refusal(f"Signal {agent!r} has other lanes or greens than the policy was trained on.")
                    inputs["agent"][row] = own["index"]
                inputs["obs"][row][tuple(map(slice, obs.shape))] = obs
                inputs["action_mask"][row, : None if mask is None else len(mask)] = True if mask is None else mask
            outputs = dict(zip(about["outputs"], session.run(None, inputs), strict=True))
            if "next_memory" in outputs:
                inputs["memory"] = outputs["next_memory"]
            for row, (agent, own) in enumerate(about["agents"].items()):
                actions[agent] = outputs[next(iter(own["action"]))][row]
        return actions
