"""Decides what `cluster.compile=auto` and `cluster.runners=auto` mean for a run: each must repay its start."""

import math
import time
from contextlib import closing
from dataclasses import replace

from convoy.adapters.build import EnvFactory
from convoy.adapters.checks.probe import Findings
from convoy.adapters.random_actions import random_controller
from convoy.cluster.resources import Shares, spare_cores
from convoy.config.algorithms import TrainerConfig
from convoy.config.schema import Config
from convoy.planning.plan import Plan
from convoy.seeds import borrowed_globals
from convoy_envs.refusal import Refusal

RAY_START_SECONDS = 5.0
MESSAGE_SECONDS = 0.01  # an iteration, for weights and rollouts
TIMED_STEPS = 10

# Rounded from the runs in docs/benchmarks.md. They are constants, so that a command always decides alike.
COMPILE_SECONDS = 60.0
SAVED_A_GRADIENT_STEP = 5e-4
SAVED_A_UNIT = 4e-9  # of a hidden layer, for one agent's step in a minibatch
SAVED_A_DEVICE_STEP = 7e-4  # of all copies of a `TensorGame`


def with_runners(plan: Plan, found: Findings) -> Plan:
    config, notes = plan.config, list(plan.notes)
    if config.cluster.fixed_runners is None and not plan.env_factory.one_per_process:
        with borrowed_globals([0]):
            runners = _runners_that_pay(config, plan.env_factory, plan.shares, found)
        if config.cluster.runners == "auto":
            plan = replace(
                plan, shares=replace(plan.shares, runners=runners), env_factory=plan.env_factory.at(workers=runners)
            )
            if not runners:
                notes.append("cluster.runners=auto starts no runners, since they would not make this run faster.")
        elif runners:
            notes.append(f"This environment is slow enough to gain from {runners} runners. Add cluster.runners=auto.")
    if getattr(config.algo, "lag", 0) and not plan.shares.runners:
        notes.append("algo.lag=1 saves time only with runners. Set cluster.runners.")
    return replace(plan, notes=notes)


def _iterations_in(config: Config, seconds_each: float) -> float:
    stop = config.stop
    limits = (stop.iterations, 1), (stop.env_steps, config.algo.batch_size), (stop.seconds, seconds_each)
    return min((limit / each for limit, each in limits if limit is not None), default=math.inf)


def _runners_that_pay(config: Config, env_factory: EnvFactory, shares: Shares, found: Findings) -> int:
    """As many as there are cores for, or 0 if sampling in the driver is as quick."""
    most = min(spare_cores(config.cluster), shares.num_envs)
    runners = max((count for count in range(2, most + 1) if shares.num_envs % count == 0), default=0)
    if not runners or env_factory.backend == "torch" or (found.is_tensor_env and config.cluster.gpus_per_learner):
        return 0
    if found.seconds_a_copy is not None:
        alone, shared = (found.seconds_a_copy * num_envs for num_envs in (shares.num_envs, shares.num_envs // runners))
    elif config.cluster.runners == "auto":  # a batch's cost does not follow from one copy's
        alone, shared = (
            _seconds_a_step(env_factory, num_envs) for num_envs in (shares.num_envs, shares.num_envs // runners)
        )
    else:
        return 0
    saved = shares.steps * (alone - shared) - MESSAGE_SECONDS
    is_slow = saved > 5 * MESSAGE_SECONDS
    return runners if is_slow and saved * _iterations_in(config, shares.steps * alone) > RAY_START_SECONDS else 0


def _seconds_a_step(env_factory: EnvFactory, num_envs: int) -> float:
    with closing(env_factory.batch(num_envs)) as env:
        control, step, quickest = random_controller(env.spec, range(num_envs)), env.reset(range(num_envs)), math.inf
        for _ in range(TIMED_STEPS):
            actions, started = control(step), time.perf_counter()
            step = env.step(actions)
            quickest = min(quickest, time.perf_counter() - started)
        return quickest


def with_compiling(plan: Plan, found: Findings) -> Plan:
    from convoy.algorithms.compiling import missing_compiler

    wish = plan.config.cluster.compile
    if wish is False or (wish == "auto" and not _compiling_may_pay(plan, found)):
        return plan
    if lacking := missing_compiler(bool(plan.config.cluster.gpus_per_learner)):
        if wish is True:
            raise Refusal(f"cluster.compile=true needs {lacking}. Install it, or use cluster.compile=false.")
        return plan.noting(f"This run is long enough to try compiled code, which needs {lacking}.")
    if wish is True:
        return replace(plan, compiles=True).noting("The networks are compiled, which makes the first iteration slow.")
    return replace(plan, compiles=True).noting(
        "This run is long enough to try compiled code, so it starts slowly. cluster.compile=false turns that off."
    )


def _compiling_may_pay(plan: Plan, found: Findings) -> bool:
    config, algo, shares, policies = plan.config, plan.config.algo, plan.shares, len(plan.grouping.policies)
    assert isinstance(algo, TrainerConfig)
    if not plan.is_built_in:  # a user's part may do what compiled code cannot
        return False
    if algo.whole_episodes and config.model.memory and not config.cluster.gpus_per_learner:
        return False  # only an eager GRU skips the padding, which may grow
    steps = getattr(algo, "updates", 1) * getattr(algo, "epochs", 1) * getattr(algo, "minibatches", 1)
    rows = steps * algo.minibatch_steps(shares.steps, shares.num_envs)
    saved = steps * SAVED_A_GRADIENT_STEP + rows * len(found.spec.agents) * sum(config.model.hidden) * SAVED_A_UNIT
    saved += found.is_tensor_game * shares.steps * SAVED_A_DEVICE_STEP
    # The code to compile grows with the policies, and on a GPU with the steps through which a GRU is unrolled.
    unrolled = bool(config.model.memory and config.cluster.gpus_per_learner) * algo.sequence_steps(shares.steps)
    cost = COMPILE_SECONDS * math.sqrt(policies) * (1 + policies * unrolled / 8)
    eager_seconds = 3 * saved + (found.seconds_a_copy or 0) * algo.batch_size / max(shares.runners, 1)
    return saved * _iterations_in(config, eager_seconds) >= cost
