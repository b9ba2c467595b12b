"""`mode=eval`, `mode=export` and `mode=report`. Each takes the overrides as typed, and imports what it needs."""

import uuid
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from convoy.adapters.checks.probe import probe
from convoy.cluster.quiet import quieten_libraries
from convoy.cluster.resources import MOST_COPIES, Shares
from convoy.cluster.signals import handling_signals, interruptible
from convoy.config.compose import compose
from convoy.config.schema import validate
from convoy.data.fit import require_fit, same_agents
from convoy.evaluation.evaluator import evaluating, try_out
from convoy.evaluation.final import evaluate_checkpoint
from convoy.evaluation.reopening import SavedRun, reopen
from convoy.planning.plan import Plan, recipe_of
from convoy.runs import console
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
        for note in plan.notes:
            console.say(f"Note: {note}")
        with evaluating(plan) as evaluator:
            outcome = evaluate_checkpoint(evaluator, run.checkpoint, run.folder.path, overrides)
        # A W&B run of its own, since these may be results on another environment.
        tracker = Tracker(run.config, run.folder.path, uuid.uuid4().hex[:16], console.say)
        try:
            tracker.log_results({"policy": outcome["eval"], **outcome["baselines"]})
        finally:
            tracker.close(failed=False)
    console.say(f"The evaluation's files are in {run.folder.path / run.config.eval.folder}")
    return outcome


def export(overrides: Sequence[str]) -> Path:
    """Write each of a run's policies as ONNX, and return the folder."""
    quieten_libraries()
    run = reopen(overrides, "export")
    from convoy.export.files import export_policies

    with handling_signals(), interruptible():
        return export_policies(run)


def report(overrides: Sequence[str]) -> Path:
    """Compare the runs under a folder, and return the page."""
    config = validate(compose(*overrides))
    if (folder := config.runs or config.run_dir) is None:
        raise Refusal("mode=report needs a folder of runs. Add runs=DIR.")
    from convoy.reports.files import write_report

    with handling_signals(), interruptible():
        return write_report(folder.absolute(), config.group_by, config.report)


def _plan(run: SavedRun) -> Plan:
    """Without training's checks of memory and GPUs: a policy from a cluster is evaluated on any machine."""
    from convoy.evaluation.saved import fits_any_shape, open_policy

    recipe = recipe_of(run.config)
    spec, notes = try_out(recipe, partial(probe, state=False))
    policy = open_policy(run.checkpoint.folder, trust=True)
    if fits_any_shape(policy) or not same_agents(policy.spec, spec):
        policy = open_policy(run.checkpoint.folder, trust=True, like=spec)
    require_fit(policy.spec, spec)
    shares = Shares(runners=0, copies=min(run.config.env.copies or 1, MOST_COPIES), steps=0)
    return Plan(run.config, recipe, spec, policy.grouping, shares, notes)
