"""`cluster.compile=auto` on a CPU: times a few iterations of a spare copy of the run, compiled and eager.

The verdict is kept, so that a command always decides alike on one machine, and a seed repeats its result.
"""

import hashlib
import json
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace

import torch
from filelock import FileLock

from convoy.algorithms.compiling import cache_folder
from convoy.cluster.heap import keep_freed_memory
from convoy.config.algorithms import OffPolicyConfig
from convoy.data.rollout import join
from convoy.planning.plan import Plan
from convoy.runs import console
from convoy.sampling.worker import RolloutWorker
from convoy.seeds import borrowed_globals

WARM_UP, FEWEST_ROUNDS, SECONDS = 2, 3, 4.0
LEAST_GAIN = 1.03  # below it, eager code's quick start wins


def with_the_quicker_code(plan: Plan) -> Plan:
    cluster = plan.config.cluster
    # A GPU gains from CUDA graphs, and may not be the driver's. Nor can the driver hold a second SUMO.
    if not plan.compiles or cluster.compile is True or cluster.gpus_per_learner or plan.env_factory.one_per_process:
        return plan
    verdict = cache_folder() / f"gain-{_fingerprint(plan)}.json"
    with FileLock(verdict.with_suffix(".lock")):  # the jobs of a sweep wait for the first
        try:
            gain = float(verdict.read_text())
        except (FileNotFoundError, ValueError):
            console.say("Timing compiled code against eager code. The first time, compiling takes about a minute.")
            verdict.write_text(str(gain := _gain(plan)))
    compiles = gain >= LEAST_GAIN
    console.say(f"Compiled code has {gain:.2f} times the speed here, so it is {'used' if compiles else 'not used'}.")
    return replace(plan, compiles=compiles)


def _fingerprint(plan: Plan) -> str:
    config = plan.config.plain()
    work = [config[group] for group in ("env", "wrappers", "grouping", "algo", "model")]
    machine = torch.__version__, torch.cpu.get_capabilities().get("cpu_name"), plan.shares.runners
    settings = config["cluster"]["threads"], config["cluster"]["precision"]
    return hashlib.sha256(json.dumps([repr(work), machine, settings]).encode()).hexdigest()[:24]


def _gain(plan: Plan) -> float:
    """The two take turns, and each counts with its quickest iteration, since other work only ever adds time."""
    config, algo = plan.config, plan.config.algo
    if isinstance(algo, OffPolicyConfig):
        algo = algo.model_copy(update={"warmup": 0, "replay_size": min(algo.replay_size, 16 * algo.batch_size)})
    config = config.model_copy(update={"algo": algo, "opponents": type(config.opponents)()})
    keep_freed_memory()
    torch.set_num_threads(config.cluster.threads)
    with borrowed_globals([0]), torch.random.fork_rng(devices=[]), ExitStack() as stack:
        both = [_iteration(replace(plan, config=config, compiles=it), stack) for it in (False, True)]
        for iterate in both * WARM_UP:
            iterate()
        quickest, rounds, end = [math.inf, math.inf], 0, time.monotonic() + SECONDS
        while rounds < FEWEST_ROUNDS or time.monotonic() < end:
            quickest, rounds = (
                [min(least, iterate()) for least, iterate in zip(quickest, both, strict=True)],
                rounds + 1,
            )
    return quickest[0] / quickest[1]


def _iteration(plan: Plan, stack: ExitStack) -> Callable[[], float]:
    """A function that takes one, and returns its seconds. One runner's rollout stands for those of all."""
    trainer, worker = plan.trainer().start(), stack.enter_context(closing(RolloutWorker(plan)))

    def iterate() -> float:
        started = time.perf_counter()
        rollout, _ = worker.sample(trainer.actors.state_dict(), 0)
        trainer.update(join([rollout] * max(plan.shares.runners, 1)), 0)
        return time.perf_counter() - started

    return iterate
