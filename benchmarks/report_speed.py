"""Times `mode=report` on made-up runs, whose lines of metrics are as long as those of SUMO's 4x4 grid.

python benchmarks/report_speed.py [--runs 100] [--iterations 10000] [--keep DIR]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from itertools import count, islice, product
from pathlib import Path

import numpy as np
import yaml

import convoy
from convoy.config.schema import validate

MAIN = Path(__file__).parents[1] / "src" / "main.py"
ENVS = {"cartpole": 2000, "drone": 6}  # and their best returns
ALGOS = {"ppo": 0.9, "cc_ppo": 0.95, "qmix": 0.8, "vdn": 0.75, "iql": 0.6}  # and the share of it that they reach
OTHER_FIGURES = json.dumps({f"train/figure_{index}": index / 7 for index in range(45)})[1:]


def write_runs(root: Path, runs: int, iterations: int) -> None:
    configs = {
        (env, algo): validate(convoy.compose(f"env={env}", f"algo={algo}", "use_tuned=false")).model_dump(mode="json")
        for env, algo in product(ENVS, ALGOS)
    }
    generator = np.random.default_rng(0)
    for seed, env, algo in islice(((seed, *pair) for seed in count() for pair in configs), runs):
        (folder := root / f"{env}_{algo}_{seed}").mkdir(parents=True)
        (folder / "config.yaml").write_text(yaml.safe_dump(configs[env, algo] | {"seed": seed}))
        final, pace = ENVS[env] * ALGOS[algo] * generator.normal(1, 0.05), generator.uniform(4, 9)
        returns = final * (1 - np.exp(-np.linspace(0, pace, iterations))) * generator.normal(1, 0.05, iterations)
        with (folder / "metrics.jsonl").open("w") as file:
            for index, value in enumerate(returns.tolist(), start=1):
                row = {"iteration": index, "env_steps": 100 * index, "seconds": index / 9 / ALGOS[algo]}
                file.write(f"{json.dumps(row | {'train/return': value})[:-1]}, {OTHER_FIGURES}\n")
        results = {"eval": {"return": final}, "baselines": {"random": {"return": ENVS[env] * (0.05 + seed / 500)}}}
        summary = {"format": 1, "status": "finished", "env_steps": 100 * iterations, **results}
        (folder / "summary.json").write_text(json.dumps(summary))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--iterations", type=int, default=10_000)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the runs and the report")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_runs(root := options.keep or Path(scratch), options.runs, options.iterations)
        size = sum(file.stat().st_size for file in root.rglob("metrics.jsonl"))
        started = time.perf_counter()
        subprocess.run([sys.executable, MAIN, "mode=report", f"runs='{root}'"], check=True)
        seconds = time.perf_counter() - started
    print(f"{options.runs} runs of {options.iterations:,} iterations ({size / 1e6:,.0f} MB): {seconds:.1f} s")


if __name__ == "__main__":
    main()
