# @package _global_
# Fine-tunes the signal policy that ships with Convoy. With stop.env_steps=0 it only evaluates it.
defaults:
  - override /env: sumo
  - override /algo: ppo
  - override /model: any_junction

init_from: shipped://any_city
env: {movements: true, reward: root-delay, decision_seconds: short}
algo:
  batch_size: 3600
  epochs: 3
  minibatches: 12
  gamma: 0.965
  gae_lambda: 0.88
  entropy: 0.005
  huber_delta: 1.0
  critic_lr: 1.5e-3
  lr: [[0, 1e-5], [14_400, 5e-4], [144_000, 5e-5]] # low at first, since the critic starts anew
cluster: {compile: false}
stop: {env_steps: 144_000, seconds: 1200}
eval: {at_start: true, every_env_steps: 36_000, selection_episodes: 3}

variants:
  # The maps keep their decisions of 5 or 10 s, so a step covers more time.
  - &longer_steps
    when: {env.map: "!generated", env.sumocfg: null, env.net: null, env.networks: null}
    algo:
      batch_size: 1440
      epochs: 4
      minibatches: 8
      gamma: 0.93
      gae_lambda: 0.75
      entropy: 0.008
      lr: [[0, 1e-5], [5760, 5e-4], [72_000, 5e-5]]
    stop: {env_steps: 72_000}
    eval: {every_env_steps: 18_000}
  - <<: *longer_steps
    when: {env.decision_seconds: ["!short", "![123]"]}
