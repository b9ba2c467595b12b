# @package _global_
# The work on which speed is compared: one process and one thread, a shared 64x64 policy, no evaluation.
defaults:
  - override /wrappers: none
  - override /grouping: shared
  - override /model: mlp

use_tuned: false
env: {copies: 32}
model: {hidden: [64, 64], activation: tanh, memory: 0, agent_id: false, normalise_observations: true}
algo: {batch_size: 3200}
cluster: {runners: 0, learners: 0, threads: 1}
stop: {iterations: 20, env_steps: null}
eval: {episodes: 0, every_env_steps: null}
wandb: {mode: disabled}

variants:
  - when: {algo.name: [ppo, cc_ppo]}
    algo: {epochs: 4, minibatches: 4}
  - when: {env.name: sumo} # sumo-rl's own observation, reward and hour, as its RLlib example has them
    env: {copies: null, observation: sumo-rl, reward: diff-waiting-time, episode_seconds: 3600}
    algo: {batch_size: 720}
    stop: {iterations: 2}
