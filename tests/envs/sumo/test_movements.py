"""The table of movements, and the reward that goes with it."""

import numpy as np
import pytest

from convoy_envs.refusal import Refusal
from convoy_envs.sumo.control.baseline_rules import max_pressure
from convoy_envs.sumo.control.quantities import COLUMNS, QUANTITIES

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


@pytest.mark.parametrize(
    ("way_back", "is_inner", "meters"),
    [
        (['ab length="30"', 'bn length="40"'], True, 110),
        (['ab length="30" allow="bicycle"', 'bn length="40" allow="bicycle"'], False, np.inf),
        (['ab length="30"', 'bn length="250"', 'bc length="5"', 'cd length="5"'], False, 320),  # and a dead end
    ],
)
def test_an_approach_is_inside_the_junction_only_if_its_cars_soon_come_round_to_it(
    town, make_env, way_back, is_inner, meters
):
    nodes = {"a": (0, 0), "w": (-200, 0), "e": (200, 0), "n": (0, 40), "t": (0, 600)}
    nodes |= {"b": (40, 40), "c": (60, 60), "d": (80, 60)}
    net = town.network(nodes, ["wa", "ae", "tn", 'na length="40"', *way_back], "a")
    env = make_env(net=net, routes=town.routes('<flow id="f" from="tn" to="ae" end="60" period="9"/>'), **PLAIN)
    rows = [row for name, row in after(env, 0)[1].items() if name[0] == "na_0"]
    assert {row["is_inner"] for row in rows} == {is_inner}
    assert rows[0]["nearness"] == pytest.approx(100 / meters)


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
    stretches = [("front", "commitment"), ("discharge", "planned_share")]
    beyond_detectors = [name for first, end in stretches for name in [*QUANTITIES][COLUMNS[first] : COLUMNS[end]]]
    assert not any(row[name] for row in rows.values() for name in beyond_detectors)


@pytest.mark.parametrize("observation", ["auto", "detectors"])
def test_the_table_compares_the_greens_with_the_junctions_own_program(observation, town, make_env):
    """The program gives each road 42 s of a cycle of 90 s. Here the first has had a whole minute."""
    _, rows = after(make_env(**cars(town, "right"), **PLAIN, observation=observation), 12)
    share, remembered = 42 / 90, 1 - (1 - 5 / 240) ** 12
    assert [row["planned_share"] for row in rows.values()] == pytest.approx([share] * 8)
    assert [row["overdue"] for row in rows.values()] == pytest.approx([(60 - 42) / 30] * 8)
    owed = [row["owed"] / 4 for name, row in rows.items() if name in (AHEAD, ("top0A0_0", "A0right0_0"))]
    assert sorted(owed) == pytest.approx([(share - 1) * remembered, share * remembered], abs=0.01)


def bus(stop="", **keys):
    given = " ".join(f'{key}="{value}"' for key, value in keys.items())
    trip = f'<trip id="bus" type="bus" depart="0" from="left0A0" to="A0right0" {given}>{stop}</trip>'
    return f'<vType id="bus" vClass="bus"/>{trip}'


@pytest.mark.parametrize(
    ("priority", "keys", "people"),
    [("auto", {}, 20), ("auto", {"personNumber": 4}, 5), ("occupancy", {}, 1), ({"bus": 7}, {}, 7), (None, {}, 1)],
)
def test_a_bus_counts_for_its_people(priority, keys, people, town, make_env):
    scenario = {"net": town.crossroads("--no-turnarounds"), "routes": town.routes(bus(**keys))}
    step, rows = after(make_env(**scenario, **PLAIN, reward="root-delay", priority=priority), 10)
    assert step.reward.item() == pytest.approx(1 - np.sqrt(1 + people), rel=1e-4)
    seen = [3 * rows[AHEAD]["queued"], 10 * rows[AHEAD]["riders_queued"], 10 * rows[AHEAD]["riders_front"]]
    assert seen == pytest.approx([1, people - 1, people - 1])


@pytest.mark.parametrize(
    ("place", "stopping"), [('lane="left0A0_0"', True), ('lane="A0right0_0"', False), ('edge="A0right0"', False)]
)
def test_riders_need_no_green_before_their_bus_has_made_its_stop(place, stopping, town, make_env):
    routes = town.routes(bus(f'<stop {place} endPos="130" duration="20"/>'))
    row = after(make_env(net=town.crossroads("--no-turnarounds"), routes=routes, **PLAIN), 2)[1][AHEAD]
    assert (10 * row["riders_stopping"], row["riders_far"] > 0) == (pytest.approx(19 * stopping), not stopping)


def test_the_whole_queue_is_charged_however_long_and_wherever_it_waits(town, make_env):
    """Of 80 cars, some stand beyond 400 m, and some find no room to enter."""
    town.write(
        "n.nod.xml",
        "<nodes>"
        + "".join(
            f'<node id="{name}" x="{x}" y="{y}" type="{kind}"/>'
            for name, x, y, kind in [
                ("far", -500, 0, "priority"),
                ("near", -300, 0, "priority"),
                ("A0", 0, 0, "traffic_light"),
                ("top", 0, 99, "priority"),
                ("right", 99, 0, "priority"),
                ("bottom", 0, -99, "priority"),
            ]
        )
        + "</nodes>",
    )
    pairs = [("far", "near"), ("near", "A0"), ("A0", "right"), ("top", "A0"), ("A0", "bottom")]
    town.write(
        "n.edg.xml", "<edges>" + "".join(f'<edge id="{a}{b}" from="{a}" to="{b}"/>' for a, b in pairs) + "</edges>"
    )
    net = town.tool("netconvert", "-n n.nod.xml -e n.edg.xml", "long.net.xml")
    routes = town.routes('<flow id="f" begin="0" end="80" number="80"><route edges="farnear nearA0 A0right"/></flow>')
    env = make_env(net=net, routes=routes, **PLAIN, reward="root-delay", gating=False, fallback_seconds=None)
    red = next(it for it, green in enumerate(env.network.junctions[0].greens) if green.endswith("r"))
    step, rows = after(env, 58, action=red)
    (row,) = (row for name, row in rows.items() if row["queued"])
    assert 3 * row["queued"] + 20 * row["beyond"] == pytest.approx(80)
    crowded = 2 * 3 * row["queued"] * 0.75 * 0.6  # a full road with no signal behind it
    assert step.reward.item() == pytest.approx(1 - np.sqrt(1 + 80 + crowded + 3 * (row["stalled"] - 1)), rel=1e-3)


@pytest.mark.parametrize("period", [5, 10, 35])
def test_loops_count_every_vehicle_though_their_period_starts_anew(period, town, make_env):
    loop = town.write(
        "loop.add.xml",
        f'<additional><e1Detector id="loop" lane="left0A0_0" pos="40" period="{period}" file="NUL"/></additional>',
    )
    files = cars(town, *["right"] * 9)
    sumocfg = town.config(net_file=files["net"], route_files=files["routes"], additional_files=loop)
    # With a single loop, the fallback would run the program, whose green lowers the count.
    env = make_env(sumocfg=sumocfg, **PLAIN, observation="detectors", fallback_seconds=None)
    _, rows = after(env, 12)
    assert 3 * rows[AHEAD]["counted"] == pytest.approx(9, abs=2)  # one may be in two periods
    assert not rows[AHEAD]["is_blind"]
    assert 50 * rows[AHEAD]["loop_meters"] == pytest.approx(env.network.lengths[0] - 40)
    assert all(row["is_blind"] for name, row in rows.items() if name[0] != "left0A0_0")


@pytest.fixture
def two_signals(town):
    """A0 and B0, 80 m apart. The first green of each is red for the road that joins them."""
    grid = "--grid --grid.x-number 2 --grid.y-number 1 --grid.length 80 --grid.attach-length 150"
    net = town.tool("netgenerate", f"{grid} --tls.set A0,B0 --no-turnarounds", "two.net.xml")

    def with_cars(number):
        route = '<route edges="left0A0 A0B0 B0right0"/>'
        return {"net": net, "routes": town.routes(f'<flow id="f" begin="0" end="12" number="{number}">{route}</flow>')}

    return with_cars


def test_a_junction_pays_for_no_queue_before_another_signal(two_signals, make_env):
    env = make_env(**two_signals(60), **PLAIN, signals=["B0"], reward="root-delay")
    env.reset([0])
    assert [env.step([np.array([[0]])]).reward.item() for _ in range(6)] == [0] * 6  # until A0's program turns green
    assert len(env._simulation.sumo.simulation.getPendingVehicles()) > 30


def test_a_vehicle_that_enters_a_crowded_road_is_charged_and_one_that_leaves_it_pays(two_signals, make_env):
    def costs(actions):
        return (1 - env.step([np.array([actions])]).reward[0]) ** 2 - 1

    env = make_env(**two_signals(7), **PLAIN, reward="root-delay", gating=False)
    env.reset([0])
    filling = np.array([costs([1, 0]) for _ in range(11)])  # [decisions, signals]
    crowding = 7 * 7.5 / env.network.link_meters.min() - 0.25
    assert filling[-1] == pytest.approx([0, 7 + 2 * 7 * crowding + 3], rel=0.01)  # the last is about to block A0
    assert filling[:, 0].max() > 7  # more than all the cars could lose
    assert min(costs([1, 1])[1] for _ in range(2)) < 3  # while most of them still stand


def test_vehicles_pass_once_and_are_announced_to_their_next_signal(two_signals, make_env):
    env = make_env(**two_signals(4), **PLAIN)
    step, passed = env.reset([0]), 0
    for decision in range(20):
        step = env.step([np.array([[int(decision >= 10), 0]])])
        totals = dict(zip(QUANTITIES, 3 * step.sight.obs[0][0].sum(1).T, strict=False))  # each by signal
        passed += totals["passed"]
        if decision == 9:
            assert [*totals["queued"], *totals["coming_queued"]] == pytest.approx([4, 0, 0, 4])
            assert totals["onward_red"][0] > 0
    assert (passed.tolist(), totals["queued"].tolist()) == (pytest.approx([4, 0]), pytest.approx([0, 4]))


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
