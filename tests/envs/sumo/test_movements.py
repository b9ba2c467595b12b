"""The table of movements, and the reward that goes with it."""

import numpy as np
import pytest

from convoy_envs.refusal import Refusal
from convoy_envs.sumo.control.baseline_rules import max_pressure
from convoy_envs.sumo.control.movement_table import COLUMNS, QUANTITIES

PLAIN = {"own_clearance": False, "max_wait_seconds": None, "movements": True}


def cars(town, *targets):
    """From the left, 3 s apart. The first green is that of the top and the bottom."""
    trips = (f'<trip id="{i}" depart="{3 * i}" from="left0A0" to="A0{to}0"/>' for i, to in enumerate(targets))
    return {"net": town.crossroads("--no-turnarounds"), "routes": town.routes(*trips)}


def after(env, decisions, action=0):
    """The step, and each row by the lane that it comes from and those that it leads to."""
    step = env.reset([0])
    for _ in range(decisions):
        step = env.step([np.array([[action]])])
    names = [(it["from"], *sorted(it["to"])) for it in env.describe()["signals"]["A0"]["observation"]]
    rows = zip(names, step.sight.obs[0][0, 0], strict=True)
    return step, {name: dict(zip(QUANTITIES, row, strict=False)) | {"then": row[len(COLUMNS) :]} for name, row in rows}


AHEAD, LEFT = ("left0A0_0", "A0bottom0_0", "A0right0_0"), ("left0A0_0", "A0top0_0")


def test_a_queue_is_counted_by_the_turns_of_its_vehicles(town, make_env):
    env = make_env(**cars(town, "right", "bottom", "top", "right", "right", "right"), **PLAIN)
    step, rows = after(env, 12)
    assert len(rows) == 8
    # Cars stand 7.5 m apart, so five are within 35 m of the line. Counts are in threes.
    expected = {AHEAD: (5, 4, 2, [1, 3]), LEFT: (1, 1, 0, [1, 2])}
    for name, (queued, front, leading, colours) in expected.items():
        row = rows[name]
        assert [3 * row[key] for key in ("queued", "front", "leading")] == pytest.approx([queued, front, leading])
        assert (3 * row["lane_queued"], row["colour"], row["then"].tolist()) == (pytest.approx(6), 1, colours)
        assert row["until_green"] == pytest.approx(0.3)  # the yellow
    assert not any(row["queued"] for name, row in rows.items() if name not in expected)
    assert step.sight.action_mask[0].tolist() == [[[True, True]]]


@pytest.mark.parametrize(("priority", "cost"), [(None, 3), ({"passenger": 5}, 15)])
def test_root_delay_is_the_root_of_the_standing_vehicles(priority, cost, town, make_env):
    env = make_env(**cars(town, "right", "right", "top"), **PLAIN, reward="root-delay", priority=priority)
    assert after(env, 10)[0].reward.item() == pytest.approx(1 - np.sqrt(1 + cost), rel=1e-4)


def test_detectors_know_the_lane_and_not_the_turn(town, make_env):
    env = make_env(**cars(town, *["right"] * 6), **PLAIN, observation="detectors", detector_meters=28)
    _, rows = after(env, 12)
    assert [3 * rows[name]["queued"] for name in (AHEAD, LEFT)] == pytest.approx([2, 2])  # four are on the detector
    beyond_detectors = list(QUANTITIES)[COLUMNS["front"] :]
    assert not any(row[name] for row in rows.values() for name in beyond_detectors)


def test_under_keep_order_the_columns_are_this_green_and_the_next(town, make_env):
    env = make_env(**town.simple("--no-turnarounds --tls.layout incoming"), movements=True, keep_order=True)
    seen = [after(env, decisions, action=1)[1] for decisions in (0, 2)]
    served = [[{name[0] for name, row in rows.items() if row["then"][it] > 1} for it in (0, 1)] for rows in seen]
    assert served[0][1] == served[1][0]
    assert len({lane for lanes in (*served[0], served[1][1]) for lane in lanes}) == 3


def test_max_pressure_is_a_sum_over_the_table(make_env):
    env = make_env(map="cologne1", movements=True)
    controller, step = env.baseline("greedy"), env.reset([0])
    for _ in range(20):
        step = env.step(controller(step))
    table, episode = step.sight.obs[0][0, 0], env._current_episode()
    expected = max_pressure(env.network, episode.traffic, episode.signals)
    assert expected.any()
    assert 20 * table[:, COLUMNS["pressure"]] @ (table[:, len(COLUMNS) :] > 1) == pytest.approx(expected, abs=1e-4)


def test_an_observation_without_such_a_form_is_refused(make_env):
    with pytest.raises(Refusal, match="Use auto or detectors"):
        make_env(observation="sumo-rl", movements=True)
