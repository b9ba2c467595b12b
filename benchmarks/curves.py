"""Learning curves on mpe2's simple_spread: ppo, cc_ppo and qmix beside RLlib's own PPO and BenchMARL's MAPPO.

It trains what RUNS does not hold yet, then draws RUNS/spread.png and prints a table. All curves are of training
episodes. Exits with 1 if ppo is behind RLlib at equal steps, or our best is not ahead of BenchMARL at equal time.
"""

import argparse
import shutil
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from convoy.runs.metrics import read_metrics
from measure import measure, median_and_range, print_head, print_row
from trainers import benchmarl, convoy, rllib

STEPS, BATCH = 1_000_000, 1600
WINDOW = 50_000  # env steps that a point is the mean over
BENCHMARL_SECONDS = 600  # longer than our million steps take
OURS = ("ppo", "cc_ppo", "qmix")

# The peers get the batch, epochs and discounts of conf/tuned/spread.yaml, which suit the task better than their own.
RLLIB = {
    "train_batch_size_per_learner": BATCH,
    "minibatch_size": 3 * BATCH // 4,  # of agent steps
    "num_epochs": 8,
    "gamma": 0.9,
    "lambda_": 0.8,
    "lr": 2e-3,
    "clip_param": 0.2,
    "entropy_coeff": 0.01,
    "grad_clip": 0.5,
    "use_kl_loss": False,
    "vf_clip_param": 1e6,  # its default of 10 stops the critic from learning returns of this size
}
BENCHMARL = {
    "on_policy_collected_frames_per_batch": BATCH,
    "on_policy_minibatch_size": BATCH // 4,
    "on_policy_n_minibatch_iters": 8,
    "gamma": 0.9,
    "lmbda": 0.8,
    "lr": 2e-3,
    "entropy_coef": 0.01,
}
NAMES = {name: name for name in OURS} | {"rllib": "RLlib's PPO", "benchmarl": "BenchMARL's MAPPO"}


def trainer(name, seed):
    if name == "rllib":
        return rllib("spread", STEPS // BATCH - 1, seed=seed, settings=RLLIB)
    if name == "benchmarl":
        return benchmarl("mappo", "mpe2", STEPS // BATCH, seed=seed, seconds=BENCHMARL_SECONDS, settings=BENCHMARL)
    return convoy("env=spread", f"algo={name}", f"seed={seed}", "wandb.mode=disabled")


def train(folder, name, seed):
    """A run gets its name only when it is whole."""
    if not (whole := folder / f"{name}-{seed}").exists():
        shutil.rmtree(partial := folder / f".{whole.name}", ignore_errors=True)
        measure(trainer(name, seed), partial)
        partial.rename(whole)


def curve(run_dir):
    """Env steps, seconds and the mean return of the last WINDOW steps, each by iteration."""
    rows = [row for row in read_metrics(run_dir) if row["train/return"] is not None]
    steps, seconds, returns = (np.array([row[key] for row in rows]) for key in ("env_steps", "seconds", "train/return"))
    means = [returns[(steps > now - WINDOW) & (steps <= now)].mean() for now in steps]
    return {"env steps": steps, "seconds of training": seconds, "return": np.array(means)}


def returns_at(curves, axis, points):
    """[seeds, points], and NaN after a run's end."""
    return np.array([np.interp(points, it[axis], it["return"], right=np.nan) for it in curves])


def draw(curves, path):
    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, axis in zip(figure.subplots(ncols=2, sharey=True), ("env steps", "seconds of training"), strict=True):
        for name, runs in curves.items():
            points = np.linspace(runs[0][axis][0], min(run[axis][-1] for run in runs), 400)
            returns = returns_at(runs, axis, points)
            (line,) = axes.plot(points, returns.mean(0), "-" if name in OURS else "--", label=NAMES[name])
            axes.fill_between(points, returns.min(0), returns.max(0), color=line.get_color(), alpha=0.2, linewidth=0)
        axes.set(xlabel=axis, ylim=(-80, None))
        axes.grid(alpha=0.25)
    by_steps = figure.axes[0]
    by_steps.set_ylabel("return of training episodes")
    by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
    by_steps.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=110)


def compare(curves):
    """Prints the table. Equal time is that of the run which ended first."""
    seconds = min(run["seconds of training"][-1] for runs in curves.values() for run in runs)
    print_head("Trainer", "Seeds", "Env steps", "Training, s", "Return at the end", f"After {seconds:.0f} s")
    final, in_time = {}, {}
    for name, runs in curves.items():
        steps, taken, final[name] = ([run[key][-1] for run in runs] for key in runs[0])
        in_time[name] = returns_at(runs, "seconds of training", seconds)
        metrics = (median_and_range(values, 1) for values in (final[name], in_time[name]))
        print_row(NAMES[name], len(runs), f"{np.median(steps):,.0f}", median_and_range(taken), *metrics)
    level = np.mean(final["ppo"]) >= np.mean(final["rllib"])
    return level and max(in_time[name].mean() for name in OURS) > in_time["benchmarl"].mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, metavar="RUNS", help="a folder that keeps the runs")
    parser.add_argument("--trainers", nargs="*", choices=NAMES, default=list(NAMES), help="those to train now")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    for seed in options.seeds:
        for name in options.trainers:
            train(options.runs.absolute(), name, seed)
    curves = {name: list(map(curve, sorted(options.runs.glob(f"{name}-*")))) for name in NAMES}
    if missing := [name for name, runs in curves.items() if not runs]:
        print(f"The comparison still needs: --trainers {' '.join(missing)}")
        return 0
    draw(curves, options.runs / "spread.png")
    return 0 if compare(curves) else 1


if __name__ == "__main__":
    sys.exit(main())
