"""Tries an environment out before a run depends on it."""

import time
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convoy.adapters.adapt import notes_of
from convoy.adapters.apis.aec import Rounds
from convoy.adapters.apis.gymnasium import RepeatedSimulator
from convoy.adapters.batching.dict_batch import DictBatch
from convoy.adapters.batching.states import UnusableState
from convoy.adapters.build import EnvFactory
from convoy.adapters.checks.checked_batch import CheckedBatch
from convoy.adapters.checks.known_rewards import Known, known_rewards
from convoy.adapters.checks.shared_rewards import were_paid_equally
from convoy.adapters.checks.sides import Play, Sides, find_sides, needs_more_play
from convoy.adapters.layers import layers, own_attribute
from convoy.adapters.random_actions import random_controller
from convoy_envs.batch_env import BatchEnv, EnvSpec, Flags
from convoy_envs.refusal import Refusal, suggest

SECONDS = 1.5
ENOUGH_STEPS, ENOUGH_EPISODES = 200, 2
MOST_STEPS = 2_000
MOST_STEPS_OF_A_LONE_SIMULATOR = 5


@dataclass
class Findings:
    spec: EnvSpec
    notes: list[str]  # to print
    takes_turns_by_choice: bool  # an AEC environment, whose rounds `env.parallelizable` would join
    reward: NDArray[np.float64]  # [steps, N] the environment's own rewards; empty if they cannot be a shared reward
    present: Flags  # [steps, N]
    details: list[str]  # that only `mode=check` prints
    seconds_a_copy: float | None  # for a step, if the copies are stepped one after another
    is_tensor_env: bool
    is_tensor_game: bool  # whose step compiles
    # It is known that teammates are each paid their team's whole reward. The teams are `sides`, or else all agents.
    shared_reward: bool = False
    sides: Sides | None = None
    plugin: Any = None  # the `convoy_plugin` of the environment that was built, which a factory need not repeat


def probe(env_factory: EnvFactory, metric: str = "return", state: bool = True) -> tuple[EnvSpec, list[str]]:
    found = examine(env_factory, metric, state)
    return found.spec, found.notes


def examine(env_factory: EnvFactory, metric: str = "return", state: bool = True) -> Findings:
    """Step one copy with random legal actions, checking all that it says.

    `metric` is the one that is to choose the best checkpoint.
    """
    try:
        return _play(env_factory, metric, state)
    except UnusableState as unusable:  # the state was not declared, so the run can do without it
        found = _play(replace(env_factory, infers_state=False), metric, state)
        found.notes.append(f"The global state is not used, since state() {unusable.args[0]}.")
        return found


def _play(env_factory: EnvFactory, metric: str, state: bool) -> Findings:
    with closing(env_factory.batch(1, state)) as env:
        checked = env if isinstance(env, CheckedBatch | DictBatch) else CheckedBatch(env_factory.name, env, 1)
        most_steps = MOST_STEPS_OF_A_LONE_SIMULATOR if env_factory.one_per_process else MOST_STEPS
        control = random_controller(env.spec, [0])
        step = checked.reset([0])
        deadline = time.process_time() + SECONDS, time.monotonic() + 2 * SECONDS
        steps = episodes = 0
        reported = {"return", "length", *(env_factory.env.get("metrics") or ())}
        rows, seconds, wanted = [], [], ENOUGH_STEPS
        while steps < most_steps and (steps < wanted or episodes < ENOUGH_EPISODES):
            present, actions, started = step.alive[0].copy(), control(step), time.perf_counter()
            step = checked.step(actions)
            seconds.append(time.perf_counter() - started)
            paid = step.reward if step.unwrapped_reward is None else step.unwrapped_reward
            rows.append((paid[0].astype(np.float64), present, step.episode_end[0]))
            steps += 1
            episodes += int(step.episode_end[0])
            reported.update(step.metrics.get(0, ()))
            if time.process_time() > deadline[0] or time.monotonic() > deadline[1]:
                break
            if steps == wanted and needs_more_play(env.spec, _known(env), Play.of(rows)):
                wanted += ENOUGH_STEPS

        reported |= {"exploitability"} if env_factory.can_tell_exploitability else set()
        if episodes and metric.removeprefix("env/") not in reported and not metric.startswith(("return/", "versus/")):
            raise Refusal(f"checkpoint.metric={metric} is not among the results. {suggest(metric, sorted(reported))}")
        notes = notes_of(env)
        if steps == MOST_STEPS and not episodes and env_factory.env.get("max_steps", 0) is None:
            notes.append(f"No episode ended in {steps} random steps. If episodes never end, set env.max_steps.")
        for key in env.unseen_metrics() if isinstance(env, DictBatch) else ():
            notes.append(f"env.metrics names {key!r}, which no info held in {steps} random steps. Is it spelt right?")
        simulator = env.simulators[0] if isinstance(env, DictBatch) else None
        is_aec = isinstance(getattr(simulator, "env", None), Rounds) and not getattr(simulator, "batch_env", None)
        is_ours = env_factory.env["_target_"].startswith("convoy_envs.")  # whose pages say what their return is
        telling = slice(0 if is_ours or (simulator and simulator.splits_rewards) else None)
        known, play = _known(env), Play.of(rows)
        reward, alive = play.reward[telling], play.present[telling]
        in_tensors = getattr(env, "tensor_env", None)
        if env_factory.backend != "numpy":
            in_tensors = env_factory.for_training(1, env.spec)
        one_by_one = (simulator or env_factory.one_per_process) and not in_tensors
        speed = float(np.median(seconds)) if one_by_one else None, bool(in_tensors), hasattr(in_tensors, "transition")
        details = list(getattr(env, "details", ()))
        sides = find_sides(env.spec, known, play)
        teams = list(sides.teams.values()) if sides else [list(range(len(env.spec.agents)))]
        shared = known.shared and max(map(len, teams)) > 1
        if shared and not were_paid_equally(play.reward, play.present, teams):
            shared = False
            notes.append(
                f"{env_factory.name} should have a shared reward, but paid teammates differently in random play."
            )
        plugin = next(filter(None, (own_attribute(it, "convoy_plugin") for it in layers(simulator or env))), None)
        return Findings(env.spec, notes, is_aec, reward, alive, details, *speed, shared, sides, plugin)


def _known(env: BatchEnv) -> Known:
    """A simulator knows only after a step that it splits one reward."""
    if not isinstance(env, DictBatch):
        return known_rewards(env)
    simulator = env.simulators[0]
    if simulator.splits_rewards or isinstance(simulator, RepeatedSimulator):
        return Known()
    inner = getattr(simulator, "batch_env", None)
    return _known(inner) if inner else known_rewards(simulator.env)
