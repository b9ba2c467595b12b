"""`env=foraging` beside lbforaging itself."""

from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from scipy.stats import chi2_contingency

from convoy_envs.foraging import LEVEL, LOAD, STAY, Foraging, read_id
from convoy_envs.refusal import Refusal

pytest.importorskip("numba")
lbforaging = pytest.importorskip("lbforaging.foraging")


class Package(lbforaging.ForagingEnv):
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
    for _ in range(350):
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


def test_every_registered_id_means_what_it_does_in_the_package():
    registered = {id: spec.kwargs for id, spec in gymnasium.registry.items() if id.startswith("Foraging")}
    assert len(registered) > 1000
    for id, keys in registered.items():
        names = "players", "max_num_food", "sight", "grid_observation", "force_coop", "max_food_level", "penalty"
        assert read_id(id, "package") == (*keys["field_size"], *(keys[name] or 0 for name in names))


def traits(before, agents, foods):
    """What is counted of one episode's start. Each argument is a list of (row, column, level)."""
    return {
        "first agent's cell": agents[0][:2],
        "last agent's cell": agents[-1][:2],
        "first food's cell": foods[0][:2],
        "last food's cell": foods[-1][:2],
        "foods": len(foods),
        "levels": (sum(agent[LEVEL] for agent in agents), foods[-1][LEVEL]),
        "on the first agent's old cell": any(agent[:2] == before[0][:2] for agent in agents),
        "on its own old cell": any(now[:2] == old[:2] for now, old in zip(agents, before, strict=True)),
    }


@pytest.mark.parametrize(
    ("id", "keys"), [("Foraging-6x6-4p-3f-v3", (6, 4, 3)), ("Foraging-8x8-2p-2f-coop-v3", (8, 2, 2, None, True))]
)
def test_episodes_begin_as_in_the_package(id, keys):
    theirs, ours, samples = package(*keys), Foraging(6000, id=id, max_steps=1), ([], [])
    theirs.reset(seed=0)
    theirs._make_gym_obs = theirs._gen_valid_moves = lambda: None  # most of a reset's time
    for _ in range(1200):
        before = [(*player.position, player.level) for player in theirs.players]
        theirs.reset()
        foods = [(*cell, theirs.field[tuple(cell)]) for cell in np.argwhere(theirs.field).tolist()]
        samples[0].append(traits(before, [(*player.position, player.level) for player in theirs.players], foods))
    ours.reset(range(ours.copies))
    before = ours.agents.tolist()
    ours.step([np.full(ours.alive.shape, STAY)])
    for old, agents, foods in zip(before, ours.agents.tolist(), ours.foods.tolist(), strict=True):
        samples[1].append(traits(*([tuple(row) for row in rows if row[LEVEL]] for rows in (old, agents, foods))))
    for name in samples[0][0]:
        counts = [Counter(sample[name] for sample in side) for side in samples]
        table = [[count[value] for value in counts[0] | counts[1]] for count in counts]
        assert chi2_contingency(table).pvalue > 1e-3, name


@pytest.mark.parametrize(
    ("id", "expected"),
    [
        # By the sum of the agents' levels, the levels that a food can have.
        ("Foraging-8x8-2p-2f-v1", {2: {1}, 3: {1, 2}, 4: {1, 2, 3}}),
        ("Foraging-8x8-2p-2f-c-v1", {2: {2}, 3: {3}, 4: {4}}),
        ("Foraging-8x8-1p-2f-v1", {1: {1}, 2: {1}}),
        # Of 1, 1, 1, 2 and of 1, 1, 1, 1 alike, the three lowest add up to 3.
        ("Foraging-8x8-4p-2f-v1", {4: {1, 2}, 5: {1, 2}, 6: {1, 2, 3}, 7: {1, 2, 3, 4}, 8: {1, 2, 3, 4, 5}}),
    ],
)
def test_the_papers_foods_stop_one_level_lower_unless_the_task_is_coop(id, expected):
    env = Foraging(600, id=id, food_levels="paper")
    env.reset(range(env.copies))
    sums = env.agents[..., LEVEL].sum(axis=1)
    assert {total: set(env.foods[sums == total, :, LEVEL].flat) for total in set(sums)} == expected


@pytest.mark.parametrize("bootstrap", [True, False])
def test_the_clock_truncates_but_the_last_food_terminates(bootstrap):
    env = Foraging(2, id="Foraging-5x5-2p-1f-v3", max_steps=1, bootstrap=bootstrap)
    env.reset([0, 1])
    env.agents[:], env.foods[:], env.total[:] = [(1, 2, 1), (2, 1, 2)], [(2, 2, 3)], 3
    step = env.step([np.array([[LOAD, LOAD], [STAY, LOAD]])])
    np.testing.assert_allclose(step.reward, [[1 / 3, 2 / 3], [0, 0]])
    assert step.terminated.tolist() == [[True, True], [not bootstrap] * 2]
    assert step.truncated.tolist() == [[False, False], [bootstrap] * 2]
    assert step.metrics == {0: {"collected": 1, "cleared": 1}, 1: {"collected": 0, "cleared": 0}}


@pytest.mark.parametrize(
    ("id", "message"),
    [
        ("Foraging-8x8-2p-v3", "Write it as Foraging-10x10-3p-3f-v3"),
        ("Foraging-2s-8x8-2p-2f-3s-v3", "is no id"),
        ("Foraging-8x8-2p-2f-v2", "Add env.food_levels=paper"),
        ("Foraging-99999x99999-2p-2f-v3", "99,999 rows. Choose an id with 3 to 256"),
        ("Foraging-5x5-13p-2f-v3", "13 agents. Choose an id with 1 to 12"),
        ("Foraging-5x5-2p-5f-v3", "5 foods. Choose an id with 1 to 4"),
        ("Foraging-0s-5x5-2p-1f-v3", "0 cells of sight"),
        ("Foraging-grid-256x256-9p-1f-v3", "fewer agents or a shorter sight"),
    ],
)
def test_a_bad_id_is_refused(id, message):
    with pytest.raises(Refusal, match=message):
        Foraging(1, id=id)
