"""The lights' rules hold whatever a controller asks for. Each test reads SUMO's own log, second by second."""

import json
import shutil
from itertools import groupby
from xml.etree import ElementTree

import numpy as np
import pytest
import sumolib
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from convoy_envs.refusal import Refusal
from convoy_envs.sumo.control.audit import breaches
from convoy_envs.sumo.scenario.library import import_libsumo, tool
from toy_envs.signal_plans import (
    CLEARANCE,
    DONT_WALK,
    HEAD_START,
    MIN_DUR,
    RED,
    TURN,
    WALK,
    WALK_ALONE,
    YELLOW,
    both_roads,
)


def greens_of(states):
    """[seconds, lights]"""
    return np.array([[colour in "Gg" for colour in state] for state in states])


def lengths(green):
    """Of a light's greens, but for those that the episode cuts."""
    return [seconds for on, seconds in [(on, len(list(same))) for on, same in groupby(green)][1:-1] if on]


def gaps(green, first, second):
    """For each start of light `second`, the seconds since light `first` was last green."""
    starts = np.flatnonzero(green[1:, second] & ~green[:-1, second]) + 1
    return [start - 1 - np.flatnonzero(green[:start, first])[-1] for start in starts if green[:start, first].any()]


@pytest.fixture
def play(make_env, score, careless, signal_log, tmp_path):
    def states(controller, keys, seconds=300, **more):
        env = make_env(**keys, eval_seconds=seconds, **more)
        stubborn = lambda step: [np.zeros(obs.shape[:2], int) for obs in step.sight.obs]  # noqa: E731
        controller = {"careless": careless(env), "stubborn": stubborn}.get(controller, controller)
        metrics = score(env, controller, folder=tmp_path)
        return signal_log(tmp_path / "signals-1.xml", seconds), metrics

    return states


@pytest.mark.parametrize(("controller", "whole_stages"), [("careless", True), ("careless", False), ("actuated", False)])
def test_a_pedestrian_clearance_is_kept_though_a_turn_gains_priority_in_it(play, town, controller, whole_stages):
    logs, metrics = play(controller, town.signalled(*CLEARANCE), whole_stages=whole_stages)
    green = greens_of(logs["A0"])
    assert min(gaps(green, 13, 4) + gaps(green, 15, 10) + gaps(green, 12, 1)) >= 12 + 3 + 2
    assert metrics["breaches"] == 0


@pytest.mark.parametrize("controller", ["careless", "stubborn", "actuated", "webster"])
def test_min_dur_and_max_dur_hold_for_vehicles_and_walk_signals(play, town, controller):
    green = greens_of(play(controller, town.signalled(*MIN_DUR))[0]["A0"])
    shown = [seconds for light in green.T for seconds in lengths(light)]
    assert 20 <= min(shown) <= max(shown) <= 40
    assert controller != "stubborn" or (min(shown), max(shown)) == (20, 40)


@pytest.mark.parametrize("controller", ["stubborn", "actuated"])
def test_the_longest_green_includes_the_pedestrians_clearance(play, town, controller):
    keys = town.signalled(demand=[town.flow("left", "right", 2), town.flow("top", "bottom", 2)])
    green = greens_of(play(controller, keys, max_green_seconds=30)[0]["A0"])
    assert 25 < max(seconds for light in green.T for seconds in lengths(light)) <= 30


def test_a_head_start_is_no_action_and_is_always_given(play, town):
    green = greens_of(play("careless", town.signalled(*HEAD_START))[0]["A0"])
    walks, turns = (np.flatnonzero(green[1:, light] & ~green[:-1, light]) for light in (15, 0))
    assert len(turns) > 3
    assert (turns - walks[: len(turns)]).tolist() == [3] * len(turns)


def test_a_real_junctions_intergreens_hold_when_phases_are_skipped(play, tmp_path):
    game = shutil.copytree(tool("game/fkk_in"), tmp_path / "fkk_in")
    keys = {"net": game / "ingolstadt.net.xml.gz", "routes": game / "fkk_in.rou.xml"}
    planned, played = (play(controller, keys)[0] for controller in ("fixed", "careless"))
    net, compared = sumolib.net.readNet(str(keys["net"]), withInternal=True, withPedestrianConnections=True), 0
    for signal, states in played.items():
        ours, theirs = greens_of(states), greens_of(planned[signal])
        links = [it for edge in net.getEdges() for out in edge.getOutgoing().values() for it in out]
        links = [it for it in links if it.getTLSID() == signal and it.getJunctionIndex() >= 0]
        for one, other in (
            (one, other) for one in links for other in links if one.getJunction() is other.getJunction()
        ):
            pair = one.getTLLinkIndex(), other.getTLLinkIndex()
            conflict = one.getJunction().areFoes(one.getJunctionIndex(), other.getJunctionIndex())
            plan = min(gaps(theirs, *pair), default=99)
            if conflict and plan <= 12 and not theirs[:, pair].all(1).any():  # a longer gap has a stage in it
                assert min(gaps(ours, *pair), default=plan) >= plan, (signal, pair)
                compared += 1
    assert compared > 20


WALKERS = '<personFlow id="p" end="1" number="1" departPos="130"><walk from="left0A0" to="A0right0"/></personFlow>'


@pytest.mark.parametrize(
    ("who", "limit", "least", "most"), [("car", "auto", 90, 120), ("walker", 60, 35, 60), ("car", None, 280, 300)]
)
def test_nobody_waits_beyond_the_limit(play, town, tmp_path, who, limit, least, most):
    demand = [town.flow("top", "bottom", 30), town.flow("left", "right", 999) if who == "car" else WALKERS]
    logs, metrics = play("stubborn", town.signalled(demand=demand), max_wait_seconds=limit)
    trips = ElementTree.parse(tmp_path / "tripinfo-1.xml")
    waited = max(float(node.get("waitingTime")) for node in trips.iter("tripinfo" if who == "car" else "walk"))
    assert least < waited <= most
    assert metrics["max_wait"] == pytest.approx(waited, abs=2)
    assert metrics["max_red"] > 150  # a red at which nobody waits is not cut short
    assert len(set(logs["A0"][200:])) == 1


@pytest.mark.parametrize("road", ["wa", "pa"])
def test_a_queue_before_a_fork_calls_only_the_road_that_it_is_heading_for(make_env, town, road):
    """The west forks into two approaches, of which `wa` is too short for even the first car."""
    nodes = {"a": (0, 0), "e": (200, 0), "s": (0, -200), "n": (0, 200), "w": (-12, 0), "v": (-300, 0), "p": (-15, -20)}
    net = town.network(nodes, ["vw", "wa", "wp", "pa", "na", "ae", "as"], "a")
    plan = town.program(("GGrrrr", 30), ("yyrrrr", 3), ("rrGGGG", 30), ("rryyyy", 3))
    demand = town.routes(f'<flow id="f" from="vw" via="{road}" to="ae" period="3"/>')
    env = make_env(sumocfg=town.config(net_file=net, route_files=demand, additional_files=plan, end=300))
    env.reset([1])
    for _ in range(18):
        env.step([np.zeros((1, 1), int)])
    signals, links = env._episode.signals, env.network.junctions[0].links
    assert import_libsumo().lane.getLastStepHaltingNumber("vw_0") > 5
    assert {link.source for link in links if signals.waited(0, link.light) > 45} == {f"{road}_0"}


@st.composite
def programs(draw):
    """Stages for the two roads and their left turns, with clearances, head starts and bounds that differ."""
    phases = []
    for turn in range(2):
        seconds = lambda low, high: draw(st.integers(low, high))  # noqa: E731
        road = [(WALK_ALONE, seconds(0, 4)), (WALK, least := seconds(6, 25), *[least + 20][: seconds(0, 1)])]
        road.append((draw(st.sampled_from([TURN, DONT_WALK])), seconds(0, 14)))
        if draw(st.booleans()):
            road += [("yygrrryygrrrrrrr", seconds(3, 5)), ("rrGrrrrrGrrrrrrr", seconds(5, 9)), ("rryrrrrryrrrrrrr", 3)]
        else:
            road.append((YELLOW, seconds(3, 5)))
        road = [phase for phase in [*road, (RED, seconds(0, 4))] if phase[1]]
        phases += both_roads(*road)[turn * len(road) :][: len(road)]
    return phases


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(phases=programs(), decision=st.sampled_from([1, 2, 3, 5]), whole_stages=st.booleans())
def test_random_actions_keep_the_rules_of_random_programs(play, town, phases, decision, whole_stages):
    keys = town.signalled(*phases)
    logs, metrics = play("careless", keys, decision_seconds=decision, whole_stages=whole_stages)
    assert (metrics["breaches"], metrics["max_wait"] <= 120) == (0, True)
    # Without the audit: each road's own clearance, of its crossings and of its through traffic.
    ours, plan = greens_of(logs["A0"]), greens_of([state for state, least, *_ in phases * 3 for _ in range(least)])
    for pair, left in (((13, 4), "rrGrrrrrGrrrrrrr"), ((1, 4), "rrGrrrrrGrrrrrrr"), ((12, 1), "rrrrrGrrrrrGrrrr")):
        if not any(state == left for state, *_ in phases):
            assert min(gaps(ours, *pair), default=99) >= min(gaps(plan, *pair))
    assert not (ours[:, [0, 1, 2, 13, 15]].any(1) & ours[:, [3, 4, 5, 12, 14]].any(1)).any()


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ([(0, WALK), (20, TURN), (32, YELLOW), (35, RED), (37, CLEARANCE[4][0])], set()),
        ([(0, WALK), (20, YELLOW), (23, RED), (25, CLEARANCE[4][0])], {("intergreen", 5, 17)}),
        ([(0, TURN), (20, YELLOW), (22, RED)], {("yellow", 2, 3)}),
        ([(0, TURN), (20, RED)], {("yellow", 0, 3)}),
        ([(0, RED), (20, WALK), (26, TURN)], {("least green", 6, 7)}),
        ([(0, RED), (10, TURN), (80, YELLOW)], {("longest green", 70, 60)}),
        ([(0, "rGrrrrrrrrrrrrrr"), (20, "rGrrGrrrrrrrrrrr")], {("conflict", 0, 0)}),
    ],
)
def test_the_audit_finds_each_kind_of_breach(make_env, town, log, expected):
    (plan,) = make_env(**town.signalled(*CLEARANCE), max_green_seconds=60)._site.control.plans
    found = breaches(plan.lights, log, end=log[-1][0] + 1)
    assert {(it.rule, it.seconds, it.limit) for it in found} == expected


def test_the_printed_rules_are_a_file_that_overrides_them(make_env, play, town):
    keys = town.signalled(*CLEARANCE)
    env = make_env(**keys)
    printed = "\n".join(env.details)
    env.close()
    crossing = next(entry for entry in yaml.safe_load(printed)["A0"] if 13 in entry["lights"])
    assert (crossing["least_green"], crossing["intergreen"][4]) == (7, 17)
    assert play("careless", keys, rules_file=town.write("same.yaml", printed)) == play("careless", keys)

    text = "A0:\n- {lights: [13], least_green: 21, intergreen: {4: 25}}\n- {lights: [1], yellow: 5, longest_green: 50}"
    logs, metrics = play("careless", keys, rules_file=town.write("rules.yaml", text))
    green = greens_of(logs["A0"])
    assert min(gaps(green, 13, 4)) == 25
    assert min(lengths(green[:, 13])) >= 21
    assert max(lengths(green[:, 1])) <= 50
    assert set(lengths([state[1] == "y" for state in logs["A0"]])) == {5}
    assert metrics["breaches"] == 0
    assert play("fixed", keys, rules_file=town.folder / "rules.yaml")[1]["breaches"] > 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A1: []", "'A1' is no controlled signal.*A0"),
        ("A0: []\nA0: []", "named twice"),
        ("A0: [{lights: [16]}]", "no light 16"),
        ("A0: [{lights: [1], yelow: 4}]", "A0.0.yelow"),
        ("A0: [{lights: [1], yellow: -1}]", "A0.0.yellow"),
        ("A0: [{lights: [1], intergreen: {7: 3}}]", "1 and 7 are green together"),
        ("A0: [{lights: [1], longest_green: 10}]", "Raise its longest_green"),
        ("A0: [{lights: [1], yellow: }]", "it is empty"),
        ("A0: [{lights: [1], yellow: 4, yellow: 3}]", "yellow is named twice"),
        ("A0: [", "Cannot read"),
        ("", "holds no rules"),
        ("# A0: []", "holds no rules"),
    ],
)
def test_a_faulty_rules_file_is_refused(make_env, town, text, message):
    with pytest.raises(Refusal, match=message):
        make_env(**town.signalled(*CLEARANCE), rules_file=town.write("rules.yaml", text))


def test_a_nema_controller_is_an_agent_that_keeps_its_phases_times(make_env, play, town, tmp_path):
    net = town.crossroads("-L 2 --no-turnarounds --tls.default-type NEMA --tls.left-green.time 10")
    phases = list(ElementTree.parse(net).iter("phase"))
    keys = {"net": net, "routes": town.routes(town.flow("left", "right", 5), town.flow("top", "right", 15))}
    logs, metrics = play("careless", keys, 600)
    green = greens_of(logs["A0"])
    assert metrics["breaches"] == 0
    for phase in phases:
        for light in (light for light, colour in enumerate(phase.get("state")) if colour == "G"):
            assert min(lengths(green[:, light])) >= float(phase.get("minDur"))
            assert min(lengths([state[light] == "y" for state in logs["A0"]])) >= float(phase.get("yellow"))
    through = [phase.get("state").index("G") for phase in phases if phase.get("name") in ("2", "4")]
    assert min(gaps(green, *through)) >= float(phases[0].get("yellow")) + float(phases[0].get("red"))
    assert json.loads((tmp_path / "traffic-1.json").read_text())["signals"].keys() == {"A0"}
    with pytest.raises(Refusal, match="of type NEMA"):
        make_env(**keys, whole_stages=False)


def test_a_ramp_meter_chooses_between_green_and_red_and_pays_for_the_motorway(make_env, score, careless, tmp_path):
    game = shutil.copytree(tool("game/ramp"), tmp_path / "ramp")
    env = make_env(net=game / "ramp.net.xml", routes=game / "ramp.rou.xml", eval_seconds=200)
    assert [junction.greens for junction in env.network.junctions] == [["G", "r"]]
    step = env.reset([0])
    for _ in range(20):
        step = env.step([np.zeros((1, 1), int)])
    assert -step.reward[0, 0] > env._episode.traffic.loss.sum() + 1
    assert score(env, careless(env))["breaches"] == 0


def test_the_keys_of_a_format_1_run_give_its_actions_and_timing(make_env, town, score, signal_log, tmp_path):
    keys = {"observation": "approaches", "whole_stages": False, "max_wait_seconds": None, "gating": False}
    env, decisions = make_env(**town.signalled(end=60), **keys), iter(range(1, 99))
    score(env, lambda step: [np.array([[next(decisions) // 2 % 2]])], folder=tmp_path)
    shown = [len(list(same)) for _, same in groupby(signal_log(tmp_path / "signals-1.xml", 60)["A0"])]
    assert shown[:3] == [5, 5, 3]  # the least green, the pedestrians' clearance, the yellow
