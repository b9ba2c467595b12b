"""The traffic report's figures add up, and praise no jam."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest

from convoy.reports.verdict import verdict
from convoy.runs.files import FORMAT
from convoy.traffic.drawings import gain_map
from convoy.traffic.findings import Evaluation
from convoy.traffic.plugin import TrafficPlugin
from convoy.traffic.report import gains_and_losses


def stay(step):
    return [np.zeros(obs.shape[:2], int) for obs in step.sight.obs]


@pytest.mark.parametrize("warmup", [0, 100])
def test_the_junctions_share_out_no_more_than_the_trips_have_lost(make_env, corridor, score, tmp_path, warmup):
    keys = {"sumocfg": corridor / "am.sumocfg", "eval_seconds": 400, "demand_scale": 4, "approach_meters": 400}
    metrics = score(make_env(**keys, warmup_seconds=warmup), "fixed", folder=tmp_path)
    found = json.loads((tmp_path / "traffic-1.json").read_text())
    in_all, at_signals = (sum(it["lost"] for it in found[part].values()) for part in ("classes", "approaches"))
    assert 0.75 * in_all < at_signals <= in_all
    never_in = [
        it for it in ElementTree.parse(tmp_path / "tripinfo-1.xml").iter("tripinfo") if it.get("depart") == "-1"
    ]
    assert warmup or metrics["unserved"] == len(never_in) > 0


def test_a_jam_is_not_praised_for_the_traffic_that_it_keeps_out(make_env, corridor, score, tmp_path):
    keys = {"sumocfg": corridor / "am.sumocfg", "eval_seconds": 600, "max_wait_seconds": None}
    keys |= {"gating": False, "fallback_seconds": None}

    def side_streets(step):
        """The junctions at both ends keep the main road's traffic out."""
        actions = stay(step)
        for kind, own in zip(spec.kinds, actions, strict=True):
            own[0, np.isin(kind.slots, [0, 3])] = kind.action_space.n - 1
        return actions

    spec = (env := make_env(**keys)).spec
    env.close()
    results = [
        score(make_env(**keys), who, folder=tmp_path / at) for who, at in ((side_streets, ""), ("fixed", "fixed"))
    ]
    summary = {"format": FORMAT, "eval": results[0], "baselines": {"fixed": results[1]}}
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    evaluation = Evaluation.at(tmp_path)
    jam, plan = (row.figures for row in evaluation.tables()["served"])
    assert jam["CO2, g/km"] > plan["CO2, g/km"]
    assert jam["never got in"] > plan["never got in"]
    starved = [row.figures for row in evaluation.tables()["junction"] if row.controller == "policy"]
    assert any(it["held up elsewhere"] and it["level of service"] is None for it in starved)
    assert any("not comparable" in road.caption for road in gain_map(evaluation, "fixed").roads)
    assert [evaluation.setting[it] for it in ("Scenario", "Window", "Seeds")] == [
        "am.sumocfg",
        "0:00:00 to 0:10:00",
        "1",
    ]


def test_the_verdict_covers_everyone():
    plan = {"delay": 64, "delay/passenger": 63, "delay/bus": 95, "pedestrian_wait": 20, "collisions": 0, "unserved": 4}
    policy = plan | {"delay": 48, "delay/passenger": 46, "delay/bus": 154, "pedestrian_wait": 20.5, "collisions": 1 / 3}
    assert list(gains_and_losses(policy, {"fixed": plan, "random": plan | {"delay": 99}})) == [
        "The policy is not better than fixed for everyone. Worse: buses (154.0 against 95.0 s), "
        "collisions (0.3 against 0.0 an episode). Better: cars (46.0 against 63.0 s)."
    ]
    assert list(gains_and_losses(plan, {"greedy": plan})) == ["Nobody is worse off than under greedy."]


def result(gap, teleports=0.0):
    return {"teleports": teleports, "policy_gap": {"metric": "delay", "mean": gap, "ci95": [gap - 1, gap + 1]}}


@pytest.mark.parametrize(
    ("teleports", "baselines", "expected"),
    [
        (0, {"a": result(-5), "b": result(-3)}, ["(b): -3.0"]),
        (0, {"a": result(-5), "b": result(2)}, ["(b): 2.0", "does not beat b"]),
        (0, {"a": result(-5), "b": result(2, teleports=1)}, ["under b", "(b): 2.0", "not beat b, under which"]),
        (0, {"random": result(-50), "b": result(-2, teleports=1)}, ["teleported under b", "(b): -2.0"]),
        (0, {"random": result(-50), "b": {"policy_gap": None}}, ["no delay to compare for b", "(random)"]),
        (2, {"a": result(-5)}, ["teleported under the policy", "(a)", "does not count as beating a"]),
        (0, {"a": result(-0.5)}, ["(a)", "within the luck"]),
    ],
)
def test_the_verdict_is_plain_and_teleports_never_help_the_policy(teleports, baselines, expected):
    lines = verdict({"teleports": teleports}, baselines, "min", TrafficPlugin.flattering_metrics)
    assert all(part in line for part, line in zip(expected, lines, strict=True))
