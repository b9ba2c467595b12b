"""Convoy beside RLlib's own PPO on the reference work, in turns, each in a fresh process. Use an idle machine.

Exits with 1 if a ratio is below its target.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from convoy.runs.metrics import read_metrics

HERE = Path(__file__).parent


class Work(NamedTuple):
    peer_task: str
    warm_up: int  # iterations left out, on both sides
    iterations: int
    target: float


# Both sides get the same number of iterations, since the cost of a step changes as the policy learns.
WORK = {
    "cartpole": Work("cartpole", 1, 4, 10),
    "spread": Work("spread", 1, 4, 2.5),
    "sumo": Work("sumo-traci", 0, 1, 6),
}


def output_of(*command, home):
    # RLlib's own algorithms leave a folder in HOME.
    environment = os.environ | {"HOME": home, "OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, *command], env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def convoy_speed(env, work, scratch):
    keys = f"env={env}", f"stop.iterations={work.warm_up + work.iterations}", f"run_dir='{scratch}/run'"
    output_of(HERE.parent / "src" / "main.py", "experiment=reference", *keys, home=scratch)
    rows = [{"env_steps": 0, "seconds": 0}, *read_metrics(Path(scratch, "run"))]
    start, end = rows[work.warm_up], rows[-1]
    return (end["env_steps"] - start["env_steps"]) / (end["seconds"] - start["seconds"])


def peer_speed(work, scratch):
    output = output_of(HERE / "peers" / "stock_rllib.py", work.peer_task, str(work.iterations), home=scratch)
    return float(output.split()[-1])


def spread(speeds):
    return f"{statistics.median(speeds):,.1f} ({min(speeds):,.1f} to {max(speeds):,.1f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Work | Convoy, env steps/s | RLlib's own PPO | Ratio | Target |\n|---|---|---|---|---|")
    met = True
    for env in options.envs:
        work, ours, theirs = WORK[env], [], []
        for _ in range(options.repeats):
            with tempfile.TemporaryDirectory() as scratch:
                ours.append(convoy_speed(env, work, scratch))
                theirs.append(peer_speed(work, scratch))
        ratio = statistics.median(ours) / statistics.median(theirs)
        met &= ratio >= work.target
        print(f"| {work.peer_task} | {spread(ours)} | {spread(theirs)} | {ratio:.1f} | {work.target} |", flush=True)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
