"""cluster.compile=auto beside true and false: CPU seconds an iteration, once a run with a long budget has warmed up.

Exits with 1 if auto is ever a tenth slower than the quicker of the two.
"""

import argparse
import statistics
import sys

import trainers
from measure import median_and_range, print_head, print_row, steady_cost

MOST_RATIO = 1.1
SPREAD, FORAGING = "env=spread env.backend=torch", "env=foraging env.id=Foraging-15x15-3p-5f-v3"
WIDE = "model.hidden=[128,128] model.memory=0"
# Each has its overrides, and how many of its iterations take about as long as one of PPO's.
PAIRS = {
    "ppo-tanh": (f"{SPREAD} algo=ppo model.activation=tanh", 1),
    "ppo-gru": (f"{SPREAD} algo=ppo model=gru", 1),
    "mappo-wide-relu": (f"{FORAGING} algo=mappo {WIDE} model.activation=relu", 1),
    "mappo-wide-tanh": (f"{FORAGING} algo=mappo {WIDE} model.activation=tanh", 1),
    "mappo-epymarl": (f"{FORAGING} algo=mappo experiment=epymarl", 5),
    "maa2c-attention": (f"{SPREAD} algo=maa2c model=agent_attention", 5),
    "mat": (f"{SPREAD} algo=mat", 1),
    "pqn-layer-norm": (f"{SPREAD} algo=pqn", 2),
    "vdn-relu": (f"{SPREAD} algo=vdn model.activation=relu", 5),
    "qmix-gru-epymarl": (f"{FORAGING} algo=qmix experiment=epymarl", 10),
    "masac-wide-relu": (f"{SPREAD} algo=masac {WIDE} model.activation=relu", 5),
    "maddpg-elu": (f"{SPREAD} algo=maddpg model.activation=elu", 5),
}
ONLY_TRAINING = (
    "stop.env_steps=10_000_000 eval.at_start=false eval.every_env_steps=null checkpoint.seconds=3600 "
    "checkpoint.replay=false cluster.runners=0 wandb.mode=disabled"
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", nargs="+", choices=PAIRS, default=list(PAIRS))
    parser.add_argument("--warm-up", type=int, default=15, help="iterations of PPO, and more of quicker algorithms")
    parser.add_argument("--iterations", type=int, default=25, help="that are timed, counted in the same way")
    parser.add_argument("--repeats", type=int, default=3)
    options, met = parser.parse_args(), True
    print_head("CPU ms an iteration", "`false`", "`true`", "`auto`", "`auto` over the quicker")
    for name in options.pairs:
        overrides, scale = PAIRS[name]
        span = scale * options.warm_up, scale * (options.warm_up + options.iterations)
        costs = {"false": [], "true": [], "auto": []}
        for _ in range(options.repeats):
            for choice, own in costs.items():
                trainer = trainers.convoy(*overrides.split(), *ONLY_TRAINING.split(), f"cluster.compile={choice}")
                own.append(1000 * steady_cost(trainer, "iteration", *span))
        *fixed, auto = map(statistics.median, costs.values())
        met &= auto <= MOST_RATIO * min(fixed)
        print_row(name, *(median_and_range(own, 1) for own in costs.values()), f"{auto / min(fixed):.2f}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
