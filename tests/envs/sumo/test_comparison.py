"""The baselines are the user's own, every vehicle counts, and nothing of the user's is touched."""

import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

from convoy_envs.refusal import Refusal
from convoy_envs.sumo.scenario.library import executable, tool
from toy_envs.signal_plans import HEAD_START, MIN_DUR

GAMES = ["A10KW", "corridor", "cross", "fkk_in", "fokr_bs_demo", "grid6", "ramp"]


def stay(step):
    return [np.zeros(obs.shape[:2], int) for obs in step.sight.obs]


def delay_in(file):
    trips = ElementTree.parse(file).iter("tripinfo")
    return np.mean([float(trip.get("timeLoss")) + float(trip.get("departDelay")) for trip in trips])


def plain_delay(config, folder, *options):
    outputs = [
        f"--tripinfo-output={folder}/plain.xml",
        "--tripinfo-output.write-unfinished",
        "--tripinfo-output.write-undeparted",
    ]
    command = [executable("sumo"), "-c", config, "--seed=1", "--xml-validation=never", *outputs, *options]
    subprocess.run(command, check=True, capture_output=True)
    return delay_in(folder / "plain.xml")


def test_fixed_is_the_plan_whatever_limits_it_breaks(make_env, town, score, signal_log, tmp_path):
    keys = town.signalled(*HEAD_START)
    metrics = score(make_env(**keys, max_green_seconds=25), "fixed", folder=tmp_path)
    cycle = [state for state, seconds in HEAD_START for _ in range(seconds)]
    assert signal_log(tmp_path / "signals-1.xml", 600)["A0"] == (cycle * 7)[:600]
    assert metrics["delay"] == pytest.approx(plain_delay(keys["sumocfg"], tmp_path))
    assert metrics["breaches"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", GAMES)
def test_on_sumos_own_scenarios_fixed_is_plain_sumo_and_random_actions_pass(name, make_env, score, careless, tmp_path):
    ignored = shutil.ignore_patterns("*.gif", "*.png", "*.jpg", "*.obj", "*.3ds", "sounds", "images")
    config = shutil.copytree(tool("game"), tmp_path / "game", ignore=ignored) / f"{name}.sumocfg"
    seconds = 120 if name in ("A10KW", "fokr_bs_demo") else 180
    env = make_env(sumocfg=config, eval_seconds=seconds)
    options = env._site.demands.draw(0)
    limits = (
        f"--end={options.window.begin + seconds}",
        f"--time-to-teleport={options.options.values['time-to-teleport']}",
    )
    assert score(env, "fixed")["delay"] == pytest.approx(plain_delay(config, tmp_path, *limits))
    env = make_env(sumocfg=config, eval_seconds=seconds)
    assert score(env, careless(env))["breaches"] == 0


def test_another_of_the_users_programs_is_a_baseline(make_env, town, score, tmp_path):
    keys = town.signalled(*HEAD_START)
    own = town.write("own.add.xml", town.program(*MIN_DUR, name="other.xml").read_text().replace('"plan"', '"ours"'))
    files = {"net_file": "cross.net.xml", "route_files": "demand.rou.xml", "end": 600}
    both, alone = (
        town.config(f"{len(it)}.sumocfg", **files, additional_files=it) for it in (f"{own},plan.add.xml", own.name)
    )
    assert score(make_env(sumocfg=both), "ours")["delay"] == pytest.approx(plain_delay(alone, tmp_path))
    assert score(make_env(sumocfg=both), "fixed")["delay"] == pytest.approx(plain_delay(keys["sumocfg"], tmp_path))
    with pytest.raises(Refusal, match="Did you mean 'ours'"):
        make_env(sumocfg=both).baseline("our")


def test_webster_gives_the_busy_road_more_and_coordinates_the_corridor(make_env, corridor, score, signal_log, tmp_path):
    metrics = score(make_env(sumocfg=corridor / "am.sumocfg", eval_seconds=500), "webster", folder=tmp_path)
    logs = signal_log(tmp_path / "signals-1.xml", 500)
    starts = {name: np.flatnonzero(np.diff([int(state[11] == "G") for state in log]) > 0) for name, log in logs.items()}
    assert len({cycle for own in starts.values() for cycle in np.diff(own)}) == 1
    assert len({own[0] for own in starts.values()}) > 1
    assert sum(state[11] == "G" for state in logs["A"]) > 2 * sum(state[13] == "G" for state in logs["A"])
    assert metrics["breaches"] == 0


def test_webster_plans_the_same_where_links_share_a_light(make_env, town, score):
    keys = town.simple("--no-turnarounds")
    grouped = town.tool("netconvert", f"-s {keys['net'].name} --tls.group-signals", "grouped.net.xml")
    delays = [score(make_env(**keys | net, eval_seconds=200), "webster")["delay"] for net in ({}, {"net": grouped})]
    assert 'linkIndex="11"' not in grouped.read_text()
    assert delays[1] == pytest.approx(delays[0])


def test_starving_a_side_street_does_not_pay(make_env, town, score):
    keys = town.signalled(demand=[town.flow("top", "bottom", 6), town.flow("left", "right", 100)], end=1200)
    starved = score(make_env(**keys, max_wait_seconds=None), stay)
    assert starved["teleports"] == 0
    assert starved["delay"] > 2 * score(make_env(**keys), "actuated")["delay"]


def test_a_teleport_that_the_sumocfg_allows_is_charged_for(make_env, town):
    env = make_env(**town.signalled(demand=[town.flow("left", "right", 999)], time_to_teleport=30))
    step = env.reset([0])
    rewards = [(step := env.step(stay(step))).reward[0, 0] for _ in range(14)]
    assert min(rewards) == pytest.approx(-30 / 5, abs=0.3)  # as long again as it had stood, in decisions
    assert any("teleport" in note for note in env.notes)


def test_dropped_demand_is_refused_and_other_warnings_are_passed_on(make_env, town):
    unsorted = [town.flow("top", "bottom", 10, begin=300), town.flow("left", "right", 10)]
    with pytest.raises(Refusal, match=r"drops part of the demand.*'left-right'.*sort_routes"):
        make_env(**town.signalled(demand=unsorted))
    without_yellow = [phase for phase in MIN_DUR if "y" not in phase[0]]
    assert any("SUMO warns: Missing yellow" in note for note in make_env(**town.signalled(*without_yellow)).notes)


@pytest.mark.parametrize("owner", ["type", "vehicle"])
def test_vehicles_without_a_trip_record_are_refused(make_env, town, score, owner):
    param, route = '<param key="has.tripinfo.device" value="false"/>', 'depart="0" from="top0A0" to="A0bottom0"'
    hidden = {
        "type": f'<vType id="t">{param}</vType><trip id="v" type="t" {route}/>',
        "vehicle": f'<trip id="v" {route}>{param}</trip>',
    }
    with pytest.raises(Refusal, match="missing from the metrics"):
        score(make_env(**town.signalled(demand=[hidden[owner], town.flow("left", "right", 9)], end=60)), "fixed")


def test_a_timetable_in_an_included_file_is_found(make_env, town):
    timetable = '<WAUT id="day" refTime="0" startProg="0"><wautSwitch time="90" to="plan"/></WAUT>'
    town.program(*MIN_DUR, name="parts/inner.xml", extra=f'{timetable}<wautJunction wautID="day" junctionID="A0"/>')
    outer = town.write("outer.add.xml", '<additional><include href="parts/inner.xml"/></additional>')
    with pytest.raises(Refusal, match="WAUT 'day'"):
        make_env(**town.signalled(additional_files=outer))


def test_a_bus_at_its_stop_loses_no_time(make_env, town):
    stop = '<stop lane="top0A0_1" endPos="60" duration="500"/>'
    bus = f'<vType id="bus" vClass="bus"/><trip id="b" type="bus" depart="0" from="top0A0" to="A0bottom0">{stop}</trip>'
    env = make_env(**town.signalled(demand=[bus]))
    step = env.reset([0])
    assert [(step := env.step(stay(step))).reward[0, 0] for _ in range(10)][-1] == 0
    assert env._episode.traffic.halted.sum() == 1


def test_checking_and_training_leave_the_users_outputs_alone(make_env, town):
    counts = town.write("out/counts.xml", "last year's")
    loop = town.write(
        "loop.add.xml", '<additional><inductionLoop id="l" lane="top0A0_1" pos="9" file="out/counts.xml"/></additional>'
    )
    env = make_env(**town.signalled(additional_files=loop), episode_seconds=5)
    assert env.step(stay(env.reset([0]))).episode_end[0]
    env.close()
    assert counts.read_text() == "last year's"


def test_a_sumocfg_from_windows(make_env, town):
    town.crossroads(name="nets/cross.net.xml")
    routes = town.routes(town.flow("left", "right", 9)).name
    env = make_env(sumocfg=town.config(net_file=r"nets\cross.net.xml", route_files=routes))
    assert env.spec.agents == ["A0"]
    env.close()
    with pytest.raises(Refusal, match="a path on Windows"):
        make_env(sumocfg=town.config(net_file=r"C:\town\cross.net.xml", route_files=routes))
