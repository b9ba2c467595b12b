"""A simulator alone, with random actions and no learning, in iterations of the reference work's size."""

import argparse
from functools import partial

import numpy as np
from logbook import Logbook

COPIES, STEPS = 32, 100


def cartpole():
    from convoy_envs.cartpole import CartPole

    env = CartPole(COPIES, n_agents=4, hide_velocity=False)
    env.reset(range(COPIES))
    return lambda actions: env.step([actions]), (2, 4)


def spread():
    """mpe2's parallel environment, just as it comes."""
    from mpe2 import simple_spread_v4

    envs = [simple_spread_v4.parallel_env() for _ in range(COPIES)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)

    def step(actions):
        for env, own in zip(envs, actions.tolist(), strict=True):
            env.step(dict(zip(env.agents, own, strict=True)))
            if not env.agents:
                env.reset()

    return step, (5, 3)


def vmas_spread():
    import torch
    import vmas

    env = vmas.make_env("simple_spread", COPIES, continuous_actions=False, max_steps=25, seed=0)

    def step(actions):
        _, _, done, _ = env.step(list(torch.from_numpy(actions).T[..., None]))
        if done.all():
            env.reset()

    return step, (9, 3)


SIMULATORS = {"cartpole": cartpole, "spread": spread, "vmas": vmas_spread}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=SIMULATORS)
    parser.add_argument("iterations", type=int)
    parser.add_argument("--out", required=True, help="a new folder for metrics.jsonl")
    options = parser.parse_args()
    step, (choices, agents) = SIMULATORS[options.task]()
    draw = partial(np.random.default_rng(0).integers, choices, size=(STEPS, COPIES, agents))
    logbook = Logbook(options.out)
    for _ in range(options.iterations):
        for actions in draw():
            step(actions)
        logbook.write(COPIES * STEPS)


if __name__ == "__main__":
    main()
