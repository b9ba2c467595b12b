"""Generated towns, and lists of networks."""

from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest
from sumolib.net import readNet

import convoy
from convoy.config.schema import validate
from convoy.planning.plan import env_factory_of
from convoy.seeds import Stream, episode_seeds
from convoy_envs.refusal import Refusal
from convoy_envs.sumo import generate
from convoy_envs.sumo.generated.programs import time_programs


def contents(sumocfg):
    """Without netconvert's comment, which has the time."""
    return [
        ElementTree.tostring(ElementTree.parse(sumocfg.with_suffix(it)).getroot()) for it in (".net.xml", ".rou.xml")
    ]


def test_a_seed_gives_one_town_and_training_gets_another(tmp_path):
    first, again, training = (generate(tmp_path / it, 5, 2, for_training=it == "c") for it in "abc")
    assert contents(first) == contents(again)
    assert not set(contents(first)) & set(contents(training))


def traits_of(sumocfg):
    """What a town has, read from its files."""
    net = readNet(str(sumocfg.with_suffix(".net.xml")), withPrograms=True)
    text, routes = sumocfg.with_suffix(".net.xml").read_text(), ElementTree.parse(sumocfg.with_suffix(".rou.xml"))
    signals = net.getTrafficLights()
    assert len(signals) == 6
    approaches = [edge for signal in signals for edge in signal.getEdges()]
    found = {f"{sum(lane.allows('passenger') for lane in edge.getLanes())} lanes" for edge in approaches}
    found |= {f"{len(edge.getToNode().getIncoming())} arms" for edge in approaches}
    found |= {
        f"{name} lane"
        for it in approaches
        for lane in it.getLanes()
        for name in ("bus", "tram", "bicycle")
        if lane.getPermissions() == {name}
    }
    found |= {flow.get("type", "pedestrian") for flow in (*routes.iter("flow"), *routes.iter("personFlow"))}
    return found | {
        name
        for name, holds in {
            "inner lights": any(it.getFromNode().getID() == f"{it.getToNode().getID()}b" for it in approaches),
            "short link": any(it.getLength() < 15 for it in approaches),
            "long link": any(it.getLength() > 250 for it in approaches),
            "side street": any(it.getType() == "priority" and len(it.getIncoming()) == 3 for it in net.getNodes()),
            "left-hand": 'lefthand="true"' in text,
            "least greens": "minDur" in text,
            "stops": routes.find("flow/stop") is not None,
            "loops": "additional-files" in sumocfg.read_text(),
        }.items()
        if holds
    }


def test_towns_vary_as_the_manual_says(tmp_path):
    towns = [traits_of(generate(tmp_path, seed, 6)) for seed in range(12)]
    expected = {*(f"{it} lanes" for it in (1, 2, 3, 4)), *(f"{it} arms" for it in (3, 4, 5))}
    expected |= {"bus", "tram", "bicycle", "pedestrian", "bus lane", "tram lane", "bicycle lane", "stops", "loops"}
    expected |= {"inner lights", "short link", "long link", "side street", "left-hand", "least greens"}
    assert not expected - set.union(*towns)
    assert not {"bus", "pedestrian", "loops", "left-hand", "inner lights"} & set.intersection(*towns)


@pytest.mark.parametrize(("along", "across", "expected"), [(0.2, 0.1, [34, 17]), (0.06, 0.3, [18, 96])])
def test_a_program_is_timed_by_websters_formula(along, across, expected, town):
    """A lane passes 0.4 cars a second, and a fiftieth of that at red. Each share gets 0.01 more, and 6 s are lost.

    So the shares are 0.505 and 0.25 of a cycle of 57 s; or 0.145 and 0.757, whose cycle is cut to 120 s.
    """
    net = readNet(str(file := town.crossroads("--no-turnarounds")), withPrograms=True)
    ways = {("top0A0", "A0bottom0"): along, ("left0A0", "A0right0"): across}
    flows = {net.getEdge(start).getConnections(net.getEdge(end))[0]: flow for (start, end), flow in ways.items()}
    time_programs(file, net, flows, np.random.default_rng(0), error=0)
    durations = [int(it.get("duration")) for it in ElementTree.parse(file).iter("phase")]
    assert durations == [expected[0], 3, expected[1], 3]


def test_a_limit_on_green_meets_no_town_that_cannot_keep_it(make_env, tmp_path):
    assert "minDur" in generate(tmp_path, 29, 1).with_suffix(".net.xml").read_text()
    env = make_env(map="generated", generated_signals=1, max_green_seconds=20)
    env.prepare_evaluation(None)
    assert env.reset([29]).alive.all()


def test_each_episode_has_a_new_town_and_its_own_rules(make_env):
    rules = {"decision_seconds": [5, 10]}
    env = make_env(map="generated", generated_signals=(1, 4), generated_rules=rules, episode_seconds=60)
    controller, step, episodes = env.baseline("greedy"), env.reset([3]), []
    for _ in range(4):
        present, lanes, decisions = step.alive.copy(), tuple(env.network.lengths), 0
        assert (step.first == present).all()
        assert (step.sight.obs[0].any((2, 3)) == present).all()
        while not decisions or not step.episode_end[0]:
            step, decisions = env.step(controller(step)), decisions + 1
        assert (step.truncated == present).all()
        assert (step.last.obs[0].any((2, 3)) == present).all()
        assert not [name for name in step.metrics[0] if name.startswith("queue/")]
        episodes.append((present.sum(), lanes, decisions))
    signals, lanes, decisions = map(set, zip(*episodes, strict=True))
    assert (len(signals) > 1, len(lanes), decisions) == (True, 4, {6, 12})


def test_an_evaluation_plays_the_town_that_generate_writes(make_env, score, tmp_path):
    keys = {"eval_seconds": 150, "generated_signals": 2, "generated_rules": {"decision_seconds": [30]}}
    among_many = score(make_env(map="generated", **keys), "actuated", seed=7, folder=tmp_path / "kept")
    alone = score(make_env(sumocfg=generate(tmp_path, 7, 2), **keys), "actuated", seed=7)
    assert (among_many["delay"], among_many["breaches"]) == (alone["delay"], 0)
    assert (tmp_path / "kept/tripinfo-7.xml").is_file()


def test_runners_hold_different_networks_and_take_them_in_turn(town):
    own = town.signalled()["sumocfg"]
    keys = ["env=sumo", f"env.networks=[cologne1,'{own}',4x4]", "env.episode_seconds=30"]
    env_factory, played = env_factory_of(validate(convoy.compose(*keys))), []
    for worker in (1, 2):
        env = env_factory.at(worker=worker).batch(1)
        controller, step = env.baseline("max_pressure"), env.reset([0])
        for _ in range(3):
            signals, step = step.alive.sum(), env.step(controller(step))
            while not step.episode_end[0]:
                step = env.step(controller(step))
            played += [(name.removeprefix("delay/network/"), signals) for name in step.metrics[0] if "network" in name]
        env.close()
    ours, grid, cologne = ("town", 1), ("4x4", 16), ("cologne1", 1)
    assert played == [ours, grid, cologne, grid, cologne, ours]


def test_an_evaluation_covers_a_list_evenly(make_env):
    env, met = make_env(networks=["cologne1", "ingolstadt1"]), Counter()
    env.prepare_evaluation(None)
    for seed in episode_seeds(0, Stream.FINAL_EPISODES, 4):
        met[int(np.count_nonzero(env.reset([seed]).sight.obs[0][0, 0, :, 0]))] += 1
    assert list(met.values()) == [2, 2]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"networks": []}, "lists 0 networks"),
        ({"networks": ["cologne1", "missing.sumocfg"]}, "at missing.sumocfg: there is no file"),
        ({"networks": ["cologne1"], "signals": ["A"]}, "env.signals is about one network"),
        ({"map": "generated", "generated_signals": 5000}, "must be from 1 to 1024"),
        ({"map": "generated", "generated_signals": (4, 2)}, "a rising range"),
        ({"map": "generated", "generated_rules": {"keep_ordre": [True]}}, "keep_order"),
        ({"map": "generated", "generated_rules": {"decision_seconds": [5, 0]}}, "decision_seconds cannot be 0"),
        ({"map": "generated", "generated_rules": {"keep_order": []}}, "is empty"),
    ],
)
def test_refusals(keys, message, make_env):
    with pytest.raises(Refusal, match=message):
        make_env(**keys)
