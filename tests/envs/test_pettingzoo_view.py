import numpy as np
import pytest
import supersuit
from gymnasium import spaces
from pettingzoo.utils.conversions import aec_to_parallel

from convoy_envs.batch_env import BatchEnv, EnvSpec, Sight, Step
from convoy_envs.cartpole import CartPole
from convoy_envs.pettingzoo_view import ParallelView, aec_view
from convoy_envs.refusal import Refusal

CLOCK = spaces.Box(0, 99, (1,), np.float32)
NESTED_OBSERVATION = spaces.Dict(clock=CLOCK, extra=spaces.Tuple([spaces.Discrete(99)]))
NESTED_ACTION = spaces.Dict(
    dials=spaces.MultiDiscrete([2, 2]), flags=spaces.MultiBinary(2), push=spaces.Box(-1, 1, (2,))
)


class Rota(BatchEnv):
    """Two agents that observe the time and earn it, in buffers that are reused.

    A word of the rota is a moment, with a letter for each agent: x acting, w waiting, n newly in a slot
    that has just ended, . absent. Those in the last word are truncated there.
    """

    def __init__(self, rota):
        self.copies = 1
        self.rota = np.array([list(word) for word in rota.split()])
        self.spec = EnvSpec(
            ["plain", "nested"], [CLOCK, NESTED_OBSERVATION], [spaces.Discrete(3), NESTED_ACTION], CLOCK, "w" in rota
        )
        self.clock = np.zeros((1, 1, 1), np.float32)
        self.received = []

    def sight(self, clock):
        clock[:] = self.time
        masks = [np.array([[[0, 1, 0]]], bool), np.array([[[1, 0, 0, 1, 0, 1, 1, 1]]], bool)]
        return Sight([clock, {"clock": clock, "extra": (np.array([[self.time]]),)}], masks, clock[0])

    def reset(self, seeds):
        self.time = 0
        return Step.opening(self.sight(self.clock), self.rota[:1] != ".", self.rota[:1] == "x")

    def step(self, actions):
        self.received.append(actions)
        self.time += 1
        before, now = self.rota[self.time - 1][None], self.rota[self.time][None]
        step = Step.opening(self.sight(self.clock), now != ".", np.isin(now, ["x", "n"]))
        reward, terminated = (before != ".") * float(self.time), (before != ".") & np.isin(now, [".", "n"])
        if self.time == len(self.rota) - 1:
            last, step = self.sight(self.clock.copy()), self.reset([0])
            step.last, step.truncated, step.metrics = last, now != ".", {0: {"score": 0.5}}
            step.episode_end[0] = True
        step.reward, step.terminated = reward, terminated
        return step


def parallel_through_aec(batch_env):
    return aec_to_parallel(aec_view(batch_env))


def play(env):
    """Each step's results, with the agents that are there after it."""
    env.reset(seed=0)
    steps = []
    while env.agents:
        steps.append((*env.step({agent: env.action_space(agent).sample() for agent in env.agents}), list(env.agents)))
    return steps


both_views = pytest.mark.parametrize("view", [ParallelView, parallel_through_aec])


@both_views
def test_agents_arrive_leave_and_come_back(view):
    env = view(Rota("x. xx .x xx xx"))
    observations, rewards, terminations, truncations, infos, agents = zip(*play(env), strict=True)
    assert agents == (["plain", "nested"], ["nested"], ["plain", "nested"], [])
    assert [(paid["plain"], paid["nested"]) for paid in rewards] == [(1, 0), (2, 2), (0, 3), (4, 4)]
    assert [ended["plain"] for ended in terminations] == [False, True, False, False]
    assert truncations[-1] == {"plain": True, "nested": True}
    # Read after the episode, so a view of the reused buffer would show the next episode's 0.
    assert [seen["plain"][0] for seen in observations] == [1, 2, 3, 4]
    assert observations[-1]["nested"] == {"clock": [4], "extra": (4,)}
    assert observations[-1]["nested"] in NESTED_OBSERVATION
    assert [info["nested"].get("episode_metrics") for info in infos] == [None, None, None, {"score": 0.5}]
    assert env.state() == [4]
    env.reset()
    assert env.state() == [0]


@both_views
def test_moments_with_nobody_there_do_not_end_the_episode(view):
    first, second = play(view(Rota(".. x. .. .. .x .x")))
    assert first[2] == {"plain": True, "nested": False}
    assert (first[0]["plain"], first[0]["nested"]["clock"], first[5]) == ([2], [4], ["nested"])
    assert second[1] == {"nested": 5}


@both_views
def test_a_slot_taken_again_at_once_ends_and_stays(view):
    first, second = play(view(Rota("xx nx xx")))
    assert (first[2]["plain"], first[5]) == (True, ["plain", "nested"])
    assert (second[2]["plain"], second[3]["plain"]) == (False, True)


def test_masks_suit_gymnasiums_sampling_and_actions_reach_their_kind():
    env = ParallelView(Rota("xx xx"))
    _, infos = env.reset(seed=0)
    assert infos["nested"]["action_mask"]["flags"].tolist() == [1, 2]
    actions = {agent: env.action_space(agent).sample(infos[agent]["action_mask"]) for agent in env.agents}
    env.step(actions)
    plain, nested = env.batch_env.received[0]
    assert (plain.tolist(), nested["dials"].tolist(), nested["flags"][0, 0, 0]) == ([[1]], [[[0, 1]]], 1)
    np.testing.assert_array_equal(nested["push"][0, 0], actions["nested"]["push"])


def test_aec_view_of_a_turn_based_game_asks_only_the_agent_that_acts():
    env = aec_view(Rota("xw wx ww xw xw"))
    env.reset(seed=0)
    turns = []
    for agent in env.agent_iter():
        _, reward, _, truncated, _ = env.last()
        turns.append((agent, reward))
        env.step(None if truncated else env.action_space(agent).sample())
    assert turns == [("plain", 0), ("nested", 1), ("plain", 1 + 2 + 3), ("plain", 4), ("nested", 2 + 3 + 4)]
    assert not env.metadata["is_parallelizable"]


def poles(copies=1):
    return CartPole(copies, n_agents=3, hide_velocity=False)


def test_reset_without_a_seed_takes_the_episode_already_begun():
    env, stream = ParallelView(poles()), np.random.default_rng(0)
    play(env)
    _, second = stream.uniform(-0.05, 0.05, (2, 3, 4)).astype(np.float32)
    np.testing.assert_array_equal(env.reset()[0]["pole_2"], second[2])


def test_reset_in_mid_episode_is_new_and_follows_from_the_seed():
    one, other = ParallelView(poles()), ParallelView(poles())
    seeded, _ = one.reset(seed=3)[0], other.reset(seed=3)
    following = one.reset()[0]
    np.testing.assert_array_equal(following["pole_0"], other.reset()[0]["pole_0"])
    assert (following["pole_0"] != seeded["pole_0"]).all()


def test_supersuit_on_the_aec_view_plays_the_same_episode_as_the_parallel_view():
    wrapped = supersuit.dtype_v0(aec_view(poles()), np.float64)
    wrapped = aec_to_parallel(supersuit.pad_action_space_v0(supersuit.pad_observations_v0(wrapped)))
    plain, noise, sizes = ParallelView(poles()), np.random.default_rng(1), set()
    np.testing.assert_equal(wrapped.reset(seed=5), plain.reset(seed=5))
    while plain.agents:
        sizes.add(len(plain.agents))
        actions = {agent: noise.integers(2) for agent in plain.agents}
        np.testing.assert_equal(wrapped.step(actions), plain.step(actions))
        assert wrapped.agents == plain.agents
    assert sizes == {1, 2, 3}


@pytest.mark.parametrize(
    ("actions", "message"),
    [({}, "'plain' got no action"), ({"plain": 3}, r"from Discrete\(3\)"), ({"plain": [0, 1]}, "from Discrete")],
)
def test_a_bad_action_is_refused(actions, message):
    env = ParallelView(Rota("x. x."))
    env.reset()
    with pytest.raises(Refusal, match=message):
        env.step(actions)


def test_misuse_is_refused():
    with pytest.raises(Refusal, match="copies=1"):
        ParallelView(poles(2))
    with pytest.raises(Refusal, match="rgb_array"):
        ParallelView(poles(), render_mode="human")
    with pytest.raises(Refusal, match="Call reset"):
        ParallelView(poles()).step({})
    with pytest.raises(NotImplementedError, match="no global state"):
        ParallelView(poles()).state()
