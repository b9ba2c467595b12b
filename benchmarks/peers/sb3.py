"""Stable-Baselines3's PPO or SAC on a MuJoCo robot, with the settings in the config of one of Convoy's runs.

It writes the last policy's greedy return to summary.json. It runs in .venv-sb3.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import update_learning_rate
from stable_baselines3.common.vec_env import VecNormalize

ACTIVATIONS = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU, "elu": torch.nn.ELU, "silu": torch.nn.SiLU}
FIRST_LOG_STD, FIRST_TEMPERATURE = -0.5, 0.1  # as in Convoy, where they are no settings


class SACWithTwoRates(SAC):
    """Its own has one learning rate for the critics, the actor and the temperature."""

    actor_rate = None

    def _update_learning_rate(self, optimizers):
        super()._update_learning_rate(optimizers)
        for optimizer in (it for it in optimizers if it is not self.critic.optimizer):
            update_learning_rate(optimizer, self.actor_rate(self._current_progress_remaining))


def scheduled(setting, steps):
    """A number or [env steps, value] points, as a function of the share of the budget that is left."""
    points = np.array(setting if isinstance(setting, list) else [[0, setting]], float)
    return lambda left: float(np.interp((1 - left) * steps, *points.T))


def require(section, **only):
    for key, value in only.items():
        if section[key] != value:
            sys.exit(f"Stable-Baselines3 has nothing like {key}={section[key]}. It needs {value}.")


def ppo(env, algo, steps, network, seed):
    if isinstance(algo["entropy"], list):
        sys.exit("Stable-Baselines3 takes no schedule for the entropy.")
    env.norm_reward, env.gamma = algo["normalise_values"], algo["gamma"]  # its way to give the values a scale of 1
    return PPO(
        "MlpPolicy",
        env,
        learning_rate=scheduled(algo["lr"], steps),
        n_steps=algo["batch_size"] // env.num_envs,
        batch_size=algo["batch_size"] // algo["minibatches"],
        n_epochs=algo["epochs"],
        gamma=algo["gamma"],
        gae_lambda=algo["gae_lambda"],
        clip_range=scheduled(algo["clip"], steps),
        ent_coef=algo["entropy"],
        vf_coef=algo["value_weight"],
        max_grad_norm=algo["max_grad_norm"],
        policy_kwargs=network | {"log_std_init": FIRST_LOG_STD},
        seed=seed,
        device="cpu",
    )


def sac(env, algo, steps, network, seed):
    require(algo, policy_delay=1, target_period=1, temperature="auto")
    env.norm_reward, env.gamma = algo["standardise_rewards"], 0.0  # so it divides by the rewards' own deviation
    model = SACWithTwoRates(
        "MlpPolicy",
        env,
        learning_rate=scheduled(algo["lr"], steps),
        buffer_size=algo["replay_size"],
        learning_starts=algo["warmup"],
        batch_size=algo["minibatch_size"] * algo["sequence_length"],
        tau=algo["target_rate"],
        gamma=algo["gamma"],
        train_freq=algo["batch_size"] // env.num_envs,
        gradient_steps=algo["updates"],
        ent_coef=f"auto_{FIRST_TEMPERATURE}",
        policy_kwargs=network | {"n_critics": algo["critics"]},
        seed=seed,
        device="cpu",
    )
    model.actor_rate = scheduled(algo["actor_lr"], steps)
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=json.loads, required=True)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    config = options.config
    algo, model, seed, steps = config["algo"], config["model"], config["seed"], config["stop"]["env_steps"]
    require(model, layer_norm=False, memory=0)
    torch.set_num_threads(1)

    task = f"{config['env']['kwargs']['scenario']}-v5"
    env = VecNormalize(make_vec_env(task, config["env"]["copies"], seed), norm_obs=model["normalise_observations"])
    network = {"net_arch": model["hidden"], "activation_fn": ACTIVATIONS[model["activation"]]}
    learner = {"ppo": ppo, "isac": sac}[algo["name"]](env, algo, steps, network, seed)
    began = time.perf_counter()
    learner.learn(steps)
    seconds = time.perf_counter() - began

    env.training = False
    env.seed(seed + 1_000_000)
    mean, _ = evaluate_policy(learner, env, config["eval"]["episodes"], deterministic=True)
    summary = {"env_steps": learner.num_timesteps, "seconds": seconds, "eval": {"return": float(mean)}}
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "summary.json").write_text(json.dumps(summary))


if __name__ == "__main__":
    main()
