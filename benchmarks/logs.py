"""Records episodes, and learns from them: cloning on drones and on SUMO, and conservative QMIX on foraging.

Exits with 1 if a figure misses its goal. Called again with the same folder, it goes on where it stopped.
"""

import argparse
import shutil
import sys
from pathlib import Path

from measure import print_head, print_row
from results import train

ALIKE = "cluster.runners=0", "wandb.mode=disabled", "checkpoint.replay=false"
TEACHERS_SEED, OF_THE_GAIN = 100, 0.9
FORAGING = "env=foraging env.id=Foraging-8x8-2p-2f-v3"
CLONES = {  # the environment, how its episodes are recorded, whose they are, and what the clone is judged by
    "drone": ("env=drone", "eval.episodes=200", None, "return"),
    "sumo": (
        "env=sumo env.baselines=[random,max_pressure]",
        "stop.env_steps=0 eval.every_env_steps=null eval.episodes=20 env.baselines=[max_pressure]",
        "max_pressure",
        "delay",
    ),
}


def run(options, name, overrides, seed):
    return train(options.runs.resolve() / f"{name}-{seed}", [*ALIKE, f"seed={seed}", *overrides])


def recorded(options, name, overrides):
    summary = run(options, name, [*overrides.split(), "eval.record=true"], TEACHERS_SEED)
    return summary, Path(summary["run_dir"], "eval")


def cloning(options, name):
    env, recording, baseline, metric = CLONES[name]
    teacher, folder = recorded(options, name, f"{env} {recording}")
    print_head("Seed", f"{name}: the clone's {metric}", "The teacher's", "Random play's", "Share of the gain")
    for seed in options.seeds:
        keys = "algo=bc", f"dataset='{folder / (baseline or '')}'", "eval.every_env_steps=null"
        clone = run(options, f"{name}-bc", [*env.split(), *keys], seed)
        results = clone["eval"], clone["baselines"].get(baseline, teacher["eval"]), clone["baselines"]["random"]
        ours, theirs, random = (result[metric] for result in results)
        share = (ours - random) / (theirs - random)
        print_row(seed, *(f"{it:.2f}" for it in (ours, theirs, random, share)))
        yield share >= OF_THE_GAIN


def mixed(options, name):
    """Cloning gets the better of its defaults, and of a larger network that trains five times as long."""
    _, folder = recorded(options, name, f"{FORAGING} algo=mappo stop.env_steps=1000000 eval.episodes=1000")
    (data := options.runs.resolve() / "half-random").mkdir(exist_ok=True)
    for source in (folder, folder / "random"):
        shutil.copy(source / "episodes.parquet", data / f"{source.name}.parquet")
    learners = {
        "qmix": "algo=qmix",
        "bc": "algo=bc",
        "wide-bc": "algo=bc model.hidden=[128,128,128] model.activation=relu stop.iterations=1000",
    }
    print_head("Seed", *learners)
    for seed in options.seeds:
        runs = (
            run(options, it, [*f"{FORAGING} {keys}".split(), f"dataset='{data}'"], seed)
            for it, keys in learners.items()
        )
        ours, *clones = returns = [summary["eval"]["return"] for summary in runs]
        print_row(seed, *(f"{it:.2f}" for it in returns))
        yield ours > max(clones)


def main():
    parts = dict.fromkeys(CLONES, cloning) | {"foraging": mixed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="the folder for the runs")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    met = [is_met for part in options.parts for is_met in parts[part](options, part)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
