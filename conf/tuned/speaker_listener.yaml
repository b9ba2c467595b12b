# Both agents are paid the listener's distance from its goal, at each of 25 steps.
when: {env.id: "*simple_speaker_listener*"}

variants:
  - when: {algo.name: [ppo, cc_ppo, ia2c, pqn, qmix, vdn, iql, isac, iddpg]}
    model: {activation: relu}
  - when: {algo.name: [ppo, cc_ppo, ia2c, iddpg]}
    algo: {gamma: 0.9}
  - when: {algo.name: coma} # its policy must stay random until the critic knows the other actions
    algo: {entropy: 0.3}
  - when: {algo.name: pqn}
    algo: {td_lambda: 0.3}
  - when: {algo.name: [qmix, vdn, iql]}
    algo: {batch_size: 256, sequence_length: 4, minibatch_size: 64, gamma: 0.8, lr: 3e-4, epsilon: [[0, 1.0], [30_000, 0.1]]}
  - when: {algo.name: [isac, iddpg]}
    algo: {batch_size: 256, sequence_length: 1, minibatch_size: 512, lr: 4e-3, actor_lr: 2e-3}
    stop: {env_steps: 100_000}
    eval: {every_env_steps: 25_000}
