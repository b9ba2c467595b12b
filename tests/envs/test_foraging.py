"""`env=foraging` beside lbforaging itself."""

import numpy as np
import pytest
from gymnasium import spaces
from lbforaging.foraging import ForagingEnv

from convoy_envs.foraging import Foraging


class Package(ForagingEnv):
    def _get_observation_space(self):
        """The package gives its grids a wrong shape, which today's Gymnasium refuses."""
        side = 2 * self.sight + 1
        shape = (3, side, side) if self._grid_observation else (3 * (self.max_num_food + len(self.players)),)
        return spaces.Box(-1, 99, shape)


def package(size, agents, foods, sight=None, coop=False, top_food=None, **keys):
    size = (size, size) if isinstance(size, int) else size
    return Package(agents, 1, 2, 1, top_food, size, foods, sight or max(size), 50, coop, **keys)


def set_like(theirs, ours):
    theirs.field[:] = 0
    for row, column, level in ours.foods[0]:
        theirs.field[row, column] += level
    for player, (row, column, level) in zip(theirs.players, ours.agents[0].tolist(), strict=True):
        player.position, player.level = (row, column), level
    theirs._food_spawned, theirs.current_step = theirs.field.sum(), 0
    theirs.test_gen_valid_moves()


TASKS = {
    "Foraging-5x5-9p-2f-v3": lambda: package(5, 9, 2),
    "lbforaging:Foraging-2s-8x8-6p-4f-pen-v3": lambda: package(8, 6, 4, sight=2, penalty=0.1),
    "Foraging-4x4-2p-1f-2s-c-v1": lambda: package(4, 2, 1, sight=2, coop=True),
    "Foraging-1s-4x9-5p-3f-ind": lambda: package((4, 9), 5, 3, sight=1, top_food=1),
    "Foraging-grid-2s-6x6-8p-3f-v3": lambda: package(6, 8, 3, sight=2, grid_observation=True),
    "Foraging-grid-5x5-3p-2f-v3": lambda: package(5, 3, 2, grid_observation=True),
}


@pytest.mark.parametrize("id", TASKS)
def test_each_step_is_the_packages(id):
    ours, theirs, stream = Foraging(1, id=id, bootstrap=False), TASKS[id](), np.random.default_rng(0)
    theirs.reset(seed=0)
    step, paid, shared_cells = ours.reset([0]), 0, 0
    for _ in range(500):
        if step.first.all():
            set_like(theirs, ours)
            np.testing.assert_array_equal(step.sight.obs[0][0], theirs.test_make_gym_obs())
        actions = stream.integers(8, size=len(theirs.players)).clip(max=5)  # loads often, so that several do at once
        step = ours.step([actions[None]])
        obs, reward, is_over, _, _ = theirs.step(actions)
        sight = step.last or step.sight
        np.testing.assert_array_equal(sight.obs[0][0], obs)
        np.testing.assert_array_equal(sight.state[0], np.ravel(obs))
        np.testing.assert_array_equal(step.reward[0], np.float32(reward))
        assert (step.terminated == is_over).all()
        assert not step.truncated.any()
        paid += max(reward) > 0
        shared_cells += len({player.position for player in theirs.players}) < len(actions)
    assert paid
    assert shared_cells or len(actions) < 8
