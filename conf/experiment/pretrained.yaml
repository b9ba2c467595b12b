# @package _global_
# Fine-tunes the signal policy that ships with Convoy. With stop.env_steps=0 it only evaluates it.
defaults:
  - override /env: sumo
  - override /algo: ppo
  - override /model: any_junction

init_from: shipped://any_city
env: {movements: true, reward: root-delay}
algo:
  batch_size: 1440
  epochs: 4
  minibatches: 8
  gamma: 0.93
  gae_lambda: 0.75
  entropy: 0.008
  huber_delta: 1.0
  critic_lr: 1.5e-3
  lr: [[0, 1e-5], [5760, 5e-4], [72_000, 5e-5]] # low at first, since the critic starts anew
cluster: {compile: false}
stop: {env_steps: 72_000, seconds: 1200}
eval: {at_start: true, every_env_steps: 18_000, selection_episodes: 3}
