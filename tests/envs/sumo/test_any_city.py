"""The policy that ships with Convoy, on networks that it has never seen."""

import json
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnxruntime
import pytest

import convoy
from convoy import cli
from convoy.adapters.adapt import notes_of
from convoy.runs.origin import shipped_run
from convoy_envs.sumo import attach, generate
from convoy_envs.sumo.control.settings import ControlSettings
from convoy_envs.sumo.scenario.library import import_libsumo

SHIPPED = "shipped://any_city"
QUICK = ["wandb.mode=disabled", "eval.episodes=1", "env.eval_seconds=300", "env.baselines=[fixed]"]


def acting_in(env):
    (saved := convoy.load(SHIPPED).saved).move_to(env.spec)
    return saved.controller(1, greedy=True)


def test_it_is_small_and_was_trained_by_the_experiment_on_generated_towns_alone():
    assert sum(file.stat().st_size for file in shipped_run(SHIPPED).rglob("*")) < 1_000_000
    trained, today = convoy.load(SHIPPED).env, convoy.compose("experiment=any_city").env
    assert (trained["map"], trained["sumocfg"], trained["net"], trained["networks"]) == ("generated", None, None, None)
    assert trained["generated_rules"] == today.generated_rules


@pytest.mark.parametrize(
    ("keys", "baseline"),
    [
        ({}, "max_pressure"),
        ({"observation": "detectors", "detector_faults": 0.1}, "actuated"),
        ({"keep_order": True, "own_clearance": True, "max_green_seconds": 40, "decision_seconds": 5}, "actuated"),
    ],
)
def test_it_beats_classical_control_in_cologne(keys, baseline, make_env, score):
    keys = keys | {"map": "cologne1", "movements": True, "eval_seconds": 900}
    ours = score(env := make_env(**keys), acting_in(env))
    assert ours["delay"] < score(make_env(**keys), baseline)["delay"]
    assert ours["breaches"] == 0


def renumber(file, random):
    """Reverse the signals' ids, and shuffle each one's lights and all greens but its first. Returns the new lights."""
    net, places = ElementTree.parse(file), {}
    for number, program in enumerate(net.iter("tlLogic")):
        old, new = program.get("id"), f"{9 - number}"
        order = places[old, new] = random.permutation(len(program[0].get("state")))
        program.set("id", new)
        for link in net.iterfind(f"connection[@tl='{old}']"):
            link.attrib |= {"tl": new, "linkIndex": str(order[int(link.get("linkIndex"))])}
        stages = []
        for before, phase in zip([None, *program], program, strict=False):
            phase.set("state", "".join(np.array(list(phase.get("state")))[order.argsort()]))
            if "y" not in phase.get("state") and (before is None or "G" in phase.get("state")):
                stages.append([])
            stages[-1].append(phase)
        program[:] = [phase for stage in (stages[0], *stages[:0:-1]) for phase in stage]
    net.write(file)
    return places


def test_renumbered_lanes_phases_and_junctions_get_the_same_decisions(tmp_path, make_env):
    def greens_on(sumocfg):
        env = make_env(sumocfg=sumocfg, movements=True, own_clearance=False, max_wait_seconds=None)
        controller, step, shown = acting_in(env), env.reset([0]), {agent: [] for agent in env.spec.agents}
        for _ in range(80):
            step = env.step(controller(step))
            for junction, phase in zip(env.network.junctions, env._current_episode().signals.phase, strict=True):
                shown[junction.id].append(list(junction.greens[phase]))
        env.close()
        return {name: np.array(states) for name, states in shown.items()}

    before = greens_on(sumocfg := generate(tmp_path, 3, 4))
    places = renumber(sumocfg.with_suffix(".net.xml"), np.random.default_rng(0))
    after = greens_on(sumocfg)
    assert max(len(np.unique(states, axis=0)) for states in before.values()) > 2
    for (old, new), order in places.items():
        assert (after[new][:, order] == before[old]).all()


def test_load_follows_the_observations_to_other_networks(make_env):
    policy = convoy.load(SHIPPED)
    for keys in ({"map": "cologne1"}, {"map": "4x4", "signals": ["5", "6"]}):
        view = convoy.load(SHIPPED).make_env(**keys, eval_seconds=60)
        observations, infos = view.reset(seed=0)
        while view.agents:
            actions = policy.act(observations, infos)
            assert all(infos[agent]["action_mask"][action] for agent, action in actions.items())
            observations, _, _, _, infos = view.step(actions)
        view.close()
    assert (list(actions), policy.agents[0]) == (["5", "6"], "signal_0")
    with pytest.raises(convoy.Refusal, match=r"env\.movements=true"):
        policy.act({"A": np.zeros(7)})


@pytest.mark.parametrize(("network", "steps"), [("generated", 30), ("4x4", 12), ("cologne1", 6)])
def test_it_decides_every_two_seconds_but_keeps_the_published_intervals_of_the_maps(network, steps):
    policy = convoy.load(SHIPPED)
    view, taken = policy.make_env(map=network, generated_rules=None, episode_seconds=60, eval_seconds=60), 0
    observations, infos = view.reset(seed=0)
    while view.agents:
        observations, _, _, _, infos = view.step(policy.act(observations, infos))
        taken += 1
    view.close()
    assert taken == steps


@pytest.mark.parametrize(
    "choice",
    [
        "env.sumocfg=town.sumocfg",
        "env.net=town.net.xml",
        "env.map=generated",
        "env.map=4x4",
        "env.map=generated env.decision_seconds=2",
        "env.sumocfg=town.sumocfg env.decision_seconds=5",
    ],
)
def test_fine_tuning_looks_about_a_minute_ahead(choice):
    config = convoy.compose("experiment=pretrained", *choice.split())
    keys = {field.name: config.env[field.name] for field in fields(ControlSettings)}
    assert 50 < ControlSettings(**keys).rules().decision / (1 - config.algo.gamma) < 80


def test_what_it_cannot_act_on_is_refused(capsys):
    assert cli.main(["experiment=pretrained", "mode=check", "init_from=shipped://any_town"]) == 2
    assert SHIPPED in capsys.readouterr().err
    assert cli.main(["env=cartpole", "model=any_junction", "mode=check"]) == 2
    assert "needs a table of movements" in capsys.readouterr().err


def test_a_run_on_a_network_of_ones_own_points_to_it(town, make_env):
    assert "experiment=pretrained" in notes_of(make_env(**town.simple()))[-1]


@pytest.fixture(scope="module")
def tried(corridor, tmp_path_factory):
    """The README's line, and the export."""
    folder = tmp_path_factory.mktemp("tried")
    line = ["experiment=pretrained", f"env.sumocfg={corridor}/am.sumocfg", "stop.env_steps=0"]
    assert cli.main([*line, *QUICK, f"run_dir={folder}"]) == 0
    assert cli.main(["mode=export", f"run_dir={folder}"]) == 0
    return folder


def attached_delay(policy, sumocfg, seed, trips, **keys):
    sumo = import_libsumo()
    options = ["--tripinfo-output.write-unfinished", "--tripinfo-output.write-undeparted", "--time-to-teleport=-1"]
    sumo.start(["sumo", "-c", str(sumocfg), f"--seed={seed}", f"--tripinfo-output={trips}", "-X", "never", *options])
    try:
        attach(policy, sumo, **keys)
        while sumo.simulation.getTime() < 300:
            sumo.simulationStep()
    finally:
        sumo.close()
    found = ElementTree.parse(trips).iter("tripinfo")
    return np.mean([float(it.get("timeLoss")) + float(it.get("departDelay")) for it in found])


@pytest.mark.slow
@pytest.mark.xdist_group("any_city")
class TestElsewhere:
    def test_no_steps_only_evaluate(self, tried):
        summary = json.loads((tried / "summary.json").read_text())
        assert (summary["status"], summary["env_steps"], summary["eval"]["breaches"]) == ("finished", 0, 0)
        assert (tried / "traffic/report.html").is_file()
        ours, shipped = (convoy.load(it).saved.actors.state_dict() for it in (tried, SHIPPED))
        assert all(ours[name].equal(weights) for name, weights in shipped.items())

    @pytest.mark.parametrize("signals", [None, ["A0"]])
    def test_eval_attach_and_the_export_agree_on_another_network(self, tried, signals, tmp_path):
        sumocfg, subset = generate(tmp_path, 1, 3), [f"env.signals={signals}"] if signals else []
        assert cli.main(["mode=eval", f"run_dir={tried}", f"env.sumocfg={sumocfg}", "eval.name=other", *subset]) == 0
        result = json.loads((tried / "evals/other/summary.json").read_text())["eval"]
        assert sum(name.startswith("queue/") for name in result) == (1 if signals else 3)
        for policy in (convoy.load(tried if signals else SHIPPED), tried / "export"):
            delay = attached_delay(policy, sumocfg, result["seeds"][0], tmp_path / "trips.xml", signals=signals)
            assert delay == pytest.approx(result["delay"], rel=1e-9)

    def test_a_typed_map_takes_the_place_of_the_saved_network(self, tried):
        assert cli.main(["mode=eval", f"run_dir={tried}", "env.map=cologne1", "eval.name=cologne"]) == 0
        assert (
            "queue/GS_cluster_357187_359543" in json.loads((tried / "evals/cologne/summary.json").read_text())["eval"]
        )

    def test_the_export_has_free_sizes(self, tried):
        session, random = onnxruntime.InferenceSession(tried / "export/shared.onnx"), np.random.default_rng(0)
        policy = convoy.load(tried)
        quantities = next(iter(policy.saved.actors)).quantities
        for rows, movements, actions in [(1, 1, 2), (30, 50, 12)]:
            tables = random.exponential(size=(rows, movements, quantities + actions)).astype(np.float32)
            tables[..., [0, *range(-actions, 0)]] = random.integers(1, 4, (rows, movements, 1 + actions))
            (chosen,) = session.run(None, {"obs": tables, "action_mask": np.ones((rows, actions), bool)})
            assert chosen.tolist() == list(policy.act(dict(enumerate(tables))).values())

    def test_the_export_samples_at_any_size(self, tried, tmp_path):
        run = shutil.copytree(tried, tmp_path / "run")
        assert cli.main(["mode=export", f"run_dir={run}", "eval.greedy=false"]) == 0
        policy, random = convoy.load(run), np.random.default_rng(0)
        table = random.exponential(0.1, (9, next(iter(policy.saved.actors)).quantities + 5)).astype(np.float32)
        table[:, [0, *range(-5, 0)]] = random.integers(1, 4, (9, 6))
        legal = np.array([False, True, True, True, True])
        chances = policy.probabilities({0: table}, {0: {"action_mask": legal}})[0]
        inputs = {"obs": np.tile(table, (5000, 1, 1)), "action_mask": np.tile(legal, (5000, 1))}
        (chosen,) = onnxruntime.InferenceSession(run / "export/shared.onnx").run(None, inputs)
        assert chances.max() < 0.9
        assert np.bincount(chosen, minlength=5) / 5000 == pytest.approx(chances, abs=0.04)

    def test_the_onnx_example_plays_it(self, tried):
        script = Path(__file__).parents[3] / "examples/run_onnx.py"
        summary = json.loads((tried / "summary.json").read_text())["eval"]
        command = [sys.executable, script, tried / "export", str(summary["seeds"][0])]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert float(printed.split()[-1]) == pytest.approx(summary["return"], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        ["experiment=any_city", "env.generated_signals=[1,2]", "cluster.runners=2"],
        ["experiment=pretrained", "env.networks=[cologne1,ingolstadt1]", "cluster.runners=0"],
    ],
)
def test_training_over_many_networks_and_going_on_elsewhere(keys, tmp_path):
    short = [*QUICK, "algo.batch_size=60", "stop.iterations=2", "env.episode_seconds=100", "eval.every_env_steps=null"]
    assert cli.main([*keys, *short, f"run_dir={tmp_path}"]) == 0
    ours, shipped = (convoy.load(it).saved.actors.state_dict() for it in (tmp_path, SHIPPED))
    assert ours.keys() == shipped.keys()
    assert not ours["policies.0.effects.weight"].equal(shipped["policies.0.effects.weight"])
    assert cli.main(["mode=eval", f"run_dir={tmp_path}", "env.map=4x4"]) == 0
    assert len(json.loads((tmp_path / "eval/summary.json").read_text())["eval"]["returns"]) == 16
    assert cli.main(["mode=check", "env=sumo", "model=any_junction", f"init_from={tmp_path}"]) == 0
