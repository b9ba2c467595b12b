"""RLlib's own episode class accepts everything that the view says, and counts the same rewards."""

from dataclasses import replace

import pytest
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.utils.pre_checks.env import check_multiagent_environments

from convoy.adapters.rllib_view import RLlibView
from toy_envs import life_cycles
from toy_envs.playing import env_factory


def rllib_episode(view):
    """An episode of perfect play, recorded as RLlib's runner records it."""
    episode = MultiAgentEpisode(observation_space=view.observation_spaces, action_space=view.action_spaces)
    obs, infos = view.reset(seed=0)
    episode.add_env_reset(observations=obs, infos=infos)
    total = 0.0
    while not episode.is_done:
        actions = {agent: int(values[0] > 0) for agent, values in obs.items()}
        obs, rewards, terminated, truncated, infos = view.step(actions)
        episode.add_env_step(obs, actions, rewards, infos, terminateds=terminated, truncateds=truncated)
        total += sum(rewards.values())
    return episode, total


@pytest.mark.parametrize("interface", ["parallel", "rllib", "aec_turns"])
def test_any_lives_make_a_valid_episode(interface):
    base = env_factory(*life_cycles.overrides(0, interface))
    for seed in range(12):
        view = RLlibView(replace(base, env={**base.env, "kwargs": {"seed": seed, "interface": interface}}))
        inner = view.batch_env.simulators[0].env
        game = getattr(inner, "unwrapped", inner).game
        game.paid.clear()
        episode, total = rllib_episode(view)
        assert len(game.paid) == game.length
        assert episode.get_return() == total == sum(sum(paid.values()) for paid in game.paid)


def test_one_agent_terminates_while_another_is_truncated():
    made = env_factory("env=custom", "env.factory=toy_envs.factories.parallel", "+env.kwargs.lives=mixed_endings")
    episode, _ = rllib_episode(RLlibView({"env_factory": made}))
    first, second = episode.agent_episodes["a"], episode.agent_episodes["b"]
    assert (first.is_terminated, second.is_terminated, second.is_truncated) == (True, False, True)


def test_it_passes_rllibs_check_and_renders():
    view = RLlibView(env_factory("env=switch"))
    check_multiagent_environments(view)
    assert view.render().shape[2] == 3
