# A simulated step is dear, so batches are small and each is used often. Queues answer a signal within a minute.
when: {env.name: sumo}
checkpoint: {metric: delay, goal: min}
stop: {env_steps: 14_400}
eval: {episodes: 2, selection_episodes: 2, every_env_steps: 7200}

variants:
  - when: {algo.name: [ppo, cc_ppo]}
    algo: {batch_size: 120, epochs: 8, gamma: 0.9, gae_lambda: 0.8, lr: [[0, 2e-3], [14_400, 5e-4]]}
  - when: {algo.name: [qmix, vdn, iql]}
    algo: {batch_size: 120, updates: 20, sequence_length: 6, gamma: 0.9, warmup: 240, epsilon: [[0, 1.0], [3000, 0.03]]}
  - when: {algo.name: "rllib_*"}
    algo: {batch_size: 120}
