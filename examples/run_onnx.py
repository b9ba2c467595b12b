"""Plays one episode with a run's exported policies, on onnxruntime alone: no PyTorch, Ray or Convoy.

    python examples/run_onnx.py RUN_DIR/export [SEED]

`ExportedPolicy` is the part to copy. docs/evaluation.md describes the files that it reads.
"""

import json
import os
import pkgutil
import sys
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # before the import, or onnxruntime reports to its makers

import numpy as np
import onnxruntime
import pettingzoo

from convoy_envs.pettingzoo_view import ParallelView  # the environments are a package of their own


class ExportedPolicy:
    """For actions that are one array. Make a new one for each episode, since it holds the agents' memories."""

    def __init__(self, file: Path) -> None:
        self.session = onnxruntime.InferenceSession(file)
        self.about = json.loads(file.with_suffix(".json").read_bytes())
        self.memory: dict[str, np.ndarray] = {}

    def act(self, observations: dict[str, Any], masks: dict[str, Any]) -> dict[str, Any]:
        """For all of the policy's agents that act at this step, since some policies look across them."""
        about = self.about
        if about.get("any_junction"):
            return {agent: self._act_at_any_junction(agent, obs, masks[agent]) for agent, obs in observations.items()}
        rows = len(observations)
        inputs = {name: np.zeros([rows, *port["shape"][1:]], port["dtype"]) for name, port in about["inputs"].items()}
        for row, (agent, obs) in enumerate(observations.items()):
            for name, path in about["observation"].items():
                part = np.asarray(reduce(getitem, path, obs))
                inputs[name][row, *map(slice, part.shape)] = part  # the rest is padding
            inputs["agent"][row], mask = about["agents"][str(agent)]["index"], masks[agent]
            if "action_mask" in inputs:
                inputs["action_mask"][row, : None if mask is None else len(mask)] = True if mask is None else mask
            if agent in self.memory:
                inputs["memory"][row] = self.memory[agent]

        outputs = dict(zip(about["outputs"], self.session.run(None, inputs), strict=True))
        if "next_memory" in outputs:
            self.memory.update(zip(observations, outputs["next_memory"], strict=True))
        names = {agent: next(iter(about["agents"][str(agent)]["action"])) for agent in observations}
        return {agent: outputs[name][row] for row, (agent, name) in enumerate(names.items())}

    def _act_at_any_junction(self, agent: str, table: np.ndarray, mask: np.ndarray) -> int:
        """The sizes are free, so nothing is padded."""
        inputs = {"obs": table[None], "action_mask": mask[None].astype(bool)}
        if port := self.about["inputs"].get("memory"):
            inputs["memory"] = self.memory.get(agent, np.zeros([1, port["shape"][1]], np.float32))
        action, *memory = self.session.run(None, inputs)
        if memory:
            self.memory[agent] = memory[0]
        return action[0]


def make_env(keys: dict[str, Any]) -> pettingzoo.ParallelEnv:
    """One of Convoy's own environments, or a parallel one of PettingZoo's kind."""
    if keys.get("factory"):
        return pkgutil.resolve_name(keys["factory"])(**keys["kwargs"] or {})
    if not keys["_target_"].startswith("convoy_envs."):
        sys.exit(f"Build env={keys['name']} yourself, in make_env.")
    own = {key: value for key, value in keys.items() if key not in ("_target_", "name", "copies", "baselines", "view")}
    batch = pkgutil.resolve_name(keys["_target_"])(1, **own)
    batch.prepare_evaluation(None)
    return ParallelView(batch)


def main(folder: str, seed: str = "0") -> None:
    policies = [ExportedPolicy(file) for file in Path(folder).glob("*.onnx")]
    if not policies:
        sys.exit(f"There is no policy in {folder}. Export a run with mode=export first.")
    if policies[0].about["wrappers"] or any(policy.about["preparation"] == "flatten" for policy in policies):
        sys.exit("These policies need their observations wrapped or flattened, which this example leaves out.")
    env = make_env(policies[0].about["env"])
    observations, infos = env.reset(seed=int(seed))
    total = 0.0
    while env.agents:
        actions, masks = {}, {}
        for agent in env.agents:
            obs = observations[agent]
            masks[agent] = (obs if isinstance(obs, dict) and "action_mask" in obs else infos[agent]).get("action_mask")
        for policy in policies:
            if own := {agent: observations[agent] for agent in env.agents if str(agent) in policy.about["agents"]}:
                actions |= policy.act(own, masks)
        observations, rewards, _, _, infos = env.step(actions)
        total += sum(rewards.values())
    env.close()
    print(f"return {total:.6g}")


if __name__ == "__main__":
    main(*sys.argv[1:] or sys.exit(__doc__))
