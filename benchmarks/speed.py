"""Convoy beside RLlib's own PPO, BenchMARL, JaxMARL and the simulator alone: in turns, each in a fresh process.

Use an idle machine.
"""

import argparse
import statistics
from functools import partial
from typing import NamedTuple

import torch

from measure import in_turns, measure, median_and_range, print_head, print_row
from trainers import alone, benchmarl, convoy, jax_ippo, on_one_core, rllib

ITERATIONS = 5  # the same for all, since the cost of a step changes as the policy learns
reference = partial(convoy, "experiment=reference", f"stop.iterations={ITERATIONS}")
VMAS = "env=vmas", "env.id=simple_spread", "env.max_steps=25", "+env.kwargs.continuous_actions=false"
COMPILED = "env.backend=torch", "cluster.compile=true"
SPREAD = "env=spread", "stop.env_steps=48_000", "eval.episodes=0", "eval.every_env_steps=null", "wandb.mode=disabled"
ON_A_GPU = "cluster.device=cuda", "env.copies=1024", "algo.batch_size=25600", "stop.iterations=22"
BENCHMARL_ON_A_GPU = {f"{part}_device": "cuda" for part in ("sampling", "train", "buffer")} | {
    "on_policy_n_envs_per_worker": 1024,
    "on_policy_collected_frames_per_batch": 25600,
    "on_policy_minibatch_size": 6400,
}


class Work(NamedTuple):
    trainers: dict
    ratios: list  # the pairs (ours, theirs) whose speeds are compared
    warm_up: int = 1  # iterations left out


WORK = {
    "cartpole": Work(
        {
            "ppo": reference("env=cartpole"),
            "ppo, compiled": reference("env=cartpole", *COMPILED),
            "RLlib's PPO": rllib("cartpole", ITERATIONS - 1),
            "simulator alone": alone("cartpole", 50),
        },
        [("ppo, compiled", "RLlib's PPO")],
    ),
    "spread": Work(
        {
            "ppo": reference("env=spread"),
            "RLlib's PPO": rllib("spread", ITERATIONS - 1),
            "BenchMARL's IPPO": benchmarl("ippo", "mpe2", ITERATIONS),
            "simulator alone": alone("spread", ITERATIONS),
        },
        [("ppo", "RLlib's PPO"), ("ppo", "BenchMARL's IPPO"), ("ppo", "simulator alone")],
    ),
    "tensor_spread": Work(
        {
            "ppo": on_one_core(reference("env=spread", "env.backend=torch", "stop.iterations=22")),
            "ppo, compiled": on_one_core(reference("env=spread", *COMPILED, "stop.iterations=22")),
            "JAX's IPPO": on_one_core(jax_ippo(22)),
        },
        [("ppo, compiled", "JAX's IPPO")],
        warm_up=2,
    ),
    "runners": Work(
        {
            "no runners": convoy(*SPREAD),
            "auto": convoy(*SPREAD, "cluster.runners=auto"),
            "auto, with lag": convoy(*SPREAD, "cluster.runners=auto", "algo.lag=1"),
        },
        [("auto", "no runners")],
    ),
    "gpu": Work(
        {
            "ppo, compiled": reference("env=spread", *COMPILED, *ON_A_GPU),
            "JAX's IPPO": jax_ippo(22, copies=1024, steps=25, device="gpu"),
            "ppo on VMAS": reference(*VMAS, "cluster.compile=true", *ON_A_GPU),
            "BenchMARL's IPPO": benchmarl("ippo", "vmas", 22, settings=BENCHMARL_ON_A_GPU),
        },
        [("ppo, compiled", "JAX's IPPO"), ("ppo on VMAS", "BenchMARL's IPPO")],
        warm_up=2,
    ),
    "vmas": Work(
        {
            "ppo": reference(*VMAS),
            "BenchMARL's IPPO": benchmarl("ippo", "vmas", ITERATIONS),
            "cc_ppo": reference(*VMAS, "algo=cc_ppo"),
            "BenchMARL's MAPPO": benchmarl("mappo", "vmas", ITERATIONS),
            "simulator alone": alone("vmas", ITERATIONS),
        },
        [("ppo", "BenchMARL's IPPO"), ("cc_ppo", "BenchMARL's MAPPO")],
    ),
    "sumo": Work(
        {
            "ppo": reference("env=sumo", "stop.iterations=1"),
            "RLlib's PPO": rllib("sumo", 1),
        },
        [("ppo", "RLlib's PPO")],
        warm_up=0,
    ),
}

SOLVED = 4 * 475  # the four poles' return, as a mean over the latest 32 training episodes
# For each, the best of the settings tried from seed 10 on. RLlib's tuned example was among its own.
PPO_AT_ITS_BEST = (
    "env=cartpole model.hidden=[32] model.agent_id=false algo.batch_size=1024 algo.lr=2e-2 algo.gamma=0.98 "
    f"algo.epochs=2 algo.entropy=0 stop.return={SOLVED} eval.episodes=0 eval.every_env_steps=null wandb.mode=disabled"
)
RLLIB_AT_ITS_BEST = {
    "model": {"fcnet_hiddens": [32]},
    "train_batch_size_per_learner": 1024,
    "minibatch_size": 1024,
    "lr": 1e-2,
    "gamma": 0.98,
    "lambda_": 0.95,
    "grad_clip": 0.5,
    "use_kl_loss": False,
    "vf_clip_param": 1e6,
}


def equal_work(name, repeats):
    if name == "gpu" and not torch.cuda.is_available():
        print("\ngpu: not run, since PyTorch finds no GPU.")
        return
    work, speeds = WORK[name], {}
    print_head(name, "Env steps/s", "Start-up, s", "Peak memory, GiB")
    for trainer, runs in in_turns(work.trainers, repeats).items():
        speeds[trainer] = [run.speed(work.warm_up) for run in runs]
        print_row(trainer, median_and_range(speeds[trainer], 1 if name == "sumo" else 0), *overheads(runs))
    print()
    for ours, theirs in work.ratios:
        print_ratio(f"{ours} / {theirs}", speeds[ours], speeds[theirs])


def race(repeats):
    """Each at its best settings, on a new seed in each turn."""
    ours, theirs = [], []
    for seed in range(repeats):
        ours.append(measure(convoy(*PPO_AT_ITS_BEST.split(), f"seed={seed}")))
        theirs.append(measure(rllib("cartpole", 300, seed=seed, stop_return=SOLVED, settings=RLLIB_AT_ITS_BEST)))
    print_head("cartpole to 475 a pole", "Training, s", "Env steps", "Start-up, s", "Peak memory, GiB")
    seconds = {}
    for trainer, runs in {"ppo": ours, "RLlib's PPO": theirs}.items():
        seconds[trainer] = [run.seconds_to(SOLVED) for run in runs]
        steps = median_and_range([run.rows[-1]["env_steps"] for run in runs])
        print_row(trainer, median_and_range(seconds[trainer], 1), steps, *overheads(runs))
    print()
    print_ratio("RLlib's time / ppo's", seconds["RLlib's PPO"], seconds["ppo"])


def overheads(runs):
    return median_and_range([run.start_up for run in runs], 1), f"{statistics.median(run.memory for run in runs):.2f}"


def print_ratio(name, numerators, denominators):
    print(f"- {name}: {statistics.median(numerators) / statistics.median(denominators):.2f}", flush=True)


def main():
    parts = {name: partial(equal_work, name) for name in WORK} | {"race": race}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=parts, default=list(parts), help="race is cartpole's time to 475")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for name in options.envs:
        parts[name](options.repeats)


if __name__ == "__main__":
    main()
