"""Run folders of every released format still open. formats/make.py wrote them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import convoy
from convoy.runs import tensor_files
from convoy.runs.files import FORMAT
from runs.tools import iterations, rows


def adam_steps(checkpoint):
    state = tensor_files.load(checkpoint / "learner.safetensors")
    return {name: int(value) for name, value in state.items() if name.endswith("/step")}


@pytest.mark.parametrize("algo", ["ppo", "qmix"])
@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_an_old_run_acts_as_it_did_and_resumes(number, algo, tmp_path):
    old = Path(__file__).parent / "formats" / str(number) / algo
    run_dir, expected = shutil.copytree(old, tmp_path / "run"), json.loads((old / "expected.json").read_text())
    policy = convoy.load(run_dir)
    actions = [policy.act({"pole_0": np.float32(seen)})["pole_0"] for seen in expected["observations"]]
    assert actions == expected["actions"]

    # Forced, since a default such as the learning rate may have changed.
    summary = convoy.train(
        convoy.compose(*expected["command"], "stop.iterations=3", "force=true", f"run_dir={run_dir}")
    )
    assert (summary["env_steps"], iterations(run_dir)) == (48, [1, 2, 3])
    assert rows(run_dir)[-1].get("replay_steps") == (48 if algo == "qmix" else None)
    before, after = (adam_steps(run_dir / "checkpoints" / name) for name in ("00000002", "00000003"))
    assert before
    assert all(after[name] > steps for name, steps in before.items())
