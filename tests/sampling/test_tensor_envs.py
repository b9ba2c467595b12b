import numpy as np
import pytest
import torch

import convoy
from convoy.adapters.batching.array_view import ArrayView
from convoy.planning.planner import make_plan
from convoy.sampling.sampler import Sampler
from harness import config_of
from toy_envs.tensors import Motley

MOTLEY = "env=custom env.factory=toy_envs.tensors.Motley"
KEYS = torch.arange(4)


@pytest.mark.parametrize(
    "overrides",
    [
        f"{MOTLEY} algo=cc_ppo",
        f"{MOTLEY} grouping=independent model=gru",
        f"{MOTLEY} grouping=competitive algo=qmix",
        "env=drone env.backend=torch env.max_cycles=9 grouping=by_type",
        "env=vmas env.id=navigation env.max_steps=7 +env.metrics.pos_rew=sum",
    ],
)
def test_it_gives_the_rollouts_and_episodes_of_the_sampler_for_arrays(overrides):
    plan = make_plan(config_of("experiment=debug", *overrides.split()))
    actors, (one, other) = plan.trainer().actors, (plan.env_factory.for_training(4, plan.spec) for _ in range(2))
    samplers = Sampler(one, actors, range(4)), Sampler(ArrayView(other), actors, range(4))
    for number in range(2):
        (ours, our_episodes), (theirs, episodes) = (each.sample(15, 0.5, keys=KEYS + number) for each in samplers)
        torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-4)
        assert len(ours.last.alive) > 0
        for mine, episode in zip(our_episodes, episodes, strict=True):
            np.testing.assert_allclose(mine.returns, episode.returns, atol=1e-3)
            assert (mine.length, mine.metrics) == (episode.length, pytest.approx(episode.metrics, abs=1e-3))
        assert episodes[0].metrics


@pytest.mark.parametrize("fault", ["reward", "observation", "mask"])
def test_a_fault_in_training_is_refused(fault):
    actors = make_plan(config_of("experiment=debug", *MOTLEY.split())).trainer().actors
    with pytest.raises(convoy.Refusal, match=f"Motley gave an? (action )?{fault}"):
        Sampler(Motley(4, fault), actors, range(4)).sample(15, 1.0)


def test_the_check_holds_a_tensor_env_to_the_contract():
    with pytest.raises(convoy.Refusal, match="step 10: expected a finite reward"):
        convoy.check(convoy.compose(*MOTLEY.split(), "+env.kwargs.fault=reward"))
