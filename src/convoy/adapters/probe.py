"""Tries an environment out before a run depends on it."""

import time

from convoy.adapters.build import EnvRecipe
from convoy.adapters.checked_batch import CheckedBatch
from convoy.adapters.dict_batch import DictBatch
from convoy.adapters.random_actions import random_controller
from convoy_envs.batch_env import EnvSpec
from convoy_envs.refusal import Refusal, suggest

SECONDS = 1.5
ENOUGH_STEPS, ENOUGH_EPISODES = 200, 2
MOST_STEPS = 2_000
MOST_STEPS_OF_A_LONE_SIMULATOR = 5


def probe(recipe: EnvRecipe, metric: str = "return") -> tuple[EnvSpec, list[str]]:
    """Step one copy with random legal actions, checking all that it says. Returns its spec, and notes to print.

    `metric` is the one that is to choose the best checkpoint.
    """
    env = recipe.batch(1)
    try:
        checked = env if isinstance(env, CheckedBatch | DictBatch) else CheckedBatch(recipe.name, env, 1)
        most_steps = MOST_STEPS_OF_A_LONE_SIMULATOR if recipe.one_per_process else MOST_STEPS
        control = random_controller(env.spec, [0])
        step = checked.reset([0])
        deadline = time.process_time() + SECONDS, time.monotonic() + 2 * SECONDS
        steps = episodes = 0
        reported = {"return", "length", *(recipe.env.get("metrics") or ())}
        while steps < most_steps and (steps < ENOUGH_STEPS or episodes < ENOUGH_EPISODES):
            step = checked.step(control(step))
            steps += 1
            episodes += int(step.episode_end[0])
            reported.update(step.metrics.get(0, ()))
            if time.process_time() > deadline[0] or time.monotonic() > deadline[1]:
                break

        if episodes and metric.removeprefix("env/") not in reported and not metric.startswith("return/"):
            raise Refusal(f"checkpoint.metric={metric} is not among the results. {suggest(metric, sorted(reported))}")
        notes = recipe.notes(env)
        if steps == MOST_STEPS and not episodes and recipe.env.get("max_steps", 0) is None:
            notes.append(f"No episode ended in {steps} random steps. If episodes never end, set env.max_steps.")
        for key in env.unseen_metrics() if isinstance(env, DictBatch) else ():
            notes.append(f"env.metrics names {key!r}, which no info held in {steps} random steps. Is it spelt right?")
        return env.spec, notes
    finally:
        env.close()
