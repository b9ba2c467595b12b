"""`algo.whole_episodes`, and the rest of what `experiment=epymarl` asks of the algorithms."""

import pytest
import torch

import convoy
from convoy_envs.trees import leaves, map_tree
from harness import Lab, config_of
from runs.tools import rows, train

POLES = "env=cartpole env.n_agents=2 env.copies=4 algo.batch_size=400 algo.whole_episodes=true use_tuned=false"
SMALL = "experiment=epymarl", "env.id=Foraging-5x5-2p-1f-v3"


def test_each_copy_plays_one_episode_from_its_start_and_then_rests():
    lab = Lab(*POLES.split())
    for _ in range(2):
        rollout, episodes = lab.worker.sample(lab.trainer.actors.state_dict(), lab.env_steps)
        lab.env_steps += 1
        obs, steps = rollout.frames, rollout.steps
        lengths = steps.episode_end.long().argmax(0) + 1
        assert steps.episode_end.sum(0).tolist() == [1] * 4
        assert sorted(lengths.tolist()) == sorted(episode.length for episode in episodes)
        assert len(set(lengths.tolist())) > 1
        assert obs.first[0].all()
        assert (obs.obs[0][0].abs() <= 0.05).all()  # where CartPole starts
        assert steps.carried.equal(torch.arange(100)[:, None] >= lengths)
        assert not obs.alive[:-1][steps.carried].any()
        assert steps.reward.sum() == sum(episode.returns.sum() for episode in episodes)


def test_an_episode_that_does_not_fit_is_refused():
    with pytest.raises(convoy.Refusal, match=r"within algo.batch_size / env.copies = 5 steps"):
        Lab(*POLES.split(), "algo.batch_size=20").sample()


@pytest.mark.parametrize("algo", ["ippo", "mappo", "coma", "iql", "qmix", "maddpg"])
def test_the_steps_after_an_episode_reach_no_update(algo):
    warm = ["algo.warmup=0", "algo.updates=1", "algo.replay_size=800"] * (algo in ("iql", "qmix", "maddpg"))
    results = []
    for filling in (0.0, 50.0):
        lab = Lab(*SMALL, f"algo={algo}", "model.hidden=[8]", *warm)
        rollout = lab.sample()
        rests = rollout.steps.carried
        assert rests.any()
        for seen in leaves((rollout.frames.obs, rollout.frames.state)):
            seen[:-1][rests] = filling
        torch.manual_seed(0)
        results.append(lab.trainer.update(map_tree(torch.clone, rollout), 0))
    assert results[0] == pytest.approx(results[1])


def test_the_replay_holds_an_episode_in_each_sequence():
    lab = Lab(*SMALL, "algo=qmix", "algo.replay_size=1600")
    lab.iterate()
    stored = lab.trainer.replay.contents()
    assert stored.steps.episode_end.sum(0).tolist() == [1] * 8
    assert stored.frames.first[0].all()


def test_a_run_counts_only_the_steps_of_episodes_and_can_evaluate_at_its_start(tmp_path):
    lengths = []

    class Counting(convoy.Callback):
        def on_episode_end(self, run, episode):
            lengths.append(episode.length)

    keys = [*POLES.split(), "eval.at_start=true", "eval.every_env_steps=10000", "eval.selection_episodes=2"]
    config = convoy.compose("experiment=debug", *keys, "eval.episodes=0", f"run_dir={tmp_path}")
    convoy.train(config, [Counting()])
    first, *_, last = rows(tmp_path)
    assert (first["env_steps"], first["iteration"]) == (0, 0)
    assert first["selection/return"] > 0
    assert (len(lengths), last["env_steps"]) == (12, sum(lengths))
    train(tmp_path, *keys, "stop.iterations=4")
    assert [row["iteration"] for row in rows(tmp_path)] == [0, 1, 2, 3, 4]


def weights_in(*modules):
    return sum(weights.numel() for module in modules for weights in module.parameters())


def test_the_presets_networks_have_the_papers_sizes():
    # Two agents see 9 numbers each and have 6 actions. A layer has (inputs + 1) x outputs weights.
    mappo, qmix = (Lab(*SMALL, f"algo={algo}").trainer for algo in ("mappo", "qmix"))
    assert weights_in(mappo.actors) == (9 + 2 + 1) * 128 + 129 * 128 + 129 * 6
    used = mappo.critic.projections, mappo.critic.policies
    assert weights_in(*used) == (18 + 2 + 1) * 128 + 129 * 128 + 129
    assert weights_in(qmix.actors) == (9 + 2 + 1) * 64 + 2 * 65 * 3 * 64 + 65 * 6
    # PyTorch draws a layer's weights within 1 / sqrt(inputs).
    assert 0.08 < next(iter(mappo.actors)).head.output.weight.abs().max() <= 128**-0.5
    torch.testing.assert_close(mappo.target_critic.state_dict(), mappo.critic.state_dict())


@pytest.mark.parametrize("env", ["foraging", "warehouse"])
@pytest.mark.parametrize("algo", ["ippo", "mappo", "ia2c", "maa2c", "coma", "iql", "vdn", "qmix", "maddpg"])
def test_the_preset_has_41_evaluations_of_100_episodes(env, algo):
    config = config_of("experiment=epymarl", f"env={env}", f"algo={algo}")
    assert config.stop.env_steps / config.eval.every_env_steps + config.eval.at_start == 41
    assert config.eval.selection_episodes == 100
    assert config.algo.whole_episodes
    assert config.algo.batch_size / config.env.copies == {"foraging": 50, "warehouse": 500}[env]
    assert (config.algo.reward, config.env.bootstrap) == ("team", algo not in ("iql", "vdn", "qmix", "maddpg"))
