"""Other people's environments train as they are, from the command line to an evaluation.

There is one for each interface and one with images. tests/adapters steps many more.
"""

import json
import math

import pytest

import convoy

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "overrides",
    [
        "env=pettingzoo env.id=mpe/simple_speaker_listener algo=qmix",
        "env=pettingzoo env.id=classic/tictactoe-v3",
        "env=pettingzoo env.id=butterfly/pistonball wrappers=image algo.batch_size=8 algo.epochs=1 env.copies=1",
        "env=gymnasium env.id=lbforaging:Foraging-2s-8x8-2p-2f-coop-v3 algo=qmix",
        "env=vmas env.id=simple_spread algo=cc_ppo",
    ],
)
def test_it_trains_and_is_evaluated(overrides, tmp_path):
    short = "experiment=debug", "stop.iterations=2", "eval.max_steps=10", "eval.episodes=1", f"run_dir={tmp_path}"
    summary = convoy.train(convoy.compose(*short, *overrides.split()))
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert (summary["status"], last["skipped_updates"]) == ("finished", 0)
    assert last["grad_norm"] > 0
    assert math.isfinite(summary["eval"]["return"])
