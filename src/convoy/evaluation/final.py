"""The final evaluation: a checkpoint beside the baselines, on seeds that nothing else has seen."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from convoy.evaluation.contenders import Contender
from convoy.evaluation.evaluator import Evaluator
from convoy.evaluation.versus import opponents_of, strength, versus
from convoy.evaluation.video import video_name
from convoy.planning.plan import Plan
from convoy.plugin import EnvPlugin
from convoy.reports.verdict import verdict
from convoy.runs import console
from convoy.runs.checkpoints import Checkpoint, Checkpoints
from convoy.runs.files import FORMAT, replacing, write_json
from convoy.runs.folder import RunFolder
from convoy.runs.scores import difference


def evaluate_checkpoint(
    evaluator: Evaluator, checkpoint: Checkpoint, run: RunFolder, overrides: Sequence[str] = ()
) -> dict[str, Any]:
    """Fill `eval/` or `evals/NAME/`, and show the table. Returns `checkpoint`, `eval` and `baselines`."""
    config, progress = evaluator.plan.config, checkpoint.progress
    outcome: dict[str, Any] = {"checkpoint": checkpoint.folder.name, "eval": None, "baselines": {}}
    if not config.eval.episodes:
        return outcome
    console.say(f"Evaluating the policy of iteration {progress.iteration} ({progress.env_steps:,} env steps).")
    destination = run.path / config.eval.folder
    run.require_ours()
    with replacing(destination, keep_in=None if config.eval.name else run.path / "evals") as folder:
        policy, baselines = _results(evaluator, checkpoint, folder)
        run.require_ours()
        outcome |= {"eval": policy, "baselines": baselines}
        about = {"return_is": evaluator.plan.return_is, "overrides": list(overrides)}
        write_json(folder / "summary.json", {"format": FORMAT, **outcome, **about})
    plugin = evaluator.plan.plugin
    _show(policy, baselines, evaluator.plan, plugin)
    plugin.after_evaluation(run.path, destination)
    if config.eval.video:
        console.say(f"Video: {destination / policy['video_file']}")
    return outcome


def _results(evaluator: Evaluator, checkpoint: Checkpoint, folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The policy's, and each baseline's by name."""
    config, grouping = evaluator.plan.config, evaluator.plan.grouping
    seeds = evaluator.plan.final_seeds
    trained = Contender(checkpoint.folder, checkpoint.plays_greedily(config.eval.greedy))
    contenders = {"policy": trained} | {name: Contender(name, is_baseline=True) for name in config.env.baselines}
    episodes = evaluator.play(contenders, seeds, folder)
    ours = episodes.pop("policy")
    policy: dict[str, Any] = evaluator.score(ours) | {"seeds": seeds, "greedy": trained.greedy}
    policy |= strength(evaluator, trained, opponents_of(evaluator.plan), seeds)
    if "versus" in policy and config.eval.opponents is None and (oldest := _oldest_before(checkpoint)):
        earlier = Contender(oldest.folder, trained.greedy)
        policy["versus"][f"earlier@{oldest.progress.iteration}"] = versus(evaluator, trained, earlier, seeds)
    if config.eval.video:
        policy["video_file"] = video_name(config.eval)
    baselines = {
        name: evaluator.score(theirs) | {"policy_gap": difference(ours, theirs, config.checkpoint.metric, grouping)}
        for name, theirs in episodes.items()
    }
    return policy, baselines


def _oldest_before(checkpoint: Checkpoint) -> Checkpoint | None:
    kept = Checkpoints(checkpoint.folder.parents[1]).with_policies()
    return next((it for it in kept if it.progress.iteration < checkpoint.progress.iteration), None)


def _show(policy: dict[str, Any], baselines: dict[str, Any], plan: Plan, plugin: EnvPlugin) -> None:
    config = plan.config
    metric, results = config.checkpoint.metric, {"policy": policy, **baselines}
    console.show_results(results, metric)
    console.say(f"The policy {'is greedy' if policy['greedy'] else 'samples'}, and the return is {plan.return_is}.")
    if "versus" in policy:
        console.show_versus(policy["versus"])
    # Between opponents, the sum of all sides' returns says nothing of who is stronger.
    if not ("versus" in policy and metric == "return"):
        for line in verdict(policy, baselines, config.checkpoint.goal, plugin.flattering_metrics):
            console.say(line)
    if any("cut_short" in result for result in results.values()):
        console.say(f"Note: some episodes had not ended after eval.max_steps={plan.most_episode_steps} steps.")
