"""Gating, making way, the interlock, recall and the fallback, judged by SUMO's own logs."""

import subprocess
import sys
from functools import partial
from itertools import compress, cycle, groupby, pairwise
from pathlib import Path

import numpy as np
import pytest

import convoy
from convoy.stored import read
from convoy_envs.sumo import attach
from convoy_envs.sumo.control.quantities import COLUMNS
from convoy_envs.sumo.scenario.areas import Areas, gates_of
from convoy_envs.sumo.scenario.library import import_libsumo
from toy_envs.signal_plans import CLEARANCE, HEAD_START, MIN_DUR

ROOT = Path(__file__).parents[3]
RED_YELLOW = [("GGgrrrGGgrrr", 20), ("yyyrrryyyrrr", 4), ("rrruuurrruuu", 2)]
RED_YELLOW += [(state[3:] + state[:3], seconds) for state, seconds in RED_YELLOW]


def stay(step):
    return [np.zeros(obs.shape[:2], int) for obs in step.sight.obs]


def advance(step):
    """Under `keep_order`, as soon as it may."""
    return [mask[..., 1].astype(int) for mask in step.sight.action_mask]


def runs(values):
    return [(value, len(list(same))) for value, same in groupby(values)]


def flows(trips, attributes):
    return [f'<flow id="{a}{b}" from="{a}" to="{b}" end="300" {attributes}/>' for a, b in map(str.split, trips)]


def one_way_crossing(town, *side_streets, options=""):
    """Signal a has the lights of the north and then those of the west. Side streets can leave at n and w."""
    nodes = {"a": (0, 0), "e": (200, 0), "s": (0, -200), "n": (0, 60), "t": (0, 400), "o": (99, 60)}
    nodes |= {"w": (-150, 0), "v": (-400, 0), "x": (-150, -99)}
    return town.network(nodes, ["vw", "wa", "ae", "tn", "na", "as", *side_streets], "a", options)


def west_then_north(town, west, north):
    return town.program(("rrGG", west), ("rryy", 3), ("GGrr", north), ("yyrr", 3))


def greens_of(states, light):
    return [seconds for colour, seconds in runs(it[light] for it in states)[:-1] if colour == "G"]


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    subprocess.run([sys.executable, ROOT / "examples/saturated_grid.py", folder], check=True)
    return folder / "grid.sumocfg"


def trained_on(env, baseline):
    """The metrics of a training episode, which is quicker than an evaluation since nothing watches every second."""
    controller, step = env.baseline(baseline), env.reset([1])
    while not step.episode_end[0]:
        step = env.step(controller(step))
    env.close()
    return step.metrics[0]


def test_the_gates_are_the_lights_of_the_roads_from_outside(make_env, grid):
    env = make_env(sumocfg=grid)
    env.reset([0])
    areas = Areas(env.network)
    roads = {env.network.roads[lane] for gate in areas.gates for lane in gate.lanes}
    assert (len(areas.gates), len(roads)) == (12 * 3, 12)
    assert all(road.startswith(("left", "right", "top", "bottom")) for road in roads)
    assert areas.on_a_ring.tolist() == [True] * 24


@pytest.mark.slow
def test_gating_keeps_a_saturated_grid_moving_within_the_rules(make_env, score, grid):
    keys = {"sumocfg": grid, "episode_seconds": 900, "eval_seconds": 900, "warmup_seconds": 600}
    plain = trained_on(make_env(**keys), "max_pressure")
    gated = score(make_env(**keys), "gated_max_pressure")
    by_detectors = trained_on(make_env(**keys, observation="detectors"), "gated_max_pressure")
    assert (plain["gated"], gated["breaches"]) == (0, 0)
    for metrics in (gated, by_detectors):
        assert metrics["throughput"] > max(3000, 1.5 * plain["throughput"])  # of the last five minutes
        assert metrics["gated"] > 0.1


def test_below_capacity_no_gate_closes(make_env, grid):
    assert trained_on(make_env(sumocfg=grid, episode_seconds=600, demand_scale=0.3), "gated_max_pressure")["gated"] == 0


@pytest.mark.parametrize(
    ("options", "side_streets", "roads"),
    [
        ("--tls.set=n", ["on"], {"wa", "tn", "on"}),  # n's own gates close, since the road behind them is full
        ("--tls.set=n", ["on", "wx"], {"tn", "on"}),
        ("", ["no"], set()),
    ],
    ids=["blocks a signal", "the other road has a turn-off", "blocks only a turn-off"],
)
def test_a_road_is_hidden_for_a_queue_but_keeps_a_green_that_shows(make_env, town, options, side_streets, roads):
    net, plan = one_way_crossing(town, *side_streets, options=options), west_then_north(town, 60, 60)
    demand = flows(["vw ae", "tn as"], 'period="4"')
    config = town.config(net_file=net, route_files=town.routes(*demand), additional_files=plan, end=300)
    env = make_env(sumocfg=config, max_wait_seconds=None)
    step, held, shown = env.reset([1]), set(), set()
    for _ in range(26):  # before way is made for those at n
        step = env.step(stay(step))
        held |= set(np.array(env.network.roads)[env._episode.signals.held_lanes])
        shown.add(import_libsumo().trafficlight.getRedYellowGreenState("A0"))
    assert env._episode.traffic.is_queued_to_its_start("na_0")
    assert (held, shown) == (roads, {"rrGG"})


def test_a_bus_is_not_held(make_env, grid, tmp_path):
    def held_lanes(routes):
        env = make_env(sumocfg=grid, routes=[routes])
        controller, step, held = env.baseline("gated_max_pressure"), env.reset([1]), set()
        for _ in range(60):
            step = env.step(controller(step))
            held |= set(np.array(env.network.roads)[env._episode.signals.held_lanes])
        env.close()
        return held

    cars, buses = grid.with_name("grid.rou.xml"), tmp_path / "buses.rou.xml"
    text = cars.read_text().replace("<routes>", '<routes><vType id="bus" vClass="bus" length="5" accel="2.6"/>')
    buses.write_text(text.replace('from="left1A1"', 'type="bus" from="left1A1"'))
    assert "left1A1" in held_lanes(cars)
    assert {"left1A1", "right1C1"} & held_lanes(buses) == {"right1C1"}


@pytest.mark.parametrize(
    ("phases", "decision", "limits", "share"),
    [
        (CLEARANCE, 3, {}, 0.5),
        (CLEARANCE, 5, {"max_wait_seconds": 90}, 1),
        (HEAD_START, 1, {"keep_order": True}, 0.95),
        (MIN_DUR, 5, {"max_red_seconds": 110}, 0.95),
        (RED_YELLOW, 3, {"max_red_seconds": 110}, 0.5),
    ],
)
def test_lights_that_are_held_at_random_keep_every_rule(
    make_env, town, score, careless, signal_log, tmp_path, phases, decision, limits, share
):
    options = {"options": "--no-turnarounds"} if phases is RED_YELLOW else {}
    env = make_env(**town.signalled(*phases, end=400, **options), decision_seconds=decision, **limits)
    noise, gates = np.random.default_rng(0), list(gates_of(env.network, 0))
    env._site.control._gating.closed = lambda traffic: [gate for gate in gates if noise.random() < share]
    metrics = score(env, careless(env), folder=tmp_path)
    assert (metrics["breaches"], metrics["gated"] > 0.2) == (0, True)
    assert metrics["max_wait"] <= limits.get("max_wait_seconds", 120)
    # Without the audit:
    yellow = next(seconds for state, seconds, *_ in phases if "y" in state)
    for light in list(zip(*signal_log(tmp_path / "signals-1.xml", 400)["A0"], strict=True))[:12]:
        shown = runs("".join(light).replace("g", "G"))
        for (before, _), (colour, seconds), (after, _) in zip(shown, shown[1:], shown[2:], strict=False):
            assert colour != "G" or (seconds >= 5 and after == "y" and (before == "u" or phases is not RED_YELLOW))
            assert colour != "y" or seconds >= yellow


@pytest.mark.parametrize(
    ("phases", "limits"),
    [
        (CLEARANCE, {"min_green_seconds": 15}),
        (HEAD_START, {"max_wait_seconds": 90}),
        (MIN_DUR, {"max_red_seconds": 110, "max_green_seconds": 40}),
    ],
)
@pytest.mark.parametrize("decision", [2, 5])
def test_holds_that_overrule_the_greens_use_up_the_limits_and_keep_them(
    make_env, town, score, careless, phases, limits, decision
):
    demand = [town.flow(*it) for it in (("left", "right", 9), ("top", "bottom", 14), ("right", "top", 20))]
    env = make_env(**town.signalled(*phases, demand=demand), decision_seconds=decision, **limits)
    noise, gates = np.random.default_rng(0), [gate._replace(may_overrule=True) for gate in gates_of(env.network, 0)]
    is_asked = noise.random((30, len(gates))) < 0.75  # for each 20 s
    env._site.control._interlock.gates = lambda traffic, signals, _: compress(gates, is_asked[signals.time // 20])
    metrics = score(env, careless(env))
    limit = min(limits.get("max_wait_seconds", 120), limits.get("max_red_seconds", 120))
    assert metrics["breaches"] == 0
    assert limit - 15 < metrics["max_wait"] <= limit


def waits_without_and_with_gating(make_env, score, **keys):
    return [score(make_env(**keys, gating=gating), stay)["max_wait"] for gating in (False, True)]


def test_way_is_made_for_a_turn_that_finds_no_gap(make_env, town, score):
    turn = '<trip id="turn" depart="30" from="top0A0" to="A0right0"/>'
    ahead = '<trip id="ahead" depart="25" from="top0A0" to="A0right0"/>'  # it waits inside the junction
    stream = (
        '<vType id="close" tau="1" sigma="0"/><flow id="f" type="close" from="bottom0A0" to="A0top0" period="1.6"/>'
    )
    keys = town.signalled(options="--no-turnarounds", demand=[stream, ahead, turn], end=500)
    waits = waits_without_and_with_gating(make_env, score, **keys)
    assert waits[1] < 120 < waits[0]


@pytest.mark.parametrize(("quantities", "minutes"), [(62, 0), (35, 4)])
def test_a_vehicle_that_breaks_down_far_from_the_line_overrules_nothing(make_env, town, quantities, minutes):
    net, plan = one_way_crossing(town), west_then_north(town, 60, 60)
    demand = town.routes('<trip id="broken" depart="0" from="wa" to="ae"/>')
    config = town.config(net_file=net, route_files=demand, additional_files=plan, end=300)
    env = make_env(sumocfg=config, movements=True, movement_quantities=quantities)
    step = env.step(stay(env.reset([1])))
    import_libsumo().vehicle.setSpeed("broken", 0)
    while not step.episode_end[0]:
        table, step = step.sight.obs[0], env.step(stay(step))
    assert int(table[..., COLUMNS["stalled"]].max()) == minutes
    assert (step.metrics[0]["gated"], step.metrics[0]["fallback"]) == (0, 0)


def two_way(*roads):
    return [way + road[2:] for road in roads for way in (road[:2], road[1::-1])]


def staggered_crossroads(town, meters=16, per_second=0.07):
    """Both directions of the main road have a left turn at the second of two stop lines."""
    nodes = {"w": (-200, 0), "a": (0, 0), "b": (meters, 0), "e": (200, 0), "s": (0, -200), "n": (meters, 200)}
    net = town.network(nodes, two_way("wa", "ab", "be", "as", "bn"), "ab", "--no-turnarounds")
    return net, flows(["wa bn", "wa be", "eb as", "eb aw"], f'period="exp({per_second})"')


def crossing_cyclists(town):
    nodes = {"a": (0, 0), "w": (-200, 0), "e": (200, 0), "s": (0, -200), "n": (0, 200)}
    roads = two_way('aw numLanes="2"', 'ae numLanes="2"', "as", "an")
    net = town.network(nodes, roads, "a", "--no-turnarounds --bikelanes.guess")
    return net, flows(["wa an", "ea as"], 'period="exp(0.1)" type="DEFAULT_BIKETYPE"')


ROOM_FOR_A_FEW = [partial(staggered_crossroads, meters=meters, per_second=0.12) for meters in (24, 40)]


@pytest.mark.parametrize("layout", [staggered_crossroads, *ROOM_FOR_A_FEW, crossing_cyclists])
def test_opposite_turns_that_would_wedge_each_other_take_turns(make_env, town, score, layout):
    net, demand = layout(town)
    config = town.config(net_file=net, route_files=town.routes(*demand), end=600)
    wedged, kept_apart = (score(make_env(sumocfg=config), who) for who in ("max_pressure", "gated_max_pressure"))
    assert wedged["unfinished"] > 10
    assert (kept_apart["unfinished"], kept_apart["unserved"], kept_apart["breaches"]) == (0, 0, 0)
    assert kept_apart["gated"] > 0


@pytest.mark.parametrize(("least_green", "seed"), [(15, 0), (20, 0), (25, 1)])
def test_turns_with_no_room_take_turns_where_a_round_takes_most_of_the_limit(make_env, town, score, least_green, seed):
    net, demand = staggered_crossroads(town)
    routes = town.routes(*demand, *flows(["sa aw", "nb be"], 'period="exp(0.04)"'))
    config = town.config(net_file=net, route_files=routes, end=700)
    env = make_env(sumocfg=config, decision_seconds=2, min_green_seconds=least_green)
    metrics = score(env, "gated_max_pressure", seed)
    assert (metrics["unfinished"], metrics["unserved"], metrics["breaches"]) == (0, 0, 0)


def test_turns_with_room_to_wait_are_left_alone(make_env, town, score):
    net, demand = staggered_crossroads(town, meters=60)
    config = town.config(net_file=net, route_files=town.routes(*demand), end=400)
    assert score(make_env(sumocfg=config), "gated_max_pressure")["gated"] == 0


def test_way_is_made_at_the_inner_light_whose_queue_fills_an_exit(make_env, town, score):
    """The car from the west stands first, at red. Then the south fills the road ahead of it with turns that wait."""
    net, _ = staggered_crossroads(town, meters=75)
    plan = town.program(("GrGrrrrrrGGg", 30), ("GryrrrrrrGGg", 3), ("GrrrrGrrrGGg", 30), ("GrrrryrrrGGg", 3))
    demand = town.routes(
        '<vType id="close" tau="1" sigma="0"/><flow id="oncoming" type="close" from="eb" to="aw" period="1.6"/>',
        '<trip id="west" depart="0" from="wa" to="be"/>',
        '<flow id="south" begin="20" end="50" number="12" from="sa" to="bn"/>',
    )
    config = town.config(net_file=net, route_files=demand, additional_files=plan, end=500)
    waits = waits_without_and_with_gating(make_env, score, sumocfg=config)
    assert waits[1] < 200 < 400 < waits[0]


def test_way_is_made_by_the_outer_light_of_a_rival_that_comes_through_an_inner_one(make_env, town, score):
    """The car from the north gives way to the stream from the west, which has passed the junction's first line."""
    net, _ = staggered_crossroads(town, meters=75)
    plan = town.program(("GrrrGGrgrrGr", 30), ("GrrryyryrrGr", 3), ("GrGrrrrrrrGr", 30), ("GryrrrrrrrGr", 3))
    demand = town.routes(
        '<vType id="close" tau="1" sigma="0"/>',
        '<flow id="stream" type="close" from="wa" to="be" period="1.4" departSpeed="max"/>',
        '<trip id="north" depart="30" from="nb" to="be"/>',
    )
    config = town.config(net_file=net, route_files=demand, additional_files=plan, end=500)
    waits = waits_without_and_with_gating(make_env, score, sumocfg=config)
    assert waits[1] < 120 < waits[0]


def test_a_queue_at_a_red_inner_light_is_served_for_the_car_whose_exit_it_fills(make_env, town, score):
    """The car from the west has its green in vain, and the limit on waiting is too long to help."""
    net, _ = staggered_crossroads(town, meters=40)
    plan = town.program(("rrGrrGrrrrGr", 30), ("rryrryrrrrGr", 3), ("rrrrrrrrrrGG", 30), ("rrrrrrrrrrGy", 3))
    demand = town.routes(
        '<flow id="turning" begin="0" end="10" number="3" from="wa" to="bn"/>',
        '<trip id="straight" depart="12" from="wa" to="be"/>',
    )
    config = town.config(net_file=net, route_files=demand, additional_files=plan, end=400)
    keys = {"sumocfg": config, "max_wait_seconds": 300, "fallback_seconds": None}
    waits = waits_without_and_with_gating(make_env, score, **keys)
    assert waits[1] < 120 < 250 < waits[0]


def test_a_junction_that_stands_still_runs_its_own_program_and_comes_back(make_env, town, score, signal_log, tmp_path):
    demand = [town.flow("left", "right", 10, end=100)]
    keys = town.signalled(*HEAD_START, demand=demand, end=700) | {"max_wait_seconds": None}
    metrics = score(make_env(**keys), stay, folder=tmp_path)
    states = signal_log(tmp_path / "signals-1.xml", 700)["A0"]
    planned = [state for state, seconds in HEAD_START for _ in range(seconds)]
    assert len(set(states[:100])) == len(set(states[400:])) == 1
    assert np.mean(np.array(states[180:260]) == (planned * 7)[180:260]) > 0.85  # by its clock, to the nearest decision
    assert (metrics["breaches"], metrics["unfinished"]) == (0, 0)
    assert 120 / 700 <= metrics["fallback"] < 0.4
    assert score(make_env(**keys, fallback_seconds=None), stay)["unfinished"] == 10


def with_loops(town, arms, **keys):
    """An arm is named, as in `left`, or has a loop for buses alone, as in `left:bus`."""
    bare = "".join(
        f'<e1Detector id="{it}" lane="{it.split(":")[0]}0A0_0" pos="100" file="NUL"/>' for it in arms.split()
    )
    loops = bare.replace(':bus"', '" vTypes="bus"')
    file = town.write("loops.add.xml", f"<additional>{loops}</additional>")
    return town.signalled(options="--no-turnarounds", additional_files=file, **keys)


@pytest.mark.parametrize(("arms", "share"), [("bottom right", 0.5), ("bottom", 1)])
def test_silent_detectors_or_too_few_give_a_junction_back_to_its_program(arms, share, make_env, town, score):
    """No vehicle comes from the bottom or the right."""
    env = make_env(**with_loops(town, arms), observation="detectors")
    assert score(env, stay)["fallback"] == pytest.approx(share, abs=0.02)
    assert any("too few detectors: A0" in note for note in env.notes) == (share == 1)
    assert score(make_env(**with_loops(town, arms), observation="detectors"), "max_pressure")["fallback"] == 0
    assert score(make_env(**with_loops(town, arms)), stay)["fallback"] == 0


@pytest.mark.parametrize(("period", "north", "west"), [(60, 5, 40), (1.5, 2 * 20, 1.3 * 40)])
def test_a_junction_with_too_few_loops_times_its_program_by_them(
    period, north, west, make_env, town, score, signal_log, tmp_path
):
    loop = '<additional><e1Detector id="loop" lane="na_0" pos="-10" file="NUL"/></additional>'
    files = f"{west_then_north(town, 40, 20)},{town.write('loop.add.xml', loop)}"
    demand = town.routes(f'<flow id="f" from="tn" to="as" period="{period}"/>')
    config = town.config(net_file=one_way_crossing(town), route_files=demand, additional_files=files, end=900)
    metrics = score(make_env(sumocfg=config, observation="detectors", decision_seconds=1), stay, folder=tmp_path)
    states = signal_log(tmp_path / "signals-1.xml", 900)["A0"]
    assert [np.median(greens_of(states, light)) for light in (0, 2)] == pytest.approx([north, west], abs=1)
    assert (metrics["fallback"], metrics["breaches"]) == (1, 0)


def test_programs_that_may_make_a_green_wave_keep_their_clocks(make_env, town, score, signal_log, tmp_path):
    grid = "--grid --grid.x-number 2 --grid.y-number 1 --grid.attach-length 150 --tls.set A0,B0 --no-turnarounds"
    loop = '<additional><e1Detector id="loop" lane="top0A0_0" pos="-10" file="NUL"/></additional>'
    files = {"net_file": town.tool("netgenerate", grid, "two.net.xml"), "additional_files": town.write("l.xml", loop)}
    config = town.config(**files, route_files=town.routes(town.flow("top", "bottom", 1.5)), end=500)
    score(make_env(sumocfg=config, observation="detectors", decision_seconds=1), stay, folder=tmp_path)
    assert set(greens_of(signal_log(tmp_path / "signals-1.xml", 500)["A0"], 1)) == {42}


def hasty(step):
    """Leaves the second green as soon as it may, and the first only when it must."""
    return [mask.argmax(-1) for mask in step.sight.action_mask]


def share_of_green(make_env, score, signal_log, folder, **keys):
    """Of the road from the left in the last ten minutes, under a policy that never wants to serve it.

    The network's program gives it 42 s of 90.
    """
    metrics = score(make_env(**keys, max_wait_seconds=50), hasty, folder=folder)
    assert metrics["breaches"] == 0
    return np.mean([state[-2] == "G" for state in signal_log(folder / "signals-1.xml", 900)["A0"][300:]])


@pytest.mark.parametrize(
    ("period", "keys", "recalled"), [(3, {}, True), (3, {"fallback_seconds": None}, False), (40, {}, False)]
)
def test_a_lasting_queue_gets_its_planned_share(period, keys, recalled, make_env, town, score, signal_log, tmp_path):
    demand = [town.flow("left", "right", period, end=900)]
    keys = keys | town.signalled(options="--no-turnarounds", demand=demand, end=900)
    share = share_of_green(make_env, score, signal_log, tmp_path, **keys)
    assert share == (pytest.approx(42 / 90, abs=0.05) if recalled else pytest.approx(0.1, abs=0.05))


def one_arm_at_a_time(town, period, arms=("top", "right", "bottom", "left"), first=()):
    """Each arm has a stage of 5 s, in the order top, right, bottom, left. `period` is that of the left's traffic."""
    greens = [("rrr" * arm + "GGG").ljust(12, "r") for arm in range(4)]
    phases = [phase for green in greens for phase in ((green, 5), (green.replace("G", "y"), 3))]
    across = {"top": "bottom", "right": "left", "bottom": "top", "left": "right"}
    demand = [*first, *(town.flow(arm, across[arm], period if arm == "left" else 20) for arm in arms)]
    return greens, town.signalled(*phases, options="--no-turnarounds", demand=demand, end=900)


def backwards(env):
    """As soon as it may, it takes the allowed green that comes last in the program's order."""

    def choose(step):
        green, allowed = env._episode.signals.phase[0], step.sight.action_mask[0][0, 0]
        return [np.full((1, 1), next(it % 4 for it in range(green + 3, green - 1, -1) if allowed[it % 4]))]

    return choose


@pytest.mark.parametrize(("period", "keys", "seconds"), [(2, {}, 40), (2, {"fallback_seconds": None}, 5), (40, {}, 5)])
def test_a_saturated_junction_lets_a_queue_leave_for_up_to_40_s(
    period, keys, seconds, make_env, town, score, signal_log, tmp_path
):
    env = make_env(**one_arm_at_a_time(town, period)[1], **keys, keep_order=True, decision_seconds=2)
    assert score(env, advance, folder=tmp_path)["breaches"] == 0
    states = signal_log(tmp_path / "signals-1.xml", 900)["A0"]
    left = greens_of(states, 10)[-5:]
    assert seconds <= np.median(left) <= max(left) < seconds + 2
    assert max(greens_of(states, 1)[-5:]) < 15  # the short queue of the top has left by then


def test_those_who_stand_behind_a_vehicle_at_a_stop_are_not_leaving(make_env, town, score, signal_log, tmp_path):
    stop = '<stop lane="top0A0_0" endPos="-5" until="900"/>'
    stopping = f'<trip id="s" depart="0" from="top0A0" to="A0bottom0">{stop}</trip>'
    env = make_env(**one_arm_at_a_time(town, 2, first=[stopping])[1], keep_order=True, decision_seconds=2)
    score(env, advance, folder=tmp_path)
    assert max(greens_of(signal_log(tmp_path / "signals-1.xml", 900)["A0"], 1)[-5:]) < 15


@pytest.mark.parametrize(
    ("period", "arms", "changes"),
    [
        (2, ("top", "right", "bottom", "left"), {(0, 1), (1, 2), (2, 3), (3, 0)}),
        (2, ("top", "bottom", "left"), {(0, 2), (2, 3), (3, 0)}),
        (40, ("top", "right", "bottom", "left"), {(1, 0), (2, 1), (3, 2), (0, 3)}),
    ],
)
def test_a_saturated_junction_keeps_the_order_of_the_stages_that_someone_waits_for(
    period, arms, changes, make_env, town, score, signal_log, tmp_path
):
    greens, keys = one_arm_at_a_time(town, period, arms)
    env = make_env(**keys, decision_seconds=2)
    assert score(env, backwards(env), folder=tmp_path)["breaches"] == 0
    states = signal_log(tmp_path / "signals-1.xml", 900)["A0"][400:]
    assert set(pairwise(greens.index(state) for state, _ in runs(states) if state in greens)) == changes


def jammed_from_the_west(town, side_streets):
    plan = town.program(("GGrr", 42), ("yyrr", 3), ("rrGG", 42), ("rryy", 3))
    demand = town.routes('<flow id="f" from="vw" to="ae" period="2"/>')
    config = town.config(net_file=one_way_crossing(town, *side_streets), route_files=demand, additional_files=plan)
    return {"sumocfg": config, "eval_seconds": 900}


@pytest.mark.parametrize(("side_streets", "extra"), [([], 0), (["wx"], 0.1), (["wx", "no"], 0)])
def test_a_queue_that_can_block_others_takes_green_from_a_road_whose_queue_cannot(
    side_streets, extra, make_env, town, score, signal_log, tmp_path
):
    share = share_of_green(make_env, score, signal_log, tmp_path, **jammed_from_the_west(town, side_streets))
    assert share == pytest.approx(42 / 90 + extra, abs=0.04)


@pytest.mark.parametrize(
    ("side_streets", "keys", "limit"),
    [(["wx"], {}, 90), (["wx"], {"fallback_seconds": None}, 120), ([], {}, 120), (["wx", "no"], {}, 120)],
)
def test_such_a_queue_is_served_a_quarter_before_the_limit(
    side_streets, keys, limit, make_env, town, score, signal_log, tmp_path
):
    metrics = score(make_env(**jammed_from_the_west(town, side_streets), **keys), hasty, folder=tmp_path)
    colours = runs(state[2] for state in signal_log(tmp_path / "signals-1.xml", 900)["A0"][300:])
    assert limit - 15 < max(seconds for colour, seconds in colours if colour == "r") <= limit
    assert metrics["breaches"] == 0


@pytest.mark.parametrize(
    ("arms", "recalled"),
    [("top bottom right", True), ("top bottom right left:bus", True), ("top bottom right left", False)],
)
def test_an_unseen_lane_gets_more_than_its_planned_share(arms, recalled, make_env, town, score, signal_log, tmp_path):
    keys = with_loops(town, arms, demand=[town.flow("top", "bottom", 10, end=900)], end=900)
    share = share_of_green(make_env, score, signal_log, tmp_path, **keys, observation="detectors")
    assert share == (pytest.approx(42 / 90 + 0.05, abs=0.04) if recalled else pytest.approx(0.1, abs=0.05))


@pytest.mark.parametrize(
    ("turning", "keys", "is_shown"),
    [
        (["top right", "bottom left"], {}, True),
        (["top right"], {}, False),
        (["top right", "bottom left"], {"own_clearance": True}, False),
        (["top right", "bottom left"], {"observation": "auto"}, False),
    ],
)
def test_opposite_turns_that_nobody_sees_or_clears_get_their_stage(
    turning, keys, is_shown, make_env, town, score, signal_log, tmp_path
):
    greens = ["GGgrrrGGgrrr", protected := "rrGrrrrrGrrr", "rrrGGgrrrGGg"]
    phases = zip(greens, ["yygrrryygrrr", "rryrrrrryrrr", "rrryyyrrryyy"], strict=True)
    phases = [phase for green, yellow in phases for phase in ((green, 20), (yellow, 3))]
    demand = [town.flow("bottom", "top", 5, end=60), *(town.flow(*it.split(), 5) for it in turning)]
    keys = {"observation": "detectors", "own_clearance": False, "max_wait_seconds": None} | keys
    env = make_env(**town.signalled(*phases, options="--no-turnarounds", demand=demand, end=300), **keys)
    wanted = cycle([0] * 5 + [2] * 2)  # never the turns' stage
    score(env, lambda step: [np.full((1, 1), next(wanted))], folder=tmp_path)
    assert (protected in signal_log(tmp_path / "signals-1.xml", 300)["A0"][180:]) == is_shown


@pytest.mark.parametrize(
    ("keys", "limit"), [({}, 90), ({"max_wait_seconds": 80}, 60), ({"fallback_seconds": None}, 120)]
)
def test_a_pedestrian_is_served_a_quarter_before_the_limit(keys, limit, make_env, town, score):
    walker = '<person id="p" depart="0" departPos="-5"><walk from="top0A0" to="A0top0" arrivalPos="5"/></person>'
    keys = keys | town.signalled(demand=[walker, town.flow("top", "bottom", 5)], end=200)
    assert limit - 15 < score(make_env(**keys), hasty)["pedestrian_wait"] <= limit


def test_parked_cars_are_no_queue(make_env, town, score):
    bays = '<parkingArea id="bays" lane="top0A0_0" startPos="20" endPos="80" roadsideCapacity="8"/>'
    parked = (
        '<flow id="p" from="top0A0" to="A0bottom0" end="20" number="6"><stop parkingArea="bays" until="900"/></flow>'
    )
    file = town.write("bays.add.xml", f"<additional>{bays}</additional>")
    keys = town.signalled(options="--no-turnarounds", additional_files=file, demand=[parked], end=400)
    assert score(make_env(**keys, keep_order=True), advance)["recalled"] == 0


def test_the_green_during_a_pedestrian_clearance_counts_towards_the_share(make_env, town, score, signal_log, tmp_path):
    """Both roads are over capacity, so recall alone sets the cycle. The program's lasts 90 s."""
    options = "--sidewalks.guess --crossings.guess --no-turnarounds --tls.crossing-clearance.time 12"
    demand = [town.flow("left", "right", 3), town.flow("top", "bottom", 3)]
    score(
        make_env(**town.signalled(options=options, demand=demand, end=1000), keep_order=True), advance, folder=tmp_path
    )
    greens = greens_of(signal_log(tmp_path / "signals-1.xml", 1000)["A0"], 1)
    assert 30 < np.median(greens[-5:]) < 60


def test_a_stored_run_has_no_gating_and_the_shipped_policy_has():
    stored = read.config(ROOT / "tests/stored/formats/3/sumo").values["env"]
    shipped = convoy.load("shipped://any_city").env
    assert [(it["gating"], it["fallback_seconds"]) for it in (stored, shipped)] == [(False, None), (True, 90)]


@pytest.mark.slow
def test_the_shipped_policy_gates_through_attach_as_in_an_evaluation(make_env, score, grid):
    policy, sumo = convoy.load("shipped://any_city"), import_libsumo()
    own = {key: policy.env[key] for key in ("movements", "detector_meters", "decision_seconds")}
    env = make_env(sumocfg=grid, eval_seconds=600, **own)
    (saved := convoy.load("shipped://any_city").saved).move_to(env.spec)
    metrics = score(env, saved.controller(1, greedy=True))
    sumo.start(["sumo", "-c", str(grid), "--seed=1", "--time-to-teleport=-1", "--xml-validation=never"])
    try:
        attach(policy, sumo)
        arrived = 0
        for _ in range(600):
            sumo.simulationStep()
            arrived += sumo.simulation.getArrivedNumber()
    finally:
        sumo.close()
    assert (arrived * 6, metrics["gated"] > 0.1) == (metrics["throughput"], True)


def test_detectors_that_are_stuck_on_hold_nobody_up(make_env, grid):
    env = make_env(sumocfg=grid, demand_scale=0.2, observation="detectors", detector_faults=0.5, episode_seconds=500)
    assert trained_on(env, "gated_max_pressure")["gated"] == 0
