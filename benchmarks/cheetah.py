"""HalfCheetah: as one agent, beside Stable-Baselines3 with the same settings, and as two agents with three joints each.

Exits with 1 if a figure misses its goal. Called again with the same folder, it goes on where it stopped.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

import trainers
from convoy.runs.folder import RunFolder
from measure import cpu_seconds, print_head, print_row
from results import train

STEPS = {"ppo": 1_000_000, "isac": 100_000}
TEAMS = {"mappo": "ppo", "happo": "ppo", "masac": "isac", "hasac": "isac", "matd3": "isac"}  # with whom each compares
PEERS = {"sb3-ppo": "ppo", "sb3-sac": "isac"}
OF_THE_PEER, OF_ONE_AGENT = 0.9, 0.5
ALIKE = (
    *("env=mamujoco", "shared_reward=true", "cluster.runners=0", "wandb.mode=disabled"),
    *("eval.every_env_steps=null", "eval.greedy=true"),  # the last policy, as in Stable-Baselines3
)


def folder_of(options, job, seed):
    return options.runs.resolve() / f"{job}-{seed}"


def run_ours(options, job, seed):
    agents = "2x3" if job in TEAMS else "null"
    steps = round(STEPS[TEAMS.get(job, job)] * options.share)
    keys = f"env.kwargs.agent_conf={agents}", f"algo={job}", f"seed={seed}", f"stop.env_steps={steps}"
    if not train(folder_of(options, job, seed), [*ALIKE, *keys, *options.overrides]):
        sys.exit(2)


def run_peer(options, job, seed):
    """It reads its settings from our run's saved config. It cannot resume a run, but does not repeat one."""
    if not summary_of(options, job, seed):
        run_ours(options, PEERS[job], seed)
        config = RunFolder(folder_of(options, PEERS[job], seed)).config()
        cpu_seconds(trainers.stable_baselines3(config), folder_of(options, job, seed))


def summary_of(options, job, seed):
    """None unless the run has finished."""
    file = folder_of(options, job, seed) / "summary.json"
    summary = json.loads(file.read_bytes()) if file.exists() else {}
    return summary if summary.get("eval") and summary.get("status", "finished") == "finished" else None


def print_table(options, seeds):
    """Of the runs that have finished. Returns whether they meet their goals."""
    found = {job: [it for seed in own if (it := summary_of(options, job, seed))] for job, own in seeds.items()}
    means = {job: statistics.mean(run["eval"]["return"] for run in runs) for job, runs in found.items() if runs}
    goals = {ours: (peer, OF_THE_PEER) for peer, ours in PEERS.items()}
    goals |= {team: (alone, OF_ONE_AGENT) for team, alone in TEAMS.items()}
    met = True
    print_head("Trainer", "Agents", "Env steps", "Mean return", "By seed", "Training, s", "Share")
    for job, mean in means.items():
        runs, (other, least), share = found[job], goals.get(job, (None, 0)), ""
        if means.get(other, 0) > 0:  # or a share would say nothing
            met &= mean >= least * means[other]
            share = f"{mean / means[other]:.2f} of {other}"
        by_seed = ", ".join(f"{run['eval']['return']:.0f}" for run in runs)
        steps, seconds = (f"{statistics.mean(run[key] for run in runs):,.0f}" for key in ("env_steps", "seconds"))
        print_row(job, 1 + (job in TEAMS), steps, f"{mean:,.0f}", by_seed, seconds, share)
    return met


def main():
    jobs = [*STEPS, *PEERS, *TEAMS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="the folder for the runs")
    parser.add_argument("--jobs", nargs="*", choices=jobs, default=jobs, help="none only prints the table")
    parser.add_argument("--seeds", nargs="+", type=int, help="the default is 0 and 1 for one agent, and 0 for two")
    parser.add_argument("--share", type=float, default=1.0, help="of the budgets")
    parser.add_argument("--overrides", nargs="+", default=[], help="for Convoy's runs, and so for the peer's")
    options = parser.parse_args()
    seeds = {job: options.seeds or ([0] if job in TEAMS else [0, 1]) for job in jobs}
    for job in options.jobs:
        for seed in seeds[job]:
            (run_peer if job in PEERS else run_ours)(options, job, seed)
    return 0 if print_table(options, seeds) else 1


if __name__ == "__main__":
    sys.exit(main())
