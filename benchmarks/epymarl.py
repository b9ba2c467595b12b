"""experiment=epymarl beside EPyMARL itself, on level-based foraging: their speeds, and what they learn.

Exits with 1 if a figure misses its goal. Called again with the same folder, `returns` goes on where it stopped.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

import trainers
from convoy.config.differences import by_dotted_key
from convoy.runs.metrics import read_metrics
from measure import cpu_seconds, median_and_range, print_head, print_row, steady_cost
from results import train

# Where the paper's settings for foraging are not EPyMARL's defaults.
PAPER = {
    "qmix": {
        "use_rnn": True,
        "hidden_dim": 64,
        "lr": 0.0003,
        "epsilon_anneal_time": 200_000,
        "evaluation_epsilon": 0.05,
        "target_update_interval_or_tau": 0.01,
    },
    "mappo": {"use_rnn": False, "standardise_rewards": False},
    "coma": {},
}
TIMED_MAP, SMALL_MAP = "Foraging-10x10-3p-3f-v3", "Foraging-5x5-2p-1f-coop-v3"
TIMED_STEPS = {"mappo": (25_000, 100_000), "qmix": (5_000, 25_000)}
LEAST_RATIO, MOST_GAP = {"mappo": 12, "qmix": 4}, 0.1


def our_keys(algorithm, task):
    return ["experiment=epymarl", "env=foraging", f"env.id={task}", f"algo={algorithm}", "wandb.mode=disabled"]


def their_keys(algorithm, task, **keys):
    usual = {"env_args.key": f"lbforaging:{task}", "env_args.time_limit": 50, "use_cuda": False}
    return usual | PAPER[algorithm] | keys


def speed(options):
    """Both are timed over the same env steps. EPyMARL's time is a longer run's less a shorter one's."""
    met = True
    print_head(f"Env steps a CPU second on {TIMED_MAP}", "Convoy", "EPyMARL", "Ratio")
    for algorithm in (name for name in options.algorithms if name in TIMED_STEPS):
        first, last = options.timed_steps or TIMED_STEPS[algorithm]
        alone = "eval.at_start=false", "eval.every_env_steps=null", "checkpoint.seconds=3600", "cluster.runners=0"
        convoy = trainers.on_one_core(trainers.convoy(*our_keys(algorithm, TIMED_MAP), *alone))
        keys = their_keys(algorithm, TIMED_MAP, test_nepisode=10, test_interval=10**9, seed=0)
        peers = [trainers.epymarl(options.checkout, algorithm, keys | {"t_max": steps}) for steps in (first, last)]
        ours, theirs = [], []
        for _ in range(options.repeats):
            ours.append(1 / steady_cost(convoy, "env_steps", first, last))
            short, long = (cpu_seconds(trainers.on_one_core(peer)) for peer in peers)
            theirs.append((last - first) / (long - short))
        ratio = statistics.median(ours) / statistics.median(theirs)
        met &= ratio >= LEAST_RATIO[algorithm]
        print_row(algorithm, median_and_range(ours), median_and_range(theirs), f"{ratio:.1f}")
    return met


def our_returns(options, algorithm, seed):
    """At a half of the steps, and at their end."""
    run_dir = options.runs / f"{algorithm}-{options.steps}-{seed}"
    budget = f"stop.env_steps={options.steps}", f"eval.every_env_steps={options.steps // 2}", "eval.episodes=0"
    if not train(run_dir, [*our_keys(algorithm, SMALL_MAP), *budget, "checkpoint.replay=false", f"seed={seed}"]):
        sys.exit(2)
    return [row["selection/return"] for row in read_metrics(run_dir) if "selection/return" in row][1:3]


def their_returns(options, algorithm, seed):
    """It evaluates after its first batch, of up to 500 steps, and counts each interval from the last evaluation."""
    budget = {"t_max": options.steps + 1000, "test_interval": options.steps // 2 - 500}
    keys = their_keys(algorithm, SMALL_MAP, **budget, log_interval=1, seed=seed)
    folders = options.checkout, options.runs / "epymarl"
    if not finished_run(folders, algorithm, keys):
        cpu_seconds(trainers.epymarl(options.checkout, algorithm, keys), folders[1])
    metrics = json.loads((finished_run(folders, algorithm, keys) / "metrics.json").read_bytes())
    return metrics["test_return_mean"]["values"][1:3]


def finished_run(folders, algorithm, keys):
    """Sacred's folder of a run of EPyMARL that was given these very keys, or None."""
    for file in (
        file for folder in folders for file in sorted(folder.glob(f"results/sacred/{algorithm}/*/*/run.json"))
    ):
        try:
            run = json.loads(file.read_bytes())
        except ValueError:  # it is being written
            continue
        if run["status"] == "COMPLETED" and by_dotted_key(run["meta"].get("config_updates", {})) == keys:
            return file.parent
    return None


def returns(options):
    met = True
    print_head(f"Mean return on {SMALL_MAP}", "Env steps", "Convoy", "EPyMARL", "Difference")
    for algorithm in options.algorithms:
        by_seed = ([side(options, algorithm, seed) for seed in options.seeds] for side in (our_returns, their_returns))
        by_time = (zip(*side, strict=True) for side in by_seed)
        for steps, *sides in zip((options.steps // 2, options.steps), *by_time, strict=True):
            gap = statistics.mean(sides[0]) - statistics.mean(sides[1])
            met &= abs(gap) <= MOST_GAP
            cells = (f"{statistics.mean(side):.2f} ({', '.join(f'{it:.2f}' for it in side)})" for side in sides)
            print_row(algorithm, f"{steps:,}", *cells, f"{gap:+.2f}")
    return met


def main():
    parts = {"speed": speed, "returns": returns}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of github.com/uoe-agents/epymarl")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--algorithms", nargs="+", choices=PAPER, default=list(PAPER))
    parser.add_argument("--repeats", type=int, default=3, help="for speed")
    parser.add_argument("--timed-steps", nargs=2, type=int, metavar=("FIRST", "LAST"), help="for speed")
    parser.add_argument("--runs", type=Path, default=trainers.ROOT / "outputs/epymarl", help="the folder for returns")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="for returns")
    parser.add_argument("--steps", type=int, default=150_000, help="for returns")
    options = parser.parse_args()
    options.checkout, options.runs = options.checkout.resolve(), options.runs.resolve()
    if not (options.checkout / "src/config/algs").is_dir():
        parser.error(f"{options.checkout} is no checkout of EPyMARL, since it has no src/config/algs.")
    missed = [name for name in options.parts if not parts[name](options)]
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
