"""Prints how fast simple_spread steps through the adapter, beside the bare environment: 32 copies, by CPU time."""

import time
from collections import Counter

import numpy as np
import pettingzoo

from convoy.adapters.build import EnvRecipe
from convoy.config.compose import compose

COPIES, STEPS = 32, 100


def main() -> None:
    recipe = EnvRecipe(dict(compose("env=spread").env))
    adapted = {"adapter": recipe.batch(COPIES, state=False), "adapter with state": recipe.batch(COPIES)}
    bare = [pettingzoo.make("parallel", recipe.env["id"]) for _ in range(COPIES)]
    for env in adapted.values():
        env.reset(range(COPIES))
    for seed, env in enumerate(bare):
        env.reset(seed=seed)

    def step_bare(actions):
        for env, moves in zip(bare, actions[0].tolist(), strict=True):
            env.step(dict(zip(env.agents, moves, strict=True)))
            if not env.agents:
                env.reset()

    steppers = {"bare": step_bare} | {name: env.step for name, env in adapted.items()}
    seconds = Counter()
    for actions in np.random.default_rng(0).integers(5, size=(STEPS, COPIES, 3)):
        for name, step in steppers.items():  # in turn, so that all meet the same load
            start = time.process_time()
            step([actions])
            seconds[name] += time.process_time() - start
    for name, spent in seconds.items():
        print(f"{name}: {COPIES * STEPS / spent:.0f} env steps a second, {seconds['bare'] / spent:.0%}")


if __name__ == "__main__":
    main()
