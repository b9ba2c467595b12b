"""`env=warehouse` beside rware itself."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from scipy.stats import chisquare

from convoy_envs.refusal import Refusal
from convoy_envs.warehouse import (
    CARRIES,
    DOWN,
    FACING,
    FORWARD,
    HAS_DELIVERED,
    LEFT,
    REQUESTED,
    RIGHT,
    SHELF,
    TOGGLE,
    UP,
    WAIT,
    Warehouse,
    read_id,
)

pytest.importorskip("numba")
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
    for time in range(150):
        if time % 15 == 0:
            ours.reset([time])
        beside_a_goal(ours, stream)
        actions = stream.choice(5, ours.task.robots, p=[0.04, 0.6, 0.08, 0.08, 0.2]).tolist()
        rewards.append(compare_step(ours, theirs, actions))
    compared = [reward for reward in rewards if reward is not None]
    assert len(compared) > 100
    assert sum(max(reward) > 0 for reward in compared) >= 2


def staged(robots, id="rware-tiny-{}ag-v2"):
    """Robots as (row, column, facing, carries). What they carry is taken from the shelves that stand."""
    ours = Warehouse(1, id=id.format(len(robots)))
    ours.reset([0])
    ours.robots[0, :, :4] = robots
    for carries in ours.robots[0, :, CARRIES]:
        if carries:
            ours.shelves[tuple(np.argwhere(ours.shelves == carries)[-1])] = 0
    return ours


RING = [(1, 3, RIGHT, 0), (1, 4, DOWN, 0), (2, 4, LEFT, 0), (2, 3, UP, 0)]
COLLISIONS = {  # the robots, which all drive forward, and those that move
    "a queue": ([(0, 0, RIGHT, 0), (0, 1, RIGHT, 0), (0, 2, RIGHT, 0)], [0, 1, 2]),
    "a queue at a wall": ([(0, 0, LEFT, 0), (0, 1, LEFT, 0)], []),
    "a swap": ([(0, 0, RIGHT, 0), (0, 1, LEFT, 0), (0, 2, LEFT, 0)], []),
    "a ring, which another tries to join": ([(0, 3, DOWN, 0), *RING], [1, 2, 3, 4]),
    "the longer queue": ([(0, 0, RIGHT, 0), (0, 2, LEFT, 0), (0, 3, LEFT, 0)], [1, 2]),
    "the longer branch": ([(1, 3, UP, 0), (0, 3, LEFT, 0), (0, 4, LEFT, 0), (0, 5, LEFT, 0)], [1, 2, 3]),
    "only the unloaded pass under shelves": ([(0, 1, DOWN, SHELF), (0, 2, DOWN, 0)], [1]),
    "a load follows a load": ([(0, 0, RIGHT, SHELF), (0, 1, RIGHT, SHELF)], [0, 1]),
    "a load cannot follow under a shelf": ([(0, 1, DOWN, SHELF), (1, 1, DOWN, 0), (0, 0, RIGHT, 0)], [1]),
}


@pytest.mark.parametrize("case", COLLISIONS)
def test_collisions(case):
    robots, moving = COLLISIONS[case]
    ours = staged(robots)
    assert compare_step(ours, package(1, 3, 8, len(robots), len(robots)), [FORWARD] * len(robots)) is not None
    assert (ours.robots[0, :, :4] != robots).any(axis=1).nonzero()[0].tolist() == moving


def test_the_first_robot_wins_a_tie():
    ours = staged([(0, 2, LEFT, 0), (0, 0, RIGHT, 0)])
    ours.step([np.full((1, 2), FORWARD)])
    assert ours.robots[0, :, :2].tolist() == [[0, 1], [0, 0]]


def test_two_stages_pay_for_the_delivery_and_for_putting_the_shelf_back():
    ours = staged([(9, 4, DOWN, REQUESTED)], "rware-tiny-{}ag-twostage-v2")
    theirs = package(1, 3, 8, 1, 1, "TWO_STAGE")
    assert [compare_step(ours, theirs, [action]) for action in (FORWARD, WAIT, TOGGLE)] == [[0.5], [0], [0]]
    ours.robots[0, 0, :2] = np.argwhere(~ours.task.highways & (ours.shelves[0] == 0))[0]
    assert [compare_step(ours, theirs, [TOGGLE]) for _ in range(3)] == [[0.5], [0], [0]]


def test_starts_and_new_requests_are_uniform():
    env = Warehouse(3000, id="rware-1x3-2h-2ag-2req-v2")  # 5 by 10 cells, and 8 shelves
    env.reset(range(env.copies))
    cells = env.robots[..., :2] @ [10, 1]
    assert (cells[:, 0] != cells[:, 1]).all()
    assert ((env.shelves == REQUESTED).sum(axis=(1, 2)) == 2).all()
    counts = [np.bincount(cells.flat, minlength=50), np.bincount(env.robots[..., FACING].flat, minlength=4)]
    counts.append((env.shelves == REQUESTED).sum(axis=0)[~env.task.highways])

    # One robot delivers, the other carries a shelf, one shelf is requested already and five more stand.
    env.shelves[:, ~env.task.highways] = [0, 0, REQUESTED, *[SHELF] * 5]
    env.robots[..., :4] = [(3, 4, DOWN, REQUESTED), (0, 0, UP, SHELF)]
    env.step([np.full((env.copies, 2), FORWARD)])
    assert (env.robots[:, 0, CARRIES] == SHELF).all()
    is_new = np.column_stack([env.robots[:, 1, CARRIES], env.shelves[:, ~env.task.highways][:, 3:]]) == REQUESTED
    assert (is_new.sum(axis=1) == 1).all()
    assert all(chisquare(count).pvalue > 1e-3 for count in (*counts, is_new.sum(axis=0)))


@pytest.mark.parametrize("bootstrap", [True, False])
def test_an_episode_has_500_steps(bootstrap):
    env = Warehouse(1, id="rware-tiny-2ag-v2", bootstrap=bootstrap)
    env.reset([0])
    *before, last = (env.step([np.full((1, 2), WAIT)]) for _ in range(500))
    assert not any(step.episode_end.any() for step in before)
    assert (last.truncated.all(), last.terminated.all()) == (bootstrap, not bootstrap)


def test_every_registered_id_means_what_it_does_in_the_package():
    registered = {id: spec.kwargs for id, spec in gymnasium.registry.items() if id.startswith("rware-")}
    assert len(registered) > 200
    for id, keys in registered.items():
        theirs = rware.Warehouse(**keys)
        if theirs.request_queue_size < (theirs.highways == 0).sum():  # the package crashes on the others
            task = read_id(id)
            assert (task.robots, task.requests) == (theirs.n_agents, theirs.request_queue_size)
            np.testing.assert_array_equal(task.highways, theirs.highways)


@pytest.mark.parametrize(
    ("id", "message"),
    [
        ("rware-huge-4ag-v2", "Write it as rware-tiny-4ag-v2"),
        ("rware-2x4-8h-4ag-4req-indiv-v2", "Choose an odd number"),
        ("rware-999999x3-8h-4ag-4req-indiv-v2", "999,999 rows of shelves. Choose an id with 1 to 28"),
        ("rware-tiny-111ag-4req-v2", "111 robots. Choose an id with 1 to 110"),
        ("rware-tiny-16ag-easy-v2", "requests 32 of its 32 shelves"),
        ("rware-256s-tiny-4ag-v2", "fewer agents or a shorter sight"),
    ],
)
def test_a_bad_id_is_refused(id, message):
    with pytest.raises(Refusal, match=message):
        Warehouse(1, id=id)
