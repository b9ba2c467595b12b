"""Env steps a second of RLlib's own PPO, set up as its docs advise, on the reference work.

Usage: stock_rllib.py cartpole|spread|sumo-traci|sumo-libsumo ITERATIONS
The last line of its output is the speed.
"""

import os
import sys
import time
from pathlib import Path

import convoy
from convoy.cluster.quiet import quieten_libraries
from convoy.cluster.ray_session import ray_session
from convoy.config.schema import validate

AGENTS = {"cartpole": 4, "spread": 3, "sumo-traci": 16, "sumo-libsumo": 16}


def make_env(task):
    from ray.rllib.env.multi_agent_env import make_multi_agent
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv

    if task == "cartpole":
        return make_multi_agent("CartPole-v1")({"num_agents": AGENTS[task]})
    if task == "spread":
        from mpe2 import simple_spread_v4

        return ParallelPettingZooEnv(simple_spread_v4.parallel_env())

    import sumo

    os.environ["SUMO_HOME"] = sumo.SUMO_HOME
    if task == "sumo-libsumo":
        os.environ["LIBSUMO_AS_TRACI"] = "1"
    import sumo_rl
    from pettingzoo.utils.agent_selector import AgentSelector

    sumo_rl.environment.env.agent_selector = AgentSelector  # 1.4.5 crashes on today's PettingZoo
    nets = Path(sumo_rl.__file__).parent / "nets/4x4-Lucas"
    files = {"net_file": str(nets / "4x4.net.xml"), "route_file": str(nets / "4x4c1c2c1c2.rou.xml")}
    return ParallelPettingZooEnv(sumo_rl.parallel_env(**files, num_seconds=3600, sumo_warnings=False))


def measure(task, iterations):
    import torch
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from ray.tune.registry import register_env

    torch.set_num_threads(1)
    register_env("task", lambda _: make_env(task))
    envs, batch = (1, 720) if task.startswith("sumo") else (32, 3200)
    algo = (
        PPOConfig()
        .environment("task", disable_env_checking=True)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=envs)
        .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], vf_share_layers=False))
        .training(train_batch_size_per_learner=batch, minibatch_size=batch * AGENTS[task] // 4, num_epochs=4)
        .experimental(_validate_config=False)  # the check compares agent rows with env steps
        .build_algo()
    )
    if not task.startswith("sumo"):
        algo.train()  # warm-up
    start = time.perf_counter()
    for _ in range(iterations):
        algo.train()
    seconds = time.perf_counter() - start
    algo.stop()
    return iterations * batch / seconds


if __name__ == "__main__":
    quieten_libraries()
    # Convoy only starts Ray here, since a bare `ray.init()` asks cloud metadata addresses where it runs.
    with ray_session(validate(convoy.compose()).cluster, 1):
        speed = measure(sys.argv[1], int(sys.argv[2]))
    print(speed)
