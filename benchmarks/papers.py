"""Trains each algorithm with its defaults and with the keys that restore its paper's form, and prints both returns.

Name the rows to run, or none for all. Exits with 1 if a default is worse by more than two standard errors.
"""

import argparse
import statistics
import sys
import tempfile
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import convoy
from measure import print_head, print_row

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for its matrix games

SPREAD = "env=spread env.backend=torch"
PEAK = "env=custom env.factory=toy_envs.matrix.MatrixGame +env.kwargs.payoff=[[8,-12,-12],[-12,0,0],[-12,0,0]]"
TASKS = {"spread": SPREAD, "peak": f"{PEAK} algo.epsilon=1 algo.warmup=0 algo.updates=50 algo.lr=3e-3"}

DQN = "algo.td_lambda=0 algo.double_q=false algo.target_rate=1 algo.target_period=200 algo.standardise_rewards=false"
QPLEX = "algo.mixer._target_=convoy.models.mixers.QPLEXMixer"
A2C = "algo.minibatches=1 algo.gae_lambda=1 algo.normalise_advantages=false algo.normalise_values=false"
STATE_ALONE = "+algo.critic.own_observation=false"
RAW = "algo.standardise_rewards=false"
ROWS = {  # by algorithm: its task and env steps, and the keys
    "ippo": ("spread", 32_000, "algo.normalise_values=false"),
    "mappo": ("spread", 32_000, "algo.critic_lr=${algo.lr}"),
    "happo": ("spread", 16_000, STATE_ALONE),
    "mat": ("spread", 16_000, "algo.epochs=15 algo.minibatches=1 algo.clip=0.05"),
    "maa2c": ("spread", 48_000, f"{A2C} {STATE_ALONE}"),
    "coma": ("spread", 48_000, "algo.minibatches=1 algo.normalise_advantages=false algo.normalise_values=false"),
    "qmix": ("spread", 16_000, DQN),
    "qplex": ("peak", 5120, QPLEX),
    "pqn": ("spread", 32_000, RAW),
    "masac": ("spread", 8000, f"{RAW} algo.target_entropy=0.98"),
    "maddpg": ("spread", 8000, RAW),
}


def score(*overrides):
    """The last policy's return, on episodes that it has not seen."""
    quiet = "eval.every_env_steps=null eval.episodes=128 checkpoint.replay=false wandb.mode=disabled"
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()):
        words = " ".join([*overrides, quiet, "cluster.runners=0 cluster.compile=false"]).split()
        return convoy.train(convoy.compose(*words, f"run_dir='{folder}'"))["eval"]["return"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=" ".join(ROWS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    parser.add_argument("--longer", type=int, default=1, help="multiplies the env steps")
    arguments = parser.parse_args()
    if set(arguments.rows) - set(ROWS) or len(set(arguments.seeds)) < 2 or arguments.longer < 1:
        parser.error(f"Give rows among {' '.join(ROWS)}, two or more seeds, and a --longer of at least 1.")

    print_head("Algorithm", "Task", "Env steps", "Ours", "With the paper's keys", "Ours is")
    verdicts = []
    for name in arguments.rows or ROWS:
        task, steps, keys = ROWS[name]
        steps *= arguments.longer
        run = TASKS[task], f"algo={name}", f"stop.env_steps={steps}"
        ours, theirs = ([score(*run, own, f"seed={seed}") for seed in arguments.seeds] for own in ("", keys))
        gain = statistics.mean(ours) - statistics.mean(theirs)
        error = ((statistics.variance(ours) + statistics.variance(theirs)) / len(ours)) ** 0.5
        verdicts.append("level" if abs(gain) <= 2 * error else "better" if gain > 0 else "worse")
        cells = (f"{statistics.mean(it):.1f} ±{statistics.stdev(it):.1f}" for it in (ours, theirs))
        print_row(name, task, f"{steps:,}", *cells, verdicts[-1])
    return "worse" in verdicts


if __name__ == "__main__":
    sys.exit(main())
