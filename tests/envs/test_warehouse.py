"""`env=warehouse` beside rware itself."""

import numpy as np
import pytest
from gymnasium import spaces

from convoy_envs.warehouse import (
    CARRIES,
    DOWN,
    HAS_DELIVERED,
    REQUESTED,
    Warehouse,
)

rware = pytest.importorskip("rware.warehouse")


def package(rows, columns, height, robots, requests, reward="INDIVIDUAL", form="FLATTENED", sight=1, turns=True):
    keys = {"observation_type": rware.ObservationType[form], "image_observation_directional": turns}
    env = rware.Warehouse(
        columns, height, rows, robots, 0, sight, requests, None, 500, rware.RewardType[reward], **keys
    )
    env.reset(seed=0)
    return env


def all_shelves(ours, copy=0):
    """[H, C] with the carried ones."""
    shelves = ours.shelves[copy].astype(int)
    for row, column, _, carries, _ in ours.robots[copy]:
        shelves[row, column] += carries
    return shelves


def set_like(theirs, ours):
    shelves = all_shelves(ours)
    places = [tuple(place) for place in np.argwhere(shelves).tolist()]
    at = dict(zip(places, theirs.shelfs, strict=True))
    for place, shelf in at.items():
        shelf.y, shelf.x = place
    theirs.request_queue = [shelf for place, shelf in at.items() if shelves[place] == REQUESTED]
    for agent, (row, column, facing, carries, has_delivered) in zip(
        theirs.agents, ours.robots[0].tolist(), strict=True
    ):
        agent.y, agent.x, agent.dir = row, column, rware.Direction(facing)
        agent.carrying_shelf, agent.has_delivered = at[row, column] if carries else None, bool(has_delivered)
    theirs._recalc_grid()


class SameRequests:
    """In place of the package's generator. It requests what ours did, which must be among the package's candidates."""

    def __init__(self, ours):
        self.ours, self.before = ours, ours.episode_metrics(0)["deliveries"]

    def choice(self, candidates):
        shelves, at = all_shelves(self.ours), {(shelf.y, shelf.x): shelf for shelf in candidates}
        second_goal = len(shelves) - 1, shelves.shape[1] // 2
        if self.ours.episode_metrics(0)["deliveries"] == self.before + 2 and second_goal in at:
            return at[second_goal]  # it was requested and delivered in one step
        return next((shelf for place, shelf in at.items() if shelves[place] == REQUESTED), candidates[0])


def queue_behind(robot, places, wanted):
    followers = [other for other, cell in enumerate(wanted) if cell == places[robot]]
    return max((1 + queue_behind(other, places, wanted) for other in followers), default=0)


def is_a_tie(places, ours, theirs, wanted):
    """Whether each gave some cell to another robot, with as long a queue. The package's choice follows from hashes."""
    moved = [{cell: robot for robot, cell in enumerate(after) if cell != places[robot]} for after in (ours, theirs)]
    pairs = [(robot, moved[1][cell]) for cell, robot in moved[0].items() if moved[1].get(cell, robot) != robot]
    lengths = [[queue_behind(robot, places, wanted) for robot in pair] for pair in pairs]
    return bool(pairs) and all(one == other for one, other in lengths) and len(moved[0]) == len(moved[1])


def compare_step(ours, theirs, actions):
    """Returns the rewards, or None where the two settled a tie differently."""
    set_like(theirs, ours)
    theirs.np_random = SameRequests(ours)
    places, wanted = [(agent.x, agent.y) for agent in theirs.agents], []
    for agent, action in zip(theirs.agents, actions, strict=True):
        agent.req_action = rware.Action(action)
        x, y = agent.req_location(theirs.grid_size)
        is_barred = agent.carrying_shelf and ours.shelves[0, y, x]
        wanted.append((agent.x, agent.y) if is_barred else (x, y))
    step = ours.step([np.array([actions])])
    obs, reward, *_ = theirs.step(actions)
    after = [(x, y) for y, x in ours.robots[0, :, :2].tolist()], [(agent.x, agent.y) for agent in theirs.agents]
    if after[0] != after[1]:
        assert is_a_tie(places, *after, wanted)
        return None
    space = theirs.observation_space[0]
    flat = [spaces.flatten(space, one) for one in obs]
    np.testing.assert_array_equal(step.sight.state[0], np.ravel(flat))
    if isinstance(space, spaces.Dict):
        for key in space:
            np.testing.assert_array_equal(step.sight.obs[0][key][0], [one[key] for one in obs])
    else:
        np.testing.assert_array_equal(step.sight.obs[0][0], obs)
    np.testing.assert_array_equal(step.reward[0], reward)
    assert (ours.robots[0, :, CARRIES] > 0).tolist() == [bool(agent.carrying_shelf) for agent in theirs.agents]
    assert ours.robots[0, :, HAS_DELIVERED].tolist() == [agent.has_delivered for agent in theirs.agents]
    assert set(map(tuple, np.argwhere(all_shelves(ours) == REQUESTED))) == {(s.y, s.x) for s in theirs.request_queue}
    return reward


TASKS = {
    "rware:rware-tiny-12ag-hard-v2": (1, 3, 8, 12, 6),
    "rware-1x3-1h-24ag-2req-indiv-v2": (1, 3, 1, 24, 2),
    "rware-2s-2x1-2h-12ag-3req-twostage-v2": (2, 1, 2, 12, 3, "TWO_STAGE", "FLATTENED", 2),
    "rware-img-2s-1x3-2h-6ag-5req-global-v2": (1, 3, 2, 6, 5, "GLOBAL", "IMAGE", 2),
    "rware-imgdict-Nd-small-1h-4ag-easy-v2": (2, 3, 1, 4, 8, "INDIVIDUAL", "IMAGE_DICT", 1, False),
}


def beside_a_goal(ours, stream):
    """Random play hardly ever delivers, so this hands a shelf to a robot near the bottom, and points it at a goal."""
    rows, columns = ours.task.highways.shape
    robot, place = ours.robots[0, stream.integers(ours.task.robots)], (rows - 2, columns // 2 - stream.integers(2))
    if not robot[CARRIES] and ours.shelves.any() and not (ours.robots[0, :, :2] == place).all(axis=1).any():
        shelf = tuple(stream.choice(np.argwhere(ours.shelves)))
        robot[:4], ours.shelves[shelf] = (*place, DOWN, ours.shelves[shelf]), 0


@pytest.mark.parametrize("id", TASKS)
def test_each_step_is_the_packages(id):
    ours, theirs, stream = Warehouse(1, id=id), package(*TASKS[id]), np.random.default_rng(0)
    np.testing.assert_array_equal(ours.task.highways, theirs.highways)
    assert (ours.task.requests, ours.shared_reward) == (len(theirs.request_queue), "global" in id)
    rewards = []
    for time in range(300):
        if time % 15 == 0:
            ours.reset([time])
        beside_a_goal(ours, stream)
        actions = stream.choice(5, ours.task.robots, p=[0.04, 0.6, 0.08, 0.08, 0.2]).tolist()
        rewards.append(compare_step(ours, theirs, actions))
    compared = [reward for reward in rewards if reward is not None]
    assert len(compared) > 200
    assert sum(max(reward) > 0 for reward in compared) >= 3
