"""Tries the environment out: with random actions, with each baseline, and at each stage of `env.schedule`."""

from contextlib import closing

from convoy import seeds
from convoy.adapters.build import EnvFactory
from convoy.adapters.checks.probe import Findings, examine
from convoy.cluster.processes import called
from convoy.cluster.resources import share_out
from convoy.cluster.watchdog import watchdog
from convoy.config.schema import Config
from convoy.data.fit import misfit
from convoy.planning.plan import env_factory_of
from convoy_envs.batch_env import EnvSpec
from convoy_envs.refusal import Refusal, naming


def examined(config: Config) -> Findings:
    env_factory = env_factory_of(config)
    env_factory = env_factory.at(workers=share_out(config, env_factory.one_per_process).runners)
    return called(_try_out, env_factory, config, apart=env_factory.one_per_process)


def _try_out(env_factory: EnvFactory, config: Config) -> Findings:
    hang_seconds = config.limits.hang_seconds
    with watchdog(hang_seconds and 2 * hang_seconds), seeds.borrowed_globals([0]):  # a reset and a step
        found = examine(env_factory, config.checkpoint.metric)
        if baselines := [name for name in env_factory.env["baselines"] if name != "random"]:
            with closing(env_factory.unwrapped().batch(1, state=False)) as env:
                for name in baselines:
                    env.baseline(name)
        _check_stages(env_factory, found.spec)
    return found


def _check_stages(env_factory: EnvFactory, spec: EnvSpec) -> None:
    """Now, so that a later stage cannot end a long run."""
    for start in env_factory.schedule.starts:
        stage = env_factory.after(start)
        with naming(f"env.schedule, from {start:,} env steps"):
            with closing(stage.batch(1, state=spec.state_space is not None)) as env:
                now = env.spec
            if stage.backend != "numpy":
                stage.for_training(1, now)
        cause = misfit(spec, now)
        if not cause and _structure(spec) != _structure(now):
            cause = "the state's size, the neighbours or the taking of turns differ"
        if cause:
            raise Refusal(
                f"env.schedule: from {start:,} env steps, the policy would not fit: {cause}. All stages need the "
                "agents and spaces of the env keys themselves. To change those, start a new run with init_from."
            )


def _structure(spec: EnvSpec) -> tuple[object, ...]:
    neighbours = spec.neighbours and list(map(list, spec.neighbours))
    return spec.state_space and spec.state_space.shape, neighbours, spec.turn_based
