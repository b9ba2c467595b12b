import pytest
import torch

import convoy
from convoy.sampling.worker import RolloutWorker
from runs.tools import train, untimed


@pytest.mark.parametrize("algo", ["ppo", "qmix"])
def test_the_same_seed_gives_the_same_metrics_and_another_does_not(algo, tmp_path):
    for name, seed in (("first", 0), ("other", 1), ("again", 0)):
        train(tmp_path / name, f"algo={algo}", f"seed={seed}", "eval.every_env_steps=128", "eval.selection_episodes=1")
    assert untimed(tmp_path / "first") == untimed(tmp_path / "again")
    assert untimed(tmp_path / "first") != untimed(tmp_path / "other")


def test_no_two_seeds_runners_copies_or_resumes_share_a_stream():
    starts, actions = [], []
    for seed in (0, 1):
        plan = convoy.check(convoy.compose("experiment=debug", "cluster.runners=2", f"seed={seed}"))
        # With equal weights of zero, actions depend on the random stream alone.
        weights = {name: torch.zeros_like(tensor) for name, tensor in plan.trainer().actors.state_dict().items()}
        weights |= {name: tensor + 1 for name, tensor in weights.items() if name.endswith("scale")}
        for index, env_steps in ((1, 0), (2, 0), (1, 64)):
            rollout, _ = RolloutWorker(plan, index).sample(weights, env_steps)
            starts += [str(copy.tolist()) for copy in rollout.frames.obs[0][0]]
            actions += [str(copy.tolist()) for copy in rollout.steps.action[0][:5].unbind(1)]
    assert len(set(starts)) == len(set(actions)) == 2 * 3 * 2  # seeds, runners and resumes, copies
