"""`convoy-signals plan`, and a plan's file as a baseline."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from statistics import fmean
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from convoy.traffic.timing.cycle import Cycle
from convoy.traffic.timing.planning import make_plan
from convoy.traffic.timing.search import Budget
from convoy.traffic.timing.site import PlanSite, settings_of
from convoy.traffic.timing.space import PlanSpace
from convoy.traffic.timing.trials import CITY, simulate
from convoy.traffic.timing.waves import StopLine, wave_along
from convoy_envs.refusal import Refusal
from convoy_envs.sumo.control.audit import breaches
from convoy_envs.sumo.scenario.additional import logic_of
from convoy_envs.sumo.scenario.simulation import Simulation

COMMAND = Path(sys.executable).with_name("convoy-signals")
PLAIN = "--no-turnarounds"
ACROSS, ALONG = "GGgrrrGGgrrr", "rrrGGgrrrGGg"  # from the top and the bottom; from the left and the right


def two_stages(across, along):
    """Each is its seconds, or its least and longest."""
    yellow = str.maketrans("Gg", "yy")
    return (ACROSS, *across), (ACROSS.translate(yellow), 3), (ALONG, *along), (ALONG.translate(yellow), 3)


def phases_in(file):
    logics = ElementTree.parse(file).iter("tlLogic")
    return {
        it.get("id"): (int(it.get("offset")), [(p.get("state"), int(p.get("duration"))) for p in it]) for it in logics
    }


def site_of(sumocfg, *overrides):
    with closing(Simulation()) as simulation:
        return PlanSite(simulation, settings_of(sumocfg, overrides))


@pytest.mark.parametrize("limit", [None, 70])
def test_any_plan_of_the_search_keeps_the_order_the_rules_and_one_cycle(corridor, limit):
    site = site_of(corridor / "am.sumocfg", "env.eval_seconds=20", f"env.max_red_seconds={limit or 'null'}")
    space, city = PlanSpace(site.signals), phases_in(corridor / "am.add.xml")
    for step in np.random.default_rng(0).normal(0, 6, (10, space.size)):
        programs = space.programs(space.moved(space.of_the_city(), step))
        (seconds,) = {sum(phase.planned for phase in it.phases) for it in programs}
        assert seconds <= (limit + 5 if limit else 120)  # the shortest green is 5 s
        for plan, program in zip(site.signals, programs, strict=True):
            own = city[plan.junction.id][1]
            assert [phase.state for phase in program.phases] == [state for state, _ in own]
            assert all(program.phases[it].planned == own[it][1] for it in (1, 2, 3, 5, 6, 8, 9, 10))
            assert not list(breaches(plan.lights, Cycle(logic_of("", program)).log_until(400), 400))


def test_the_search_can_start_from_the_citys_very_plan(corridor):
    site = site_of(corridor / "pm.sumocfg", "env.eval_seconds=60")
    space = PlanSpace(site.signals)
    found = {
        plan.junction.id: (int(it.offset), [(phase.state, phase.planned) for phase in it.phases])
        for plan, it in zip(site.signals, space.programs(space.of_the_city()), strict=True)
    }
    assert found == phases_in(corridor / "pm.add.xml")
    assert [[(it.signal, round(it.meters, -1)) for it in route] for route in site.routes] == [
        list(zip(order, (0, 300, 600, 900), strict=True)) for order in ("DCBA", "ABCD")
    ]


def test_a_signal_with_short_greens_runs_twice_in_the_cycle(corridor, tmp_path):
    shutil.copytree(corridor, folder := tmp_path / "town")
    tree = ElementTree.parse(folder / "am.add.xml")
    for phase, longest in ((0, 9), (4, 6), (7, 8)):
        tree.getroot()[0][phase].attrib |= {"duration": str(longest), "minDur": "5", "maxDur": str(longest)}
    tree.write(folder / "am.add.xml")
    space = PlanSpace(site_of(folder / "am.sumocfg", "env.eval_seconds=20").signals)
    programs = space.programs(space.of_the_city()._replace(cycle=111.2))
    assert [sum(phase.planned for phase in it.phases) for it in programs] == [56, 112, 112, 112]


def test_a_green_across_the_cycles_end_keeps_its_place(town):
    first, *rest = two_stages([20], [20])
    site = site_of(town.signalled(first, *rest, (ACROSS, 12), options=PLAIN, end=20)["sumocfg"])
    space = PlanSpace(site.signals)
    (program,) = space.programs(space.of_the_city())
    assert (program.offset, program.phases[0].planned) == ("46", 32)


@pytest.mark.parametrize(("stated", "least"), [('minDur="26" maxDur="26"', 26), ("", 5)])
def test_a_fixed_stage_that_names_its_mindur_is_never_shortened(town, make_env, score, signal_log, stated, least):
    keys = town.signalled(*two_stages([26], [20]), options=PLAIN, end=200, demand=[town.flow("left", "right", 5)])
    file = town.folder / "plan.add.xml"
    file.write_text(file.read_text().replace('duration="26"', f'duration="26" {stated}'))
    space = PlanSpace(site_of(keys["sumocfg"]).signals)
    (program,) = space.programs(space.of_the_city()._replace(cycle=100, greens=[np.array([1, 99])]))
    assert logic_of("A0", program)[0].attrib == {"duration": str(least), "state": ACROSS} | (
        {"minDur": "26"} if stated else {}
    )
    score(make_env(**keys, decision_seconds=1), lambda step: [np.array([[1]])], folder=town.folder / "eval")
    assert signal_log(town.folder / "eval/signals-1.xml", 200)["A0"].index("yyyrrryyyrrr") == least


def test_a_signals_id_may_be_a_number():
    assert settings_of(Path("town.sumocfg"), ["env.signals=[209,007]"]).signals == ["209", "007"]


def test_the_green_band():
    def cycle(offset):
        phases = '<phase duration="30" state="G"/><phase duration="30" state="r"/>'
        return Cycle(ElementTree.fromstring(f'<tlLogic offset="{offset}">{phases}</tlLogic>'))

    wave = wave_along([StopLine("A", 0, 0, 0), StopLine("B", 0, 200, 20)], {"A": cycle(5), "B": cycle(35)})
    assert (wave.bandwidth, wave.bands[:2], wave.starts[:2]) == (20, [[15, 35], [75, 95]], [5, 65])


def test_a_trial_has_an_evaluations_delays_and_a_bus_its_usual_passengers(town, make_env, score):
    bus = '<vType id="bus" vClass="bus"/><trip id="bus" type="bus" depart="0" from="left0A0" to="A0right0"/>'
    keys = town.signalled(
        *two_stages([40], [10]), options=PLAIN, demand=[bus, town.flow("top", "bottom", 20, end=200)], end=300
    )
    metrics = score(make_env(**keys), "fixed", seed=7)
    assert metrics["person_delay"] == pytest.approx((20 * metrics["delay/bus"] + 10 * metrics["delay/passenger"]) / 30)
    trial = simulate(site_of(keys["sumocfg"]).demands.draw(7), CITY, 7)
    assert (trial["delay"], trial["cost"]) == pytest.approx((metrics["delay"], metrics["person_delay"]))


def test_a_plans_file_is_a_baseline_that_is_held_to_the_rules(town, make_env, score, signal_log):
    keys = town.signalled(*two_stages([20], [20]), options=PLAIN, end=100)
    file = town.program(*two_stages([3], [30]), name="other plan.add.xml")  # with the same programID as the city's
    metrics = score(make_env(**keys), str(file), folder=town.folder / "eval")
    assert signal_log(town.folder / "eval/signals-1.xml", 100)["A0"][39:43] == [ACROSS] * 3 + ["yyyrrryyyrrr"]
    assert metrics["breaches"] == 2 * 6  # twice, six lights have less than the least green
    keys = town.signalled(*two_stages([3], [30]), options=PLAIN, end=100)
    assert score(make_env(**keys), str(file))["breaches"] == score(make_env(**keys), "fixed")["breaches"] == 0


def test_a_plan_for_another_network_is_refused(town, make_env):
    env = make_env(**town.simple(PLAIN))
    for file, message in (
        (town.program((ACROSS, 9), signal="A1", name="a.xml"), "signal 'A1', which is not here"),
        (town.program(("Gr", 9), name="b.xml"), "has 12 lights"),
        (town.program(name="c.xml"), "no phases"),
        (town.routes(), "no signal program"),
        (town.write("d.xml", "<additional>"), "not valid XML"),
        ("nowhere.add.xml", "cannot read"),
    ):
        with pytest.raises(Refusal, match=message):
            env.baseline(str(file))


def test_the_citys_own_file_is_never_replaced(town):
    sumocfg = town.signalled(*two_stages([20], [20]), options=PLAIN, end=20)["sumocfg"]
    with pytest.raises(Refusal, match="would be replaced"):
        make_plan(sumocfg, town.folder, Budget(60, 0, 1))


@pytest.mark.slow
def test_a_stopped_search_goes_on_to_the_same_plan_which_plain_sumo_confirms(town):
    sumocfg = town.signalled(*two_stages([40], [15]), options=PLAIN, end=400)["sumocfg"]

    def start(folder):
        command = [COMMAND, "plan", sumocfg, "-o", town.folder / folder, "--rounds=4"]
        environment = os.environ | {"LOKY_MAX_CPU_COUNT": "1"}
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)

    with start("stopped") as stopped:
        next(line for line in stopped.stdout if line.startswith("round 1"))
        stopped.terminate()
    assert stopped.returncode == 128 + signal.SIGTERM
    assert [it.name for it in (town.folder / "stopped").iterdir()] == ["search.json"]
    (before,) = json.loads((town.folder / "stopped/search.json").read_text()).values()
    said = [start(folder).communicate()[0] for folder in ("stopped", "whole")]
    (after,) = json.loads((town.folder / "stopped/search.json").read_text()).values()
    assert before.items() < after.items()  # with their seconds, so nothing was simulated again
    assert "the new plan kept every rule" in said[0]
    assert (town.folder / "stopped/plan.add.xml").read_text() == (town.folder / "whole/plan.add.xml").read_text()

    def delay(files):
        town.run("sumo", f"-c town.sumocfg -a {files} --tripinfo-output trips.xml --seed 5")
        return fmean(float(it.get("timeLoss")) for it in ElementTree.parse(town.folder / "trips.xml").getroot())

    assert delay("plan.add.xml,whole/plan.add.xml") < 0.5 * delay("plan.add.xml")


@pytest.mark.slow
def test_with_nothing_better_it_writes_the_citys_plan_unless_that_breaks_a_typed_rule(town, capsys):
    # The limit on waiting makes any new plan serve the empty road.
    demand, phases = [town.flow("left", "right", 8)], two_stages([5], [900])
    sumocfg = town.signalled(*phases[2:], *phases[:2], options=PLAIN, demand=demand, end=300)["sumocfg"]
    make_plan(sumocfg, town.folder / "out", Budget(600, 0, 1))
    assert "nothing that is clearly better than the city's plan" in capsys.readouterr().out
    assert phases_in(town.folder / "out/plan.add.xml") == phases_in(town.folder / "plan.add.xml")
    town.run("sumo", "-c town.sumocfg -a plan.add.xml,out/plan.add.xml")

    make_plan(sumocfg, town.folder / "out", Budget(600, 0, 1), ["env.max_red_seconds=60"])
    assert "The city's plan breaks your rules: longest red" in capsys.readouterr().out
    assert dict(phases_in(town.folder / "out/plan.add.xml")["A0"][1])[ALONG] <= 60 - 2 * 3
    make_plan(sumocfg, town.folder / "out", Budget(600, 0, 1), ["env.min_green_seconds=9"])
    assert dict(phases_in(town.folder / "out/plan.add.xml")["A0"][1])[ACROSS] == 9


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_sheet_has_what_sumo_shows_under_the_plan(corridor, town, signal_log):
    shutil.copytree(corridor, town.folder)
    hostile = town.folder / "<img src=x>.sumocfg"
    (town.folder / "am.sumocfg").rename(hostile)
    make_plan(hostile, town.folder / "out", Budget(600, 0, 1), ["env.eval_seconds=200"])
    events = "".join(f'<timedEvent type="SaveTLSSwitchStates" source="{it}" dest="log.xml"/>' for it in "ABCD")
    town.write("log.add.xml", f"<additional>{events}</additional>")
    town.run("sumo", "-n corridor.net.xml -a am.add.xml,out/plan.add.xml,log.add.xml --end 500")
    shown, plan = signal_log(town.folder / "log.xml", 500), phases_in(town.folder / "out/plan.add.xml")
    timing, greens, intergreens = (
        list(csv.DictReader((town.folder / f"out/{name}.csv").read_text("utf-8-sig").splitlines()))
        for name in ("timing", "greens", "intergreens")
    )
    assert len(timing) == 4 * 11
    for row in timing:
        begin = int(row["offset"]) + int(row["start"])
        assert shown[row["signal"]][begin:][: int(row["duration"])] == [row["state"]] * int(row["duration"])
    assert len(greens) == 4 * 7
    for row in greens:
        offset, phases = plan[row["signal"]]
        cycle = shown[row["signal"]][offset:][: sum(seconds for _, seconds in phases)]
        for light in map(int, row["lights"].split()):
            seconds = [second for second, state in enumerate(cycle) if state[light] in "Gg"]
            assert seconds == list(range(int(row["green from"]), int(row["green until"])))
    groups = {row["serves"].split(";")[0]: row["group"] for row in greens if row["signal"] == "A"}
    given = {(it["ending group"], it["starting group"]): it["intergreen"] for it in intergreens if it["signal"] == "A"}
    assert given[groups["from east, through"], groups["from east, left"]] == "6"  # 4 s of yellow and 2 of all-red
    assert given[groups["on foot across east"], groups["from east, through"]] == "18"

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((town.folder / "out/timing.html").as_uri())
        assert page.locator("img").count() == 0
        assert page.locator(".time-space .stop-line").count() == 2 * 4
        assert "95% interval" in page.inner_text(".statements")
        for number, (offset, phases) in enumerate(plan[name] for name in "ABCD"):
            assert page.locator(".offsets td:last-child").nth(number).inner_text() == str(offset)
            cells = page.locator(f"#signal-{number + 1} .phases td:is(:nth-child(3), .state)").all_inner_texts()
            assert list(zip(cells[1::2], map(int, cells[::2]), strict=True)) == phases
