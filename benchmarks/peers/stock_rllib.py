"""RLlib's own PPO, set up as its docs advise, by default on the reference work.

The last line of its output is its speed, in env steps a second.
"""

import argparse
import json
import math
import os
import statistics
from pathlib import Path

from logbook import Logbook

import convoy
from convoy.cluster.quiet import quieten_libraries
from convoy.cluster.ray_session import ray_session
from convoy.config.schema import validate

AGENTS = {"cartpole": 4, "spread": 3, "sumo": 16}


def make_env(task):
    from ray.rllib.env.multi_agent_env import make_multi_agent
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv

    if task == "cartpole":
        return make_multi_agent("CartPole-v1")({"num_agents": AGENTS[task]})
    if task == "spread":
        from mpe2 import simple_spread_v4

        return ParallelPettingZooEnv(simple_spread_v4.parallel_env())

    import sumo

    os.environ.update(SUMO_HOME=sumo.SUMO_HOME, LIBSUMO_AS_TRACI="1")
    import sumo_rl
    from pettingzoo.utils.agent_selector import AgentSelector

    sumo_rl.environment.env.agent_selector = AgentSelector  # 1.4.5 crashes on today's PettingZoo
    nets = Path(sumo_rl.__file__).parent / "nets/4x4-Lucas"
    files = {"net_file": str(nets / "4x4.net.xml"), "route_file": str(nets / "4x4c1c2c1c2.rou.xml")}
    return ParallelPettingZooEnv(sumo_rl.parallel_env(**files, num_seconds=3600, sumo_warnings=False))


LATEST = 32  # episodes that a mean return is over at least, as Convoy's is; RLlib's own is over one iteration
returns = []  # of every episode so far


def note_return(*, episode, prev_episode_chunks, **_):
    returns.append(sum(chunk.get_return() for chunk in (*(prev_episode_chunks or ()), episode)))


def build(task, seed, settings):
    import torch
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from ray.tune.registry import register_env

    torch.set_num_threads(1)
    register_env("task", lambda _: make_env(task))
    envs, batch = (1, 720) if task.startswith("sumo") else (32, 3200)
    model = {"fcnet_hiddens": [64, 64], "vf_share_layers": False} | settings.get("model", {})
    return (
        PPOConfig()
        .environment("task", disable_env_checking=True)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=envs)
        .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
        .rl_module(model_config=DefaultModelConfig(**model))
        .training(train_batch_size_per_learner=batch, minibatch_size=batch * AGENTS[task] // 4, num_epochs=4)
        .callbacks(on_episode_end=note_return)
        .debugging(seed=seed)
        .experimental(_validate_config=False)  # the check compares agent rows with env steps
        .update_from_dict({key: value for key, value in settings.items() if key != "model"})
        .build_algo()
    )


def measure(task, iterations, *, out=None, seed=None, settings=None, stop_return=math.inf):
    algo = build(task, seed, settings or {})
    warm_up, logbook = int(not task.startswith("sumo")), Logbook(out)
    for _ in range(warm_up + iterations):
        before, sampled = len(returns), algo.train()["env_runners"]
        mean_return = statistics.fmean(returns[-max(LATEST, len(returns) - before) :] or [math.nan])
        logbook.write(int(sampled["num_env_steps_sampled"]), None if math.isnan(mean_return) else mean_return)
        if mean_return >= stop_return and len(logbook.rows) > warm_up:
            break
    algo.stop()
    start, end = [{"env_steps": 0, "seconds": 0}, *logbook.rows][warm_up], logbook.rows[-1]
    return (end["env_steps"] - start["env_steps"]) / (end["seconds"] - start["seconds"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=AGENTS)
    parser.add_argument("iterations", type=int, help="after one to warm up, except on SUMO")
    parser.add_argument("--out", help="a new folder for metrics.jsonl")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--stop-return", type=float, default=math.inf)
    parser.add_argument("--settings", type=json.loads, default={}, help="PPOConfig's keys, and the network's as model")
    options = parser.parse_args()
    quieten_libraries()
    # Convoy only starts Ray here, since a bare `ray.init()` asks cloud metadata addresses where it runs.
    with ray_session(validate(convoy.compose()).cluster, options.settings.get("num_env_runners") or 1):
        speed = measure(**vars(options))
    print(speed)


if __name__ == "__main__":
    main()
