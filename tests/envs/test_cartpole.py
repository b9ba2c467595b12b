import gymnasium
import numpy as np
import pytest

from convoy_envs.cartpole import CartPole


def balance(obs):
    """Pushes that keep a pole up for good."""
    return (obs @ np.array([0.1, 0.5, 10.0, 2.0]) > 0).astype(np.int64)


@pytest.mark.parametrize("hide_velocity", [False, True])
def test_every_pole_follows_gymnasium_step_by_step(hide_velocity):
    shown = [0, 2] if hide_velocity else [0, 1, 2, 3]
    env = CartPole(1, n_agents=4, hide_velocity=hide_velocity)
    step = env.reset([7])
    # Four of Gymnasium's poles that draw in turn from one stream start where ours do.
    stream, references, expected = np.random.default_rng(7), [], np.zeros((4, 4), np.float32)
    for slot in range(4):
        references.append(gymnasium.make("CartPole-v1"))
        references[slot].unwrapped.np_random = stream
        expected[slot] = references[slot].reset()[0]
    np.testing.assert_array_equal(step.sight.obs[0][0], expected[:, shown])

    noise, ends = np.random.default_rng(0), {}
    for time in range(1, 501):
        pushes = noise.integers(2, size=4)
        pushes[0] = balance(expected[0])
        assert step.alive[0].tolist() == [slot not in ends for slot in range(4)]
        step = env.step([pushes[None]])
        for slot, reference in enumerate(references):
            outcome = [0.0, False, False]
            if slot not in ends:
                expected[slot], *outcome, _ = reference.step(pushes[slot])
                np.testing.assert_allclose((step.last or step.sight).obs[0][0, slot], expected[slot, shown], atol=1e-5)
            assert [step.reward[0, slot], step.terminated[0, slot], step.truncated[0, slot]] == outcome
            if any(outcome[1:]):
                ends[slot] = time
        assert step.episode_end[0] == (time == 500)
    assert ends[0] == 500
    assert len(set(ends.values())) == 4


def test_episode_ends_with_the_last_pole_and_the_next_one_starts():
    env = CartPole(1, n_agents=3, hide_velocity=False)
    step = env.reset([0])
    falls = np.zeros(3, int)
    while not step.episode_end[0]:
        step = env.step([np.ones((1, 3), np.int64)])
        falls += step.terminated[0]
    assert falls.tolist() == [1, 1, 1]
    assert not step.truncated.any()
    assert (np.abs(step.last.obs[0][0, :, 2]) > np.radians(12)).all()
    assert (step.alive & step.first).all()
    assert np.abs(step.sight.obs[0]).max() <= 0.05


def test_spaces_are_gymnasiums():
    spec, reference = CartPole(1, n_agents=2, hide_velocity=False).spec, gymnasium.make("CartPole-v1")
    assert spec.agents == ["pole_0", "pole_1"]
    assert spec.observation_spaces[1] == reference.observation_space
    assert spec.action_spaces[1] == reference.action_space
