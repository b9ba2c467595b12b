"""Diagnoses runs that fail for a known cause, and runs that learn.

Exits with 1 if a cause is not named first, its overrides do not help, or a run that learns is given a cause.
Called again with the same folder, it goes on where it stopped.
"""

import argparse
import sys
from pathlib import Path

from measure import print_head, print_row
from results import train

TOY = "env=custom env.factory=toy_envs.troubles."
ALIKE = "cluster.runners=0", "cluster.compile=false", "wandb.mode=disabled", "checkpoint.replay=false"
RISING = "still rising"
FAILURES = {  # the overrides, words of the cause, and a return that counts as learned
    "late-reward": (f"{TOY}Savings stop.env_steps=200000", "later than the discount", 19),
    "lock": (f"{TOY}Lock stop.env_steps=30000", "no reward", 1.9),
    "recall": (f"{TOY}Recall stop.env_steps=30000", "needs a memory", 1.9),
    "no-velocity": (
        "env=cartpole env.hide_velocity=true model=mlp use_tuned=false stop.env_steps=100000",
        "memory",
        1000,
    ),
    "whisper": (f"{TOY}Whisper stop.env_steps=20000", "a teammate sees", 1.9),
    "chairs": (f"{TOY}Chairs model.agent_id=false stop.env_steps=20000", "different roles", 2.9),
    "high-rate": ("env=cartpole use_tuned=false algo.lr=0.3 stop.env_steps=60000", "too large", 1800),
    "short": ("env=foraging env.id=Foraging-8x8-2p-2f-v3 stop.env_steps=40000", RISING, 0.9),
}
LEARNERS = {  # the overrides, and the env steps of most algorithms and of SAC
    "cartpole": ("env=cartpole", 80_000, 20_000),
    "drone": ("env=drone", 60_000, 20_000),
    "two_step": ("env=two_step", 20_000, 10_000),
    "spread": ("env=spread env.backend=torch", 60_000, 10_000),
    "foraging": ("env=foraging env.id=Foraging-5x5-2p-1f-v3", 250_000, 100_000),
}
ALGORITHMS = "ppo", "mappo", "ia2c", "iql", "qmix", "isac"


def run(options, name, overrides):
    return train(options.runs.resolve() / f"{name}-{options.seed}", [*ALIKE, f"seed={options.seed}", *overrides])


def failures(options):
    print_head("Run", "Return", "First cause", "Return with its overrides")
    for name, (overrides, words, goal) in FAILURES.items():
        before = run(options, name, overrides.split())
        first, *_ = before["diagnosis"] or [{"cause": "none", "try": []}]
        after = run(options, f"{name}-again", [*overrides.split(), *first["try"]])["eval"]["return"]
        print_row(name, f"{before['eval']['return']:,.2f}", first["cause"], f"{after:,.2f}")
        yield words in first["cause"] and before["eval"]["return"] < goal <= after


def learners(options):
    """A run has learned if its gain over random play is beyond the 95% interval."""
    print_head("Environment", "Algorithm", "Has learned", "Diagnosis")
    for env, (overrides, *budgets) in LEARNERS.items():
        for algo in ALGORITHMS:
            keys = f"algo={algo}", f"stop.env_steps={budgets[algo == 'isac']}"
            summary = run(options, f"{env}-{algo}", [*overrides.split(), *keys])
            has_learned = summary["baselines"]["random"]["policy_gap"]["ci95"][0] > 0
            causes = [finding["cause"] for finding in summary["diagnosis"]]
            print_row(env, algo, has_learned, "; ".join(causes))
            yield has_learned and all(RISING in cause for cause in causes)


def main():
    parts = {"failures": failures, "learners": learners}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="the folder for the runs")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args()
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    met = [is_met for part in options.parts for is_met in parts[part](options)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
