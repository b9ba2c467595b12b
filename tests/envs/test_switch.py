import itertools

import numpy as np
import pytest

from convoy_envs.switch import Switch

ACTIONS = "dlur."  # down, left, up, right, stay


def play(env, *plans):
    """The steps of one copy in which each agent follows its plan."""
    env.reset([0])
    return [env.step([np.array([[ACTIONS.index(move) for move in moves]])]) for moves in zip(*plans, strict=True)]


def places(step):
    """[E, N, 2] rows and columns."""
    return np.rint(step.sight.obs[0][..., 1:3] * (2, 6)).astype(int)


def test_observations_and_state_are_scaled():
    (step,) = play(Switch(1, n_agents=4), "d", "r", ".", "u")
    expected = [[0, 1 / 2, 1 / 6, 0.02], [1 / 3, 0, 1, 0.02], [2 / 3, 1, 1 / 6, 0.02], [1, 1 / 2, 5 / 6, 0.02]]
    np.testing.assert_allclose(step.sight.obs[0][0], expected, rtol=1e-6)
    np.testing.assert_allclose(step.sight.state[0], [1 / 2, 1 / 6, 0, 1, 1, 1 / 6, 1 / 2, 5 / 6, 0.02], rtol=1e-6)


def test_walls_and_edges_block():
    steps = play(Switch(1, n_agents=3), "ru", "lu", "rd")
    assert [places(step)[0].tolist() for step in steps] == [[[0, 1], [0, 5], [2, 1]]] * 2


def test_moves_apply_in_agent_order():
    # Agents 0 and 2 both want (1, 1). Then 2 takes the cell that 0 has just left, but 0 cannot do the same to 2.
    steps = play(Switch(1, n_agents=3), "drl", "...", "uul")
    assert [places(step)[0, ::2].tolist() for step in steps] == [[[1, 1], [2, 1]], [[1, 2], [1, 1]], [[1, 2], [1, 0]]]


def test_an_agent_that_leaves_its_goal_pays_again():
    steps = play(Switch(1, n_agents=2), "drrrrru.d", ".........")
    assert [step.reward[0, 0] for step in steps] == [-1] * 6 + [0, 0, -1]


def test_a_plan_for_four_returns_minus_39_over_exactly_50_steps():
    # They arrive at steps 7, 15, 8 and 13, and pay for each step before that.
    plans = ("drrrrru", "........dlllllu", ".urrrrrd", "......ullllld")
    steps = play(Switch(1, n_agents=4), *(plan.ljust(50, ".") for plan in plans))
    assert sum(step.reward[0] for step in steps).tolist() == [-6, -14, -7, -12]
    assert [step.episode_end[0] for step in steps] == [False] * 49 + [True]
    assert steps[-1].terminated.all()
    assert steps[-1].metrics == {0: {"arrived": 1.0}}
    assert places(steps[-1])[0].tolist() == [[0, 1], [0, 5], [2, 1], [2, 5]]


def best_plan(n_agents):
    """Dynamic programming over every placing of the agents, on rules written apart from the environment's.

    Returns the best return, and joint actions that earn it.
    """
    cells = [(row, column) for row in range(3) for column in range(7) if row == 1 or not 2 <= column <= 4]
    starts = [cells.index(place) for place in [(0, 1), (0, 5), (2, 1), (2, 5)][:n_agents]]
    goals = [cells.index(place) for place in [(0, 6), (0, 0), (2, 6), (2, 0)][:n_agents]]
    around = [[(r + 1, c), (r, c - 1), (r - 1, c), (r, c + 1), (r, c)] for r, c in cells]
    leads = np.array([[cells.index(to) if to in cells else at for to in row] for at, row in enumerate(around)])

    shape = (len(cells),) * n_agents
    placings = np.indices(shape).reshape(n_agents, -1)  # [N, P]
    following = np.empty((n_agents, 5, placings.shape[1]), int)  # the placing after one agent's one move
    for agent, move in itertools.product(range(n_agents), range(5)):
        moved, wanted = placings.copy(), leads[placings[agent], move]
        moved[agent] = np.where((placings == wanted).any(axis=0), placings[agent], wanted)
        following[agent, move] = np.ravel_multi_index(moved, shape)

    reward = -(np.array(goals)[:, None] != placings).sum(axis=0, dtype=np.int16)
    value, values = np.zeros_like(reward), []
    for _ in range(50):
        value = value + reward
        for agent in reversed(range(n_agents)):
            values.append(value)
            value = value[following[agent]].max(axis=0)

    at = start = np.ravel_multi_index(starts, shape)
    moves = []
    for turn, after in enumerate(reversed(values)):
        options = following[turn % n_agents, :, at]
        moves.append(after[options].argmax())
        at = options[moves[-1]]
    return value[start], np.reshape(moves, (50, n_agents))


@pytest.mark.parametrize(("n_agents", "expected"), [(2, -17), (4, -39)])
def test_exact_search_finds_the_best_return_and_the_environment_pays_it(n_agents, expected):
    best, plan = best_plan(n_agents)
    env = Switch(1, n_agents=n_agents)
    env.reset([0])
    assert best == expected
    assert sum(env.step([moves[None]]).reward.sum() for moves in plan) == expected
