# An episode has 25 steps and a reward at each, so a short horizon is enough, and learns several times as fast.
when: {env.name: spread}

variants:
  - when: {algo.name: [ppo, cc_ppo]}
    algo: {batch_size: 1600, epochs: 8, gamma: 0.9, gae_lambda: 0.8, lr: [[0, 2e-3], [1_000_000, 1e-4]]}
    eval: {every_env_steps: 200_000}
  - when: {algo.name: [qmix, vdn, iql]}
    model: {hidden: [128, 128], activation: relu}
    algo:
      batch_size: 480
      sequence_length: 5
      minibatch_size: 64
      epsilon: [[0, 1.0], [50_000, 0.05]]
    eval: {every_env_steps: 200_000}
  - when: {algo.name: [ia2c, pqn, isac, iddpg]}
    model: {activation: relu}
    algo: {gamma: 0.9}
  - when: {algo.name: coma} # its policy must stay random until the critic knows the other actions
    algo: {entropy: 0.3}
