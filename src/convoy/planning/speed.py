"""Decides what `cluster.compile=auto` and `cluster.runners=auto` mean for a run: each must repay its start."""

import math
import os
import shutil
import sys
import sysconfig
import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

from convoy.adapters.build import EnvRecipe
from convoy.adapters.checks.probe import Findings
from convoy.adapters.random_actions import random_controller
from convoy.cluster.resources import Shares, spare_cores
from convoy.config.algorithms import OffPolicyConfig, TrainerConfig
from convoy.config.schema import Config
from convoy_envs.refusal import Refusal

RAY_START_SECONDS = 5.0
MESSAGE_SECONDS = 0.01  # an iteration, for weights and rollouts
TIMED_STEPS = 10

# Rounded from the runs in docs/benchmarks.md. They are constants, so that a command always decides alike.
COMPILE_SECONDS = 60.0
SAVED_A_GRADIENT_STEP = 5e-4
SAVED_A_ROW = 5e-7  # one agent's step in a minibatch
SAVED_A_DEVICE_STEP = 7e-4  # of all copies of a `TensorGame`


def iterations_in(config: Config, seconds_each: float) -> float:
    stop = config.stop
    limits = (stop.iterations, 1), (stop.env_steps, config.algo.batch_size), (stop.seconds, seconds_each)
    return min((limit / each for limit, each in limits if limit is not None), default=math.inf)


def runners_that_pay(config: Config, recipe: EnvRecipe, shares: Shares, found: Findings) -> int:
    """As many as there are cores for, or 0 if sampling in the driver is as quick."""
    most = min(spare_cores(config.cluster), shares.copies)
    runners = max((count for count in range(2, most + 1) if shares.copies % count == 0), default=0)
    if not runners or recipe.backend == "torch" or (found.is_tensor_env and config.cluster.gpus_per_learner):
        return 0
    if found.seconds_a_copy is not None:
        alone, shared = (found.seconds_a_copy * copies for copies in (shares.copies, shares.copies // runners))
    elif config.cluster.runners == "auto":  # a batch's cost does not follow from one copy's
        alone, shared = (_seconds_a_step(recipe, copies) for copies in (shares.copies, shares.copies // runners))
    else:
        return 0
    saved = shares.steps * (alone - shared) - MESSAGE_SECONDS
    is_slow = saved > 5 * MESSAGE_SECONDS
    return runners if is_slow and saved * iterations_in(config, shares.steps * alone) > RAY_START_SECONDS else 0


def _seconds_a_step(recipe: EnvRecipe, copies: int) -> float:
    with closing(recipe.batch(copies)) as env:
        control, step, quickest = random_controller(env.spec, range(copies)), env.reset(range(copies)), math.inf
        for _ in range(TIMED_STEPS):
            actions, started = control(step), time.perf_counter()
            step = env.step(actions)
            quickest = min(quickest, time.perf_counter() - started)
        return quickest


def should_compile(config: Config, shares: Shares, found: Findings, policies: int, built_in: bool) -> tuple[bool, str]:
    """The decision, and what to say about it, if anything."""
    algo, wish = config.algo, config.cluster.compile
    assert isinstance(algo, TrainerConfig)
    if wish is False or (wish == "auto" and not built_in):  # a user's part may do what compiled code cannot
        return False, ""
    lacking = missing_compiler(bool(config.cluster.gpus_per_learner))
    if wish is True:
        if lacking:
            raise Refusal(f"cluster.compile=true needs {lacking}. Install it, or use cluster.compile=false.")
        return True, "The networks are compiled, which makes the first iteration slow."
    if found.spec.turn_based and not config.cluster.gpus_per_learner:  # eager code skips the players who wait
        return False, ""
    if isinstance(algo, OffPolicyConfig):
        steps, rows = algo.updates, algo.updates * algo.minibatch_size * algo.sequence_length
    else:
        epochs = getattr(algo, "epochs", 1)
        steps, rows = epochs * getattr(algo, "minibatches", 1), epochs * algo.batch_size
    saved = steps * SAVED_A_GRADIENT_STEP + rows * len(found.spec.agents) * SAVED_A_ROW
    saved += found.is_tensor_game * shares.steps * SAVED_A_DEVICE_STEP
    # The code to compile grows with the policies, and with the steps through which a GRU is unrolled.
    cost = COMPILE_SECONDS * math.sqrt(policies) * (1 + bool(config.model.memory) * policies * algo.sequence_length / 8)
    eager_seconds = 3 * saved + (found.seconds_a_copy or 0) * algo.batch_size / max(shares.runners, 1)
    if saved * iterations_in(config, eager_seconds) < cost:
        return False, ""
    if lacking:
        return False, f"This run is long enough to gain from compiling, which needs {lacking}."
    return True, (
        "This run is long enough to gain from compiling, so its first iteration is slow. "
        "cluster.compile=false turns that off."
    )


def missing_compiler(on_gpu: bool) -> str | None:
    """What `torch.compile` needs and this machine lacks."""
    compiler = os.environ.get("CXX") or ("clang++" if sys.platform == "darwin" else "g++")
    if not shutil.which(compiler):
        return f"a C++ compiler ({compiler}, or another in CXX)"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Python's headers (the package python3-dev)"
    return "the Python package triton" if on_gpu and not find_spec("triton") else None
