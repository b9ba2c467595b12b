"""The modes that open saved runs. Each takes the overrides as typed, and imports what it needs."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from convoy.adapters.checks.probe import examine
from convoy.cluster.quiet import quieten_libraries
from convoy.cluster.resources import MOST_COPIES, Shares
from convoy.cluster.signals import handling_signals, interruptible
from convoy.config.compose import compose
from convoy.config.locations import lasting
from convoy.config.overrides import parse
from convoy.config.schema import validate
from convoy.data.fit import require_fit, same_agents
from convoy.data.grouping import group
from convoy.evaluation.evaluator import evaluating, try_out
from convoy.evaluation.final import evaluate_checkpoint
from convoy.evaluation.reopening import SavedRun, reopen
from convoy.evaluation.versus import opponents_of, require_seats
from convoy.launch.jobs import text_override
from convoy.planning.plan import Plan, env_factory_of
from convoy.planning.settling import check_sides
from convoy.runs import console
from convoy.runs.folder import RunFolder
from convoy.runs.lock import guarded
from convoy.runs.tracking import Tracker
from convoy_envs.refusal import Refusal


def evaluate(overrides: Sequence[str]) -> dict[str, Any]:
    """Evaluate a run's policy again. The run's own summary keeps the evaluation that ended training."""
    quieten_libraries()
    run = reopen(overrides, "eval")
    if not run.config.eval.episodes:
        raise Refusal("eval.episodes=0 leaves mode=eval nothing to do. Set it to 1 or more.")
    with handling_signals(), run.folder.locked():
        with interruptible():
            plan = _plan(run)
            require_seats(plan, opponents_of(plan))
        for note in plan.notes:
            console.say(f"Note: {note}")
        with evaluating(plan) as evaluator:
            outcome = evaluate_checkpoint(evaluator, run.checkpoint, run.folder, overrides)
        # A W&B run of its own, since these may be results on another environment.
        tracker = Tracker(run.config, run.folder.path, uuid.uuid4().hex[:16], console.say)
        try:
            tracker.log_results({"policy": outcome["eval"], **outcome["baselines"]})
        finally:
            tracker.close(failed=False)
    console.say(f"The evaluation's files are in {run.folder.path / run.config.eval.folder}")
    return outcome


def diagnose(overrides: Sequence[str]) -> list[dict[str, Any]]:
    """Say why a run did not learn, and put that in its summary."""
    quieten_libraries()
    run = reopen(overrides, "diagnose")
    from convoy.diagnosis import diagnose as diagnosis

    with handling_signals(), run.folder.locked():
        if (summary := run.folder.summary()) is None:
            raise Refusal(f"{run.folder.path} has no readable summary.json. Give the folder of a run that has trained.")
        with interruptible():
            findings = diagnosis.diagnose(_plan(run, needs_a_policy=False), run.folder, summary)
        run.folder.write_summary(summary | {"diagnosis": findings})
    if not findings:
        console.say("The diagnosis finds no cause.")
    return findings


def export(overrides: Sequence[str]) -> Path:
    """Write each of a run's policies as ONNX, and return the folder."""
    quieten_libraries()
    run = reopen(overrides, "export")
    from convoy.export.files import export_policies

    is_typed = any(override.key_or_group == "eval.greedy" for override in parse(overrides))
    with handling_signals(), interruptible():
        return export_policies(run, run.checkpoint.plays_greedily(run.config.eval.greedy) if is_typed else None)


def report(overrides: Sequence[str]) -> Path:
    """Compare the runs under a folder, and return the page."""
    config = validate(compose(*overrides))
    if (folder := config.runs or config.run_dir) is None:
        raise Refusal("mode=report needs a folder of runs. Add runs=DIR.")
    from convoy.reports.files import write_report

    with handling_signals(), interruptible():
        return write_report(folder.absolute(), config.group_by, config.report, config.trust)


def tournament(overrides: Sequence[str]) -> Path:
    """Let the runs under a folder play each other in the environment of the first, and return the page."""
    quieten_libraries()
    from convoy.evaluation.tournament import play_tournament
    from convoy.reports.records import find_runs
    from convoy.reports.tournament import write_tournament

    typed = {override.key_or_group: override.value() for override in parse(overrides)}
    if (given := typed.get("runs") or typed.get("run_dir")) is None:
        raise Refusal("mode=tournament needs a folder of runs. Add runs=DIR.")
    folder = lasting(Path(str(given)).expanduser()).absolute()
    found = {record.name: RunFolder(record.path) for record in find_runs(folder)}
    if not (runs := {name: run for name, run in found.items() if run.checkpoints.folders()}):
        raise Refusal(f"There is no run with a checkpoint under {folder}. Check runs=DIR.")
    first = [*overrides, text_override("run_dir", next(iter(runs.values())).path)]
    with handling_signals(), interruptible(), guarded(folder, folder) as guard:
        plan = _plan(reopen(first, "tournament"))
        if plan.grouping.is_competitive:  # greedy players would repeat one game, and random play anchors the ratings
            usual = {"eval.greedy": "false", "eval.opponents": "[random]"}
            first += [f"{key}={value}" for key, value in usual.items() if key not in typed]
            plan = replace(plan, config=reopen(first, "tournament").config)
        with evaluating(plan) as evaluator:
            results = play_tournament(evaluator, runs)
        guard()
        return write_tournament(folder, results)


def _plan(run: SavedRun, needs_a_policy: bool = True) -> Plan:
    """Without training's checks of memory and GPUs: a policy from a cluster is evaluated on any machine."""
    from convoy.evaluation.saved import fits_any_shape, open_policy, require_trust

    if has_a_policy := needs_a_policy or run.folder.checkpoints.folders():
        require_trust(run.checkpoint.folder, run.config.trust)
    env_factory = env_factory_of(run.config)
    found = try_out(env_factory, partial(examine, state=run.config.eval.record))
    shares = Shares(runners=0, num_envs=min(run.config.env.copies or 1, MOST_COPIES), steps=0)
    if not has_a_policy:
        return Plan(run.config, env_factory, found.spec, group(run.config.grouping, found.spec.agents), shares)
    spec, policy = found.spec, open_policy(run.checkpoint.folder, trust=True)
    if fits_any_shape(policy) or not same_agents(policy.spec, spec):
        policy = open_policy(run.checkpoint.folder, trust=True, like=spec)
    require_fit(policy.spec, spec)
    grouping = policy.grouping
    if found.sides and not grouping.is_competitive and (run.config.mode == "tournament" or run.config.eval.opponents):
        grouping = replace(grouping, teams=found.sides.teams)
    if run.config.mode == "eval":
        check_sides(run.config, grouping, found)
    return Plan(run.config, env_factory, spec, grouping, shares, found.notes, found_plugin=found.plugin)
