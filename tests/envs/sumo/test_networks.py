"""Networks of the user's own, made here by netgenerate and netconvert, and the shipped maps."""

import gzip
import json
import socket
import sys
import time
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest

from convoy_envs.refusal import Refusal
from convoy_envs.sumo.scenario import gui
from convoy_envs.sumo.scenario.scenarios import RESCO_MAPS
from convoy_envs.sumo.scenario.sumocfg import read_sumocfg

# The lights of a plain crossroads go by arm: top, right, bottom, left.
TOP, SIDES, ALL_RED = "GGggrrrrGGggrrrr", "rrrrGGggrrrrGGgg", "r" * 16


def yellow(state):
    return state.replace("G", "y").replace("g", "y")


def stay(step):
    return [np.zeros(obs.shape[:2], int) for obs in step.sight.obs]


def trips(folder):
    return ElementTree.parse(folder / "tripinfo-1.xml").findall("tripinfo")


@pytest.fixture
def high_street(town):
    """West to east: a T-junction, a crossroads just after a short lane, and a signal on a straight road."""
    places = {"w": (0, 0), "tee": (200, 0), "bend": (370, 0), "cross": (400, 0), "lone": (600, 0), "e": (800, 0)}
    places |= {"s1": (200, -200), "s2": (400, -200), "n2": (400, 200)}
    kinds = dict.fromkeys(("tee", "cross", "lone"), "traffic_light")
    nodes = (f'<node id="{n}" x="{x}" y="{y}" type="{kinds.get(n, "priority")}"/>' for n, (x, y) in places.items())
    roads = [("w", "tee"), ("tee", "bend"), ("bend", "cross"), ("cross", "lone"), ("lone", "e")]
    roads += [("s1", "tee"), ("s2", "cross"), ("n2", "cross")]
    edges = (
        f'<edge id="{a}-{b}" from="{a}" to="{b}" numLanes="{2 if "2" in a else 1}" speed="14"/>'
        for road in roads
        for a, b in (road, road[::-1])
    )
    town.write("street.nod.xml", f"<nodes>{''.join(nodes)}</nodes>")
    town.write("street.edg.xml", f"<edges>{''.join(edges)}</edges>")
    always_green = '<tlLogic id="lone" type="static" programID="0"><phase duration="60" state="GG"/></tlLogic>'
    town.write("street.tll.xml", f"<tlLogics>{always_green}</tlLogics>")
    options = "-n street.nod.xml -e street.edg.xml -i street.tll.xml --no-turnarounds --tls.layout incoming"
    flow = '<flow id="east" from="w-tee" to="lone-e" begin="0" end="3600" period="4"/>'
    return {"net": town.tool("netconvert", options, "street.net.xml"), "routes": town.routes(flow)}


@pytest.mark.parametrize("name", RESCO_MAPS)
def test_every_resco_map_starts(make_env, name):
    env = make_env(map=name)
    step = env.reset([0])
    sumo = sys.modules["libsumo"]
    begin = sumo.simulation.getTime()
    step = env.step(stay(step))
    assert sumo.simulation.getTime() == begin + 10
    assert sumo.simulation.getOption("time-to-teleport") == "-1"
    assert env.notes == []
    assert list(env.spec.agents) == list(sumo.trafficlight.getIDList())
    for kind, obs in zip(env.spec.kinds, step.sight.obs, strict=True):
        assert all(row in kind.observation_space for row in obs[0])


def test_a_sumocfg_is_honoured_as_sumo_reads_it(make_env, town, score, signal_log, tmp_path, monkeypatch, capfd):
    town.crossroads(name="nets/the net.net.xml.gz")
    town.routes(town.flow("left", "right", 10, begin=25100, end=30000), name="config/first one.rou.xml")
    second = town.routes(town.flow("top", "bottom", 20, begin=25200, end=30000), name="second.rou.xml")
    second.with_suffix(".xml.gz").write_bytes(gzip.compress(second.read_bytes()))
    plan = [(SIDES, 11), (yellow(SIDES), 4), (ALL_RED, 2), (TOP, 17), (yellow(TOP), 4), (ALL_RED, 2)]
    town.program(*plan, extra='<timedEvent type="SaveTLSSwitchStates" source="A0" dest="own log.xml"/>')
    town.write(
        "config/town.sumocfg",
        """<configuration>
            <input>
                <n value="../nets/the net.net.xml.gz"/>
                <route-files value="first one.rou.xml, ../second.rou.xml.gz"/>
                <additional value="../plan.add.xml"/>
            </input>
            <time><begin value="7:00:00"/><end value="25320"/><step-length value="0.5"/></time>
            <output><summary-output value="summary.xml"/><output-prefix value="x"/></output>
            <verbose value="true"/><random value="true"/>
            <gui_only><osg-view value="true"/></gui_only>
        </configuration>""",
    )
    monkeypatch.chdir(tmp_path)
    env = make_env(sumocfg="my town/config/town.sumocfg")
    assert env.network.junctions[0].greens == [SIDES, TOP]
    assert env.notes == ["These options of the sumocfg are not used: output-prefix, summary-output, verbose, random."]
    score(env, "fixed", folder=tmp_path)
    cycle = [state for state, seconds in plan for _ in range(seconds)]
    assert signal_log(tmp_path / "outputs-1-own log.xml", 25320)["A0"] == 3 * cycle
    assert not (town.folder / "own log.xml").exists()
    flows = [trip.get("id").split(".")[0] for trip in trips(tmp_path)]
    assert (flows.count("left-right"), flows.count("top-bottom")) == (12, 6)  # in 120 s
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("encoding", ["GBK", "Shift_JIS", "UTF-16"])
def test_a_sumocfg_can_have_any_encoding_that_sumo_reads(tmp_path, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?><!-- 北京 --><configuration><n value="a.xml"/></configuration>'
    (file := tmp_path / "town.sumocfg").write_text(text, encoding=encoding)
    assert read_sumocfg(file).files == {"net-file": [tmp_path / "a.xml"]}


def test_a_training_episode_ends_with_the_scenario(make_env, town):
    keys = town.simple()
    env = make_env(sumocfg=town.config(net_file=keys["net"].name, route_files=keys["routes"].name, begin=10, end=20))
    step = env.reset([0])
    assert [bool(env.step(stay(step)).episode_end[0]) for _ in range(4)] == [False, True, False, True]


@pytest.mark.parametrize(("setting", "teleports"), [(20, True), (-1, False)])
def test_a_sumocfgs_teleport_setting_holds(make_env, town, score, setting, teleports):
    keys = town.simple()
    config = town.config(net_file=keys["net"], route_files=keys["routes"], end=120, time_to_teleport=setting)
    assert (score(make_env(sumocfg=config), stay)["teleports"] > 0) == teleports


def test_demand_can_be_replaced_and_scaled(make_env, town, score, tmp_path):
    routes = town.routes('<flow id="f" from="16to0" to="12to24" begin="0" end="60" period="6"/>', name="a,b.rou.xml")
    score(make_env(routes=[routes], demand_scale=2, eval_seconds=60), "fixed", folder=tmp_path)
    assert len(trips(tmp_path)) == 20


def test_a_signal_with_nothing_to_choose_keeps_its_program_and_the_run_says_so(make_env, high_street):
    env = make_env(**high_street)
    assert env.spec.agents == ["cross", "tee"]
    assert "Signal 'lone' has nothing to choose and keeps its own program" in env.notes[0]
    env.step(stay(env.reset([0])))
    assert list(map(sys.modules["libsumo"].trafficlight.getProgram, ("lone", "tee"))) == ["0", "online"]


def test_env_signals_picks_the_controlled_ones(make_env, high_street):
    with pytest.raises(Refusal, match=r"no signal 'tea'\. Did you mean 'tee'"):
        make_env(**high_street, signals=["tea"])
    with pytest.raises(Refusal, match=r"(?s)No signal is left to control.*'lone' has nothing to choose"):
        make_env(**high_street, signals=["lone"])
    env = make_env(**high_street, signals=["tee"])
    assert env.spec.agents == ["tee"]
    env.step(stay(env.reset([0])))
    assert list(map(sys.modules["libsumo"].trafficlight.getProgram, ("cross", "tee"))) == ["0", "online"]


@pytest.mark.parametrize("keep_order", [False, True])
def test_the_description_matches_what_is_observed_at_unequal_junctions(make_env, high_street, careless, keep_order):
    env = make_env(**high_street, keep_order=keep_order)
    assert [space.n for space in env.spec.action_spaces] == ([2, 2] if keep_order else [4, 3])
    controller, step = careless(env), env.reset([0])
    for _ in range(30):
        step = env.step(controller(step))
    description, lane = json.loads(json.dumps(env.describe())), sys.modules["libsumo"].lane
    layouts = []
    for kind, obs in zip(env.spec.kinds, step.sight.obs, strict=True):
        signal = description["signals"][env.spec.agents[kind.slots[0]]]
        assert len(signal["actions"]) == kind.action_space.n
        entries = list(zip(signal["observation"], obs[0, 0], strict=True))
        assert {entry["quantity"] for entry, _ in entries} <= set(description["quantities"])
        (current,) = (entry["phase"] for entry, value in entries if entry["quantity"] == "is_current" and value)
        counted = [(entry, value) for entry, value in entries if entry["quantity"] == "vehicles"]
        for entry, value in counted:
            if "lane" in entry:
                lanes = {entry["lane"]}
            else:
                phase = (current + entry["phases_ahead"]) % len(signal["phases"]) if keep_order else entry["phase"]
                lanes = {move["from"] for move in signal["phases"][phase]["moves"]}
            shares = [pair for name in lanes for pair in [(name, 1), *signal["upstream_shares"][name].items()]]
            assert 10 * value == pytest.approx(sum(lane.getLastStepVehicleNumber(n) * share for n, share in shares))
        assert any(value for _, value in counted)
        layouts.append([entry["quantity"] for entry, _ in entries])
    # Once a shared policy has padded the shorter observation, an entry means the same in both.
    assert len(layouts[0]) > len(layouts[1])
    assert all(small in (large, "padding") for large, small in zip(*layouts, strict=False))


def test_a_queue_that_outgrows_a_short_lane_still_counts(make_env, high_street, score):
    queues = [
        score(make_env(**high_street, signals=["cross"], eval_seconds=300, approach_meters=meters), stay)["queue/cross"]
        for meters in (0, 100)
    ]
    assert queues[0] <= 3  # all that the 20 m of the lane hold
    assert queues[1] > 8


@pytest.mark.parametrize("scramble", [False, True])
def test_pedestrians_are_seen_paid_for_and_served(make_env, town, score, scramble):
    people = (
        '<personFlow id="p" begin="0" end="60" period="10" departPos="130">'
        '<walk from="left0A0" to="A0right0" arrivalPos="10"/></personFlow>'
    )
    net = town.crossroads("--sidewalks.guess --crossings.guess")
    routes = town.routes(people, town.flow("top", "bottom", 100))
    roads = [(state + "rrrr", 4) for green in (TOP, SIDES) for state in (green, yellow(green))]
    plan = town.program(*roads, (ALL_RED + "GGGG", 10), (ALL_RED + "rrrr", 8)) if scramble else ""
    keys = {
        "sumocfg": town.config(net_file=net, route_files=routes, additional_files=plan, end=200),
        "max_wait_seconds": None,
    }
    env = make_env(**keys)
    step = env.reset([0])
    for _ in range(18):  # the first green never opens their crossing, and the one car is long gone
        step = env.step(stay(step))
    assert step.reward[0, 0] == -6
    entries = zip(env.describe()["signals"]["A0"]["observation"], step.sight.obs[0][0, 0], strict=True)
    waiting = [value for entry, value in entries if entry["quantity"] == "pedestrians"]
    assert (waiting[0], max(waiting)) == (0, pytest.approx(0.6))
    assert score(env, stay)["pedestrian_wait"] > 100
    for baseline in ("max_pressure", "greedy"):
        assert score(make_env(**keys), baseline)["pedestrian_wait"] < 30


def test_a_network_without_signals_is_refused(make_env, town):
    with pytest.raises(Refusal, match="no traffic signals"):
        make_env(net=town.crossroads(signals=""), routes=town.routes(town.flow("left", "right", 5)))


def test_a_window_without_traffic_is_refused_with_the_fix(make_env, town):
    keys = {"net": town.crossroads(), "routes": town.routes(town.flow("left", "right", 5, begin=7200, end=9000))}
    with pytest.raises(Refusal, match=r"no vehicle is due between seconds 0 and 3600. Set env\.begin_seconds"):
        make_env(**keys)
    with pytest.raises(Refusal, match=r"first vehicle is due at 7200. Raise env\.episode_seconds"):
        make_env(**keys, begin_seconds=5000)
    make_env(**keys, begin_seconds=7200)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"route_files": "lost.rou.xml"}, r"lost\.rou\.xml' is not accessible"),
        ({"route_files": "wrong.rou.xml"}, "'nowhere0A0'.* is not known"),
        ({"net_file": "cut.net.xml"}, r"(?s)input ended before.*cut\.net\.xml"),
        ({"no_such_option": 1}, "No option with the name 'no-such-option'"),
        ({"step_length": 2}, "step-length of 2.0 s"),
        ({"mesosim": "true"}, "mesosim"),
        ({"tls.all_off": "true"}, r"tls\.all-off, which switches every signal off"),
        ({"begin": "<"}, r"(?s)could not read env\.sumocfg=.*town\.sumocfg.*line/column"),
        ({"additional_files": "plan.add.xml"}, "WAUT 'day' switches the program of signal 'A0'"),
    ],
)
def test_a_faulty_sumocfg_is_refused_with_the_cause(make_env, town, options, message):
    keys = town.simple()
    town.routes(town.flow("nowhere", "right", 5), name="wrong.rou.xml")
    town.write("cut.net.xml", keys["net"].read_text().partition("<tlLogic")[0])
    timetable = (
        '<WAUT id="day" refTime="0" startProg="0"><wautSwitch time="900" to="plan"/></WAUT>'
        '<wautJunction wautID="day" junctionID="A0"/>'
    )
    town.program((TOP, 30), (SIDES, 30), extra=timetable)
    with pytest.raises(Refusal, match=message):
        make_env(sumocfg=town.config(**{"net_file": keys["net"], "route_files": keys["routes"], **options}))
    make_env(**keys)  # the process is free again


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sumocfg": "lost.sumocfg"}, r"env\.sumocfg: there is no file .*lost\.sumocfg"),
        ({"net": __file__}, r"Set env\.routes"),
        ({"net": __file__, "sumocfg": __file__}, "both name a network"),
        ({"warmup_seconds": 3600}, "nothing to measure"),
    ],
)
def test_keys_that_cannot_work_are_refused(make_env, keys, message):
    with pytest.raises(Refusal, match=message):
        make_env(**keys)


def test_an_error_in_the_middle_of_an_episode_is_passed_on(make_env, town, score):
    late = '<vehicle id="late" depart="30"><route edges="A0left0 top0A0"/></vehicle>'
    env = make_env(net=town.crossroads(), routes=town.routes(town.flow("left", "right", 5), late))
    with pytest.raises(Refusal, match=r"(?s)between seconds 30 and 35.*'late' has no valid route"):
        score(env, stay)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux names its display")
def test_the_gui_is_refused_without_a_display(make_env, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(Refusal, match="needs a display"):
        make_env(gui=True)


def test_the_guis_connection_plays_the_same_episode(make_env, town, score, careless, monkeypatch):
    keys = town.simple() | {"eval_seconds": 60}
    env = make_env(**keys)
    expected = score(env, careless(env))
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setattr(gui, "PROGRAM", "sumo")  # takes the same options and commands, and needs no screen
    env = make_env(**keys, gui=True)
    controller = careless(env)

    tries, connect = [], socket.socket.connect
    monkeypatch.setattr(socket.socket, "connect", lambda *given: tries.append(time.monotonic()) or connect(*given))

    def outside_libsumo(step):
        assert not sys.modules["libsumo"].isLoaded()
        (program,) = (child for child in psutil.Process().children() if child.name() == "sumo")
        assert [(it.status, it.laddr.ip) for it in program.net_connections()] == [("ESTABLISHED", "127.0.0.1")]
        return controller(step)

    assert score(env, outside_libsumo) == expected
    assert np.median(np.diff(tries)) < 0.02  # SUMO's port is open to everyone from one try to the next
