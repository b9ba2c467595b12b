"""The rules on programs and files as cities have them."""

import json
import shutil
from itertools import groupby, pairwise

import numpy as np
import pytest
import yaml

import convoy
from convoy_envs.refusal import Refusal
from convoy_envs.sumo import attach
from convoy_envs.sumo.control.audit import breaches
from convoy_envs.sumo.control.intergreens import from_geometry
from convoy_envs.sumo.scenario.library import import_libsumo, tool
from convoy_envs.sumo.scenario.ways import Way
from toy_envs.signal_plans import DONT_WALK, MIN_DUR, RED, WALK, YELLOW, both_roads

LOOP = '<inductionLoop id="l" lane="top0A0_0" pos="-2" file="NUL"/>'
PLAIN = "--no-turnarounds"
NORTH, EAST = "GGgrrrGGgrrr", "rrrGGgrrrGGg"


def stay(step):
    return [np.zeros(obs.shape[:2], int) for obs in step.sight.obs]


def yellow(state):
    return state.replace("G", "y").replace("g", "y")


def colours(states, light):
    return [(colour, len(list(same))) for colour, same in groupby(state[light] for state in states)]


@pytest.mark.parametrize(
    ("mode", "shape", "seconds"),
    [
        ("car", ((0, 0), (40, 0)), 6),  # 3 + (31.5 + 6) / 10 - 8.5 / 11.1
        ("car", ((0, 20), (0, 0), (40, 0)), 10),  # it turns: 2 + (51.5 + 6) / 7 - 8.5 / 11.1
        ("bicycle", ((0, 0), (40, 0)), 9),  # 1 + 31.5 / 4 - 8.5 / 11.1
        ("tram", ((0, 0), (40, 0)), 8),  # 5 + (31.5 + 15) / 13.9 - 8.5 / 11.1
        ("pedestrian", ((20, 0), (44, 0)), 20),  # 24 / 1.2 - 8.5 / 11.1
    ],
)
def test_an_intergreen_follows_rilsa(mode, shape, seconds):
    entering = Way(1, "car", ((30, -10), (30, 20)), 13.9)
    assert from_geometry([Way(0, mode, shape, 13.9), entering], ~np.eye(2, dtype=bool))[0, 1] == seconds


def test_short_stages_between_two_lights_do_not_become_their_intergreen(make_env, tmp_path):
    game = shutil.copytree(tool("game/fokr_bs_demo"), tmp_path / "fokr_bs_demo")
    env = make_env(sumocfg=shutil.copy(tool("game/fokr_bs_demo.sumocfg"), game.parent))
    rules = yaml.safe_load("\n".join(env.details))["38"]
    (entry,) = (it for it in rules if 5 in it["lights"])
    assert 4 <= entry["intergreen"][17] <= 10  # the program leaves 36 s
    assert "geometry: intergreen to" in next(line for line in env.details if "lights: [5]" in line)


def test_a_clearance_that_is_too_short_for_its_crossing_is_pointed_out(make_env, town):
    ample = both_roads((WALK, 30), (DONT_WALK, 8), (YELLOW, 3), (RED, 1))
    hurried = both_roads((WALK, 30), (YELLOW, 3), (RED, 1))
    env = make_env(**town.signalled(*hurried))
    assert "4 s from light 12 to light" in "\n".join(env.details)  # 6.4 m take 5.3 s
    assert any("shorter than the geometry needs" in note for note in env.notes)
    env.close()
    assert not any("from light 12" in line for line in make_env(**town.signalled(*ample)).details)


def test_a_fixed_time_programs_min_dur_holds(make_env, town, score, careless, signal_log, tmp_path):
    keys = town.signalled(*MIN_DUR)
    plan = town.folder / "plan.add.xml"
    plan.write_text(plan.read_text().replace("actuated", "static").replace('duration="20"', 'duration="33"'))
    env = make_env(**keys)
    score(env, careless(env), folder=tmp_path)
    greens = [
        seconds
        for colour, seconds in colours(signal_log(tmp_path / "signals-1.xml", 600)["A0"], 1)[:-1]
        if colour == "G"
    ]
    assert min(greens) == 20


def with_an_inner_light(town):
    """The lights are wa, nb and ab."""
    nodes = [("w", -150, 0), ("e", 190, 0), ("n", 40, 150), ("s", 40, -150)]
    lines = "".join(f'<node id="{name}" x="{x}" y="{y}"/>' for name, x, y in nodes)
    lines += "".join(
        f'<node id="{name}" x="{x}" y="0" type="traffic_light" tl="A0"/>' for name, x in (("a", 0), ("b", 40))
    )
    town.write("n.nod.xml", f"<nodes>{lines}</nodes>")
    edges = "".join(f'<edge id="{it}" from="{it[0]}" to="{it[1]}"/>' for it in ("wa", "ab", "be", "nb", "bs"))
    town.write("n.edg.xml", f"<edges>{edges}</edges>")
    town.write("n.con.xml", '<connections><connection from="ab" to="be"/><connection from="nb" to="bs"/></connections>')
    return town.tool("netconvert", "-n n.nod.xml -e n.edg.xml -x n.con.xml", "n.net.xml")


def test_an_inner_light_with_a_long_intergreen_does_not_end_before_its_feeder(make_env, town):
    plan = town.program(("GrG", 30), ("yry", 3), ("rrr", 2), ("rGr", 20), ("ryr", 3), ("rrr", 2))
    routes = town.routes('<flow id="f" from="wa" to="be" period="5"/>')
    config = town.config(net_file=with_an_inner_light(town), route_files=routes, additional_files=plan, end=600)
    env = make_env(sumocfg=config, rules_file=town.write("rules.yaml", "A0: [{lights: [2], intergreen: {1: 9}}]"))
    assert env._site.control.plans[0].changes[0][1] == [("yry", 3), ("rrr", 6)]


def test_an_inner_light_outlasts_the_one_that_feeds_it(make_env, town, score, careless, signal_log, tmp_path):
    net = with_an_inner_light(town)
    plan = town.program(
        ("GrG", 30), ("yrG", 3), ("rrG", 7), ("rry", 3), ("rrr", 2), ("rGr", 20), ("ryr", 3), ("rrr", 2)
    )
    routes = town.routes('<flow id="f" from="wa" to="be" period="5"/>')
    env = make_env(sumocfg=town.config(net_file=net, route_files=routes, additional_files=plan, end=600))
    rules = env._site.control.plans[0].lights
    assert score(env, careless(env), folder=tmp_path)["breaches"] == 0
    green = np.array([[it == "G" for it in state] for state in signal_log(tmp_path / "signals-1.xml", 600)["A0"]])
    ends = np.flatnonzero(green[:-1, 2] & ~green[1:, 2]) + 1
    assert len(ends) > 5
    assert not any(green[end - 10 : end, 0].any() for end in ends)
    assert [it.rule for it in breaches(rules, [(0, "GrG"), (20, "yry"), (23, "rrr")], 30)] == ["lag"]


def test_a_dark_light_ends_its_right_of_way_with_a_clearance(make_env, town, score, careless, signal_log, tmp_path):
    dark, turns = NORTH.replace("G", "O").replace("g", "o"), "rrrrrGrrrrrG"
    dark = dark[:2] + "g" + dark[3:]
    phases = [
        (it, seconds)
        for green in (dark, EAST, turns)
        for it, seconds in ((green, 20), (yellow(green).replace("O", "y").replace("o", "y"), 3), ("r" * 12, 2))
    ]
    env = make_env(**town.signalled(*phases, options=PLAIN))
    rules = env._site.control.plans[0].lights
    assert score(env, careless(env), folder=tmp_path)["breaches"] == 0
    shown = colours(signal_log(tmp_path / "signals-1.xml", 600)["A0"], 1)
    assert {after for (colour, _), after in pairwise(shown[:-1]) if colour == "O"} == {("y", 3)}
    assert {"yellow", "intergreen"} <= {it.rule for it in breaches(rules, [(0, dark), (20, turns)], 30)}


@pytest.mark.parametrize(
    ("detector", "watched"),
    [
        ('lane="left0A0_0" pos="-30" endPos="-1"', True),
        ('lane="left0A0_0" pos="20" length="30"', False),
        ('lane="left0A0_0" pos="-30" endPos="-1" vTypes="bus"', False),
        ('lanes="left0A0_0 A0right0_0" pos="20" endPos="30"', False),
    ],
)
def test_only_a_detector_for_all_at_the_stop_line_watches_it(make_env, town, detector, watched):
    file = town.write("d.add.xml", f'<additional><laneAreaDetector id="d" {detector} file="NUL"/>{LOOP}</additional>')
    env = make_env(**town.signalled(options=PLAIN, additional_files=file), observation="detectors")
    assert env._site.control.detectors._watched.sum() == watched


def test_an_actuated_programs_own_loops_are_not_the_users(make_env, town):
    env = make_env(**town.signalled(*MIN_DUR), observation="detectors")
    assert any("each lane gets one" in note for note in env.notes)


@pytest.mark.parametrize(("second", "shown"), [(70, [("G", 5), ("y", 3)]), (88, [("y", 3)])])
def test_a_saved_state_is_left_through_a_yellow(make_env, town, score, signal_log, tmp_path, second, shown):
    keys = town.simple(PLAIN)
    saving = (
        f"-n {keys['net'].name} -r {keys['routes'].name} --end 89 --save-state.times {second} --save-state.files s.xml"
    )
    town.run("sumo", saving)
    config = town.config(net_file=keys["net"], route_files=keys["routes"], load_state="s.xml", begin=second, end=150)
    assert score(make_env(sumocfg=config), stay, folder=tmp_path)["breaches"] == 0
    assert colours(signal_log(tmp_path / "signals-1.xml", 150)["A0"], 10)[: len(shown)] == shown


@pytest.mark.parametrize("case", ["timetable", "step"])
def test_attach_refuses_by_the_true_cause(town, case):
    timetable = '<WAUT id="day" refTime="0" startProg="0"><wautSwitch time="90" to="plan"/></WAUT>'
    plan = town.program(*MIN_DUR, extra=f'{timetable}<wautJunction wautID="day" junctionID="A0"/>')
    options, said = {"timetable": ({"additional_files": plan}, "WAUT 'day'"), "step": ({"step_length": 0.3}, "0.3 s")}[
        case
    ]
    sumo = import_libsumo()
    sumo.start(["sumo", "-c", str(town.signalled(**options)["sumocfg"]), "--xml-validation=never"])
    try:
        with pytest.raises(Refusal, match=said):
            attach(convoy.load("shipped://any_city"), sumo)
    finally:
        sumo.close()


def test_the_audit_checks_a_typed_limit_on_waiting_and_holds_no_plan_to_convoys_defaults(
    make_env, town, score, tmp_path
):
    phases = (NORTH, 150), (yellow(NORTH), 3), (EAST, 4), (yellow(EAST), 3)
    keys = town.signalled(*phases, options=PLAIN, demand=[town.flow("left", "right", 999)])
    assert score(make_env(**keys), "fixed")["breaches"] == 0
    score(make_env(**keys, max_wait_seconds=100), "fixed", folder=tmp_path)
    (breach,) = json.loads((tmp_path / "traffic-1.json").read_text())["signals"]["A0"]["first_breaches"]
    assert (breach["rule"], breach["lights"], breach["seconds"]) == ("longest wait", [10], pytest.approx(137, abs=3))


@pytest.mark.parametrize(("early", "is_right"), [("g", True), ("G", False)])
def test_a_light_may_begin_in_anothers_yellow_only_if_it_yields(make_env, town, score, early, is_right):
    phases = (NORTH, 20), (f"yyy{early}rryyyrrr", 3), (EAST, 20), (yellow(EAST), 3)
    assert (score(make_env(**town.signalled(*phases, options=PLAIN, end=60)), "fixed")["breaches"] == 0) is is_right


def test_a_map_that_is_no_network_is_refused(make_env, town):
    keys = town.simple() | {"net": town.write("town.osm", '<?xml version="1.0"?><osm><node id="1"/></osm>')}
    with pytest.raises(Refusal, match="convoy-signals import"):
        make_env(**keys)


WALKER = '<person id="p" depart="0" departPos="130"><walk from="left0A0" to="A0right0"/></person>'


def test_the_audit_counts_all_of_a_pedestrians_wait(make_env, town, score, tmp_path):
    phases = both_roads((WALK, 150), (DONT_WALK, 8), (YELLOW, 3))
    keys = town.signalled(*phases, demand=[WALKER, town.flow("top", "bottom", 30)], end=200)
    score(make_env(**keys, max_wait_seconds=100), "fixed", folder=tmp_path)
    (breach,) = json.loads((tmp_path / "traffic-1.json").read_text())["signals"]["A0"]["first_breaches"]
    assert (breach["rule"], breach["seconds"]) == ("longest wait", pytest.approx(150, abs=10))


def test_a_walk_goes_on_while_someone_who_has_waited_long_is_still_at_the_kerb(make_env, town):
    env = make_env(
        **town.signalled(), observation="detectors", detector_faults=1e-9
    )  # so every button counts as pressed
    step = env.reset([0])
    phases = []
    for _ in range(34):
        step = env.step(stay(step))
        phases.append(int(env._episode.signals.phase[0]))
    assert 5 * phases.count(1) >= 8 + 20  # the change, and more than its least green of 7 s
