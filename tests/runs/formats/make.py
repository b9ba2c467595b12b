"""Writes tiny runs in the present format into a folder of its number. Once a format is released, they never change."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import convoy
from convoy.runs.files import FORMAT

# These pin what the tensors' shapes depend on, so that new defaults leave the runs resumable.
COMMON = ["experiment=debug", "use_tuned=false", "env=cartpole", "env.n_agents=2", "env.copies=2", "algo.batch_size=16"]
COMMON += ["model=mlp", "model.hidden=[4]", "model.agent_id=true", "model.normalise_observations=true"]
COMMANDS = {
    "ppo": [*COMMON, "algo=ppo"],
    "qmix": [*COMMON, "algo=qmix", "algo.mixer.width=2", "algo.mixer.hyper_width=2", "algo.warmup=16"],
}


def make(folder: Path, command: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        convoy.train(convoy.compose(*command, "stop.iterations=2", f"run_dir={scratch}"))
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(scratch, folder, ignore=shutil.ignore_patterns(".lock", "tensorboard", "eval", "*.png"))
    folder.chmod(0o755)
    policy = convoy.load(folder)
    observations = np.random.default_rng(0).normal(0, 0.2, (16, 4)).round(2).tolist()
    actions = [int(policy.act({"pole_0": np.float32(seen)})["pole_0"]) for seen in observations]
    assert len(set(actions)) == 2, "a constant answer would prove nothing"
    expected = {"command": command, "observations": observations, "actions": actions}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    for name, command in COMMANDS.items():
        make(Path(__file__).parent / str(FORMAT) / name, command)
