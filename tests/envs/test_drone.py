from types import SimpleNamespace

import numpy as np
import pytest

from convoy_envs.drone import DroneRescue
from convoy_envs.refusal import Refusal

KEYS = {"n_drones": 2, "n_observers": 1, "n_targets": 6, "area_size": 1000, "max_cycles": 600, "time_factor": 1.0}
STILL, UP, DOWN, EAST = (0, 0, 0), (0, 0, 10), (0, 0, -10), (10, 0, 0)


class Scene(DroneRescue):
    """One copy, with everything placed by hand as (x, y)."""

    def __init__(self, drones, observers, targets, **keys):
        sizes = {"n_drones": len(drones), "n_observers": len(observers), "n_targets": len(targets)}
        super().__init__(1, **KEYS | sizes | keys)
        self.layout = np.transpose(drones + observers), np.transpose(targets)
        self.opening = self.reset([0])

    def begin(self, copy, generator):
        draws = iter(self.layout)
        super().begin(copy, SimpleNamespace(uniform=lambda *_: next(draws)))

    def fly(self, *velocities, steps=1):
        """Hold one velocity for each agent. Returns the last step."""
        for _ in range(steps):
            step = self.step([np.array([velocities], np.float32)[:, kind.slots] for kind in self.spec.kinds])
        return step


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(("n_drones", "larger"), [(1, 11), (2, 13), (5, 19)])
def test_agents_and_spaces(n_drones, larger):
    spec = DroneRescue(1, **KEYS | {"n_drones": n_drones, "n_observers": 2}).spec
    assert spec.agents[n_drones - 1 :] == [f"drone_{n_drones - 1}", "observer_0", "observer_1"]
    assert [kind.observation_space.shape for kind in spec.kinds] == [(10,), (larger,)]
    for space in spec.action_spaces:
        assert (space.low.tolist(), space.high.tolist()) == ([-10] * 3, [10] * 3)


def test_velocity_is_clipped_scaled_by_time_and_stopped_by_the_bounds():
    scene = Scene([(500, 500)], [(990, 5)], [(0, 1000)], time_factor=2)
    drone, observer = scene.fly((25, -4, -10), (10, -10, 3)).sight.obs
    close(drone[0, 0, :3], [0.04, -0.016, 0.6])  # at (520, 492), 30 m of 50 up
    close(observer[0, 0, :3], [1, -1, 0.06])  # in the corner, 6 m of 100 up


def test_a_drone_learns_of_a_target_when_an_observer_is_high_enough_to_see_it():
    scene = Scene([(100, 100), (200, 300)], [(400, 740)], [(400, 500), (1000, 0)])
    close(scene.fly(STILL, STILL, UP, steps=9).sight.obs[0][0, :, 3:7], 0)  # 90 m up it sees 225 m, not 240
    drones, observers = scene.fly(STILL, STILL, UP).sight.obs
    # The target is (300, 400) away: 500 m of a diagonal of 1414. One of two is waiting. The mate is (100, 200) away.
    close(drones[0, 0], [-0.8, -0.8, 1, 0.6, 0.8, 0.353553, 0.5, 0, 0.1, 0.2])
    close(observers[0, 0, 9:], [-0.3, -0.64, -0.2, -0.44])


def test_an_observer_is_paid_for_height_finds_and_searched_ground():
    scene = Scene([(0, 0)], [(550, 550)], [(550, 610), (1000, 0)])
    # Each 10 m pays 0.1 and adds 25 m of sight. 75 m shows the target and the whole cell below, whose corners are
    # 71 m away. 175 m adds the four cells whose middles are 100 m away.
    paid = [scene.fly(STILL, UP).reward[0, 1] for _ in range(7)]
    close(paid, [0.1, 0.1, 0.1 + 0.5 + 0.05, 0.1, 0.1, 0.1, 0.1 + 4 * 0.05])


def test_progress_pays_by_the_metre_and_a_round_trip_pays_nothing():
    scene = Scene([(100, 100)], [(400, 500)], [(400, 500), (1000, 0)])
    close(scene.fly(STILL, UP).reward[0, 0], 0)
    trip = [scene.fly(velocity, STILL).reward[0, 0] for velocity in [(6, 8, 0), (4, -8, -10), (-10, 0, 10)]]
    close(trip[0], 0.1)
    close(sum(trip), 0)


def test_a_drone_picks_up_what_is_in_reach_and_an_observer_cannot():
    scene = Scene([(450, 500)], [(500, 500)], [(500, 500)])
    assert not scene.fly(STILL, UP).episode_end[0]
    assert not scene.fly(EAST, STILL).episode_end[0]  # 40 m aside and 50 m up is 64 m away
    step = scene.fly(DOWN, STILL)  # 40 and 40 is 57
    close(step.reward[0], [3 - 0.1, 0])
    assert step.terminated.all()
    assert step.metrics == {0: {"rescued": 1, "found": 1, "crashed": 0}}


def test_a_target_must_be_found_first_and_a_tie_is_shared():
    scene = Scene([(480, 500), (520, 500)], [], [(500, 500)])
    assert not scene.fly(STILL, STILL).reward.any()  # in reach, but a drone sees only 10 m
    close(scene.fly(EAST, STILL).reward[0], [0.5 + 1.5, 1.5])


def test_a_crash_removes_a_drone_and_the_last_crash_ends_the_episode():
    scene = Scene([(100, 100), (200, 100)], [(900, 900)], [(120, 100)])
    step = scene.fly(DOWN, STILL, STILL, steps=5)
    close(step.reward[0], [-3 - 0.1, 0, 0])
    assert step.terminated[0].tolist() == [True, False, False]
    assert step.alive[0].tolist() == [False, True, True]
    close(step.sight.obs[0][0, 1, 8:], 0)  # no mate is left

    step = scene.fly((10, 0, np.nan), STILL, STILL, steps=2)  # the wreck's row is ignored
    assert not step.reward.any()
    assert not step.terminated.any()

    step = scene.fly(UP, DOWN, STILL, steps=5)
    assert step.terminated[0].tolist() == [False, True, True]
    assert step.metrics == {0: {"rescued": 0, "found": 0, "crashed": 1}}
    assert step.alive.all()


def test_the_time_limit_truncates_and_keeps_the_last_observation():
    scene = Scene([(500, 500)], [(0, 0)], [(0, 1000)], max_cycles=3)
    step = scene.fly(EAST, STILL, steps=3)
    assert step.truncated.all()
    assert not step.terminated.any()
    close([step.last.obs[0][0, 0, 0], step.sight.obs[0][0, 0, 0]], [0.06, 0])


def rescued(baseline, **keys):
    """The mean over the first episodes of 24 copies."""
    env, noise, shares = DroneRescue(24, **KEYS | keys), np.random.default_rng(0), {}

    def random(step):
        return [noise.uniform(-10, 10, (*obs.shape[:2], 3)) for obs in step.sight.obs]

    control = random if baseline == "random" else env.baseline(baseline)
    step = env.reset(range(env.copies))
    while len(shares) < env.copies:
        step = env.step(control(step))
        shares = {copy: metrics["rescued"] for copy, metrics in step.metrics.items()} | shares
    return np.mean(list(shares.values()))


@pytest.mark.parametrize("keys", [{}, {"time_factor": 5, "max_cycles": 120}], ids=str)
def test_the_task_needs_skill_and_both_types(keys):
    scripted = rescued("scripted", **keys)
    assert rescued("random", **keys) <= 0.2
    assert scripted >= 0.8
    assert 0 < rescued("grounded", **keys) <= scripted / 2


def test_the_scripted_baseline_acts_on_the_step_it_is_given():
    # It belongs to an environment in which nothing is found yet.
    control = Scene([(900, 900)], [(0, 0)], [(0, 1000)]).baseline("scripted")
    scene = Scene([(100, 100)], [(400, 500)], [(400, 500)])
    control(scene.opening)
    close(control(scene.fly(STILL, UP))[0][0, 0], [7.5, 10, 10])


def test_misuse_is_refused():
    scene = Scene([(0, 0)], [], [(500, 500)])
    with pytest.raises(Refusal, match="Did you mean 'scripted'"):
        scene.baseline("script")
    with pytest.raises(Refusal, match="NaN"):
        scene.fly((0, np.nan, 0))
