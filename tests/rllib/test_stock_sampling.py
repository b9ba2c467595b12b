"""What RLlib's runner records of Convoy's environments. It needs no Ray."""

import numpy as np
import pytest
from gymnasium import spaces
from ray.rllib.utils.replay_buffers import MultiAgentEpisodeReplayBuffer

import convoy
from convoy.rllib.stock.runner import StockRunner
from convoy.rllib.stock.settings import algorithm_config
from toy_envs import life_cycles
from toy_envs.factories import parallel

CUSTOM = "algo=rllib_ppo", "env.copies=1", "env=custom"


def runner_for(*overrides):
    return StockRunner(algorithm_config(convoy.check(convoy.compose(*overrides))), worker_index=0)


def masked_later():
    """A game that gives its first mask at its twentieth step."""
    env = parallel()
    step = env.step

    def step_with_masks(actions):
        *results, infos = step(actions)
        mask = {"action_mask": np.array([1, 0], np.int8)} if len(env.game.paid) >= 20 else {}
        return *results, {agent: info | mask for agent, info in infos.items()}

    env.step = step_with_masks
    return env


@pytest.mark.parametrize(("seed", "interface"), [(0, "parallel"), (2, "rllib_turns")])
def test_an_episode_cut_at_every_step_reaches_the_replay_whole(seed, interface):
    runner = runner_for(*CUSTOM, *life_cycles.overrides(seed, interface))
    replay = MultiAgentEpisodeReplayBuffer()
    while not (replay.episodes and replay.episodes[0].is_done):
        replay.add(runner.sample(num_timesteps=1))

    game = runner.env.envs[0].unwrapped.batch_env._env.simulators[0].env.game
    paid = [sum(rewards.get(agent, 0) for rewards in game.paid[-game.length :]) for agent in game.agents]
    stored = [episode.get_return() for episode in replay.episodes[0].agent_episodes.values()]
    steps, (scored,) = runner.collect()
    assert sorted(stored) == sorted(paid) == sorted(scored.returns)
    assert steps == game.length


def test_rllib_learns_from_wrapped_rewards_and_the_score_is_the_environments_own():
    bonus = "wrappers.stack=[{_target_:toy_envs.wrappers.Bonus,amount:100}]"
    runner = runner_for(*CUSTOM, "env.factory=toy_envs.factories.parallel", bonus)
    (episode,) = runner.sample(num_timesteps=4)
    _, (scored,) = runner.collect()
    assert episode.get_return() == scored.returns.sum() + 2 * 4 * 100


def test_a_padded_agent_sees_its_id_and_mask_and_takes_no_surplus_action():
    runner = runner_for(*CUSTOM, "env.factory=toy_envs.factories.unequal")
    episodes = runner.sample(num_timesteps=60)
    left, right = episodes[0].agent_episodes[0], episodes[0].agent_episodes[1]
    # Five numbers, of which `left` has two; two for the id; four options, of which `left` has two.
    assert np.abs(left.get_observations(0)).tolist() == [1, 1, 0, 0, 0, 1, 0, 1, 1, 0, 0]
    assert np.abs(right.get_observations(0)).tolist() == [1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1]
    taken = [{action for it in episodes for action in it.agent_episodes[agent].get_actions()} for agent in (0, 1)]
    assert taken == [{0, 1}, {0, 1, 2, 3}]


def test_an_image_goes_to_the_cnn_scaled():
    runner = runner_for(*CUSTOM, "env.factory=toy_envs.factories.images")
    seen = np.concatenate([it.agent_episodes[0].get_observations() for it in runner.sample(num_timesteps=8)])
    assert runner.module["policy_0"].observation_space == spaces.Box(-np.inf, np.inf, (20, 24, 3))
    assert np.unique(seen).tolist() == [0, 1]


@pytest.mark.slow
def test_episodes_follow_from_the_seed_and_differ_after_a_resume():
    def openings(seed, resumed_at=0):
        runner = runner_for("algo=rllib_ppo", "env.copies=2", f"seed={seed}")
        runner.resumed_at = resumed_at
        return {tuple(it.agent_episodes[0].get_observations(0)) for it in runner.sample(num_timesteps=2)}

    first = openings(0)
    assert first == openings(0)
    assert len(first | openings(1) | openings(0, resumed_at=64)) == 6


def test_a_mask_that_comes_too_late_is_refused(monkeypatch):
    monkeypatch.setattr("toy_envs.factories.masked_later", masked_later, raising=False)
    runner = runner_for(*CUSTOM, "env.factory=toy_envs.factories.masked_later")
    with pytest.raises(convoy.Refusal, match="masks from the first step"):
        runner.sample(num_timesteps=24)
