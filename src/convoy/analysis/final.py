"""The final evaluation: a checkpoint beside the baselines, on seeds that nothing else has seen."""

import shutil
from pathlib import Path
from typing import Any

from convoy.analysis.evaluation import Contender, Evaluator
from convoy.runs import console
from convoy.runs.checkpoints import Checkpoint
from convoy.runs.files import FORMAT, write_json
from convoy.seeds import Stream, episode_seeds


def evaluate_checkpoint(evaluator: Evaluator, checkpoint: Checkpoint, run_dir: Path) -> dict[str, Any]:
    """Fill `run_dir/eval/` and show the table. Returns `checkpoint`, `eval` and `baselines`, as the summary has them."""
    config, progress = evaluator.plan.config, checkpoint.progress
    outcome: dict[str, Any] = {"checkpoint": checkpoint.folder.name, "eval": None, "baselines": {}}
    if not config.eval.episodes:
        return outcome
    console.say(f"Evaluating the policy of iteration {progress.iteration} ({progress.env_steps:,} env steps).")
    eval_dir = run_dir / "eval"
    shutil.rmtree(eval_dir, ignore_errors=True)
    eval_dir.mkdir()
    seeds = episode_seeds(config.seed, Stream.FINAL_EPISODES, config.eval.episodes)
    contenders: dict[str, Contender] = {"policy": checkpoint.folder, **{name: name for name in config.env.baselines}}
    results = evaluator.compare(contenders, seeds, eval_dir)
    baselines = {name: results[name] for name in config.env.baselines}
    outcome |= {"eval": results["policy"] | {"seeds": seeds}, "baselines": baselines}
    write_json(eval_dir / "summary.json", {"format": FORMAT, **outcome})
    console.show_results(results, config.checkpoint.metric)
    if any("cut_short" in result for result in results.values()):
        console.say(f"Note: some episodes had not ended after eval.max_steps={config.eval.max_steps} steps.")
    return outcome
