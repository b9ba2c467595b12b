# One set for all maps. A first delivery is rare, and a robot learns most from its own.
when: {env.name: warehouse, env._target_: convoy_envs.*} # not a user's own of that name
env: {copies: 64}
model: {hidden: [128, 128], activation: relu}
eval: {episodes: 128, selection_episodes: 64, every_env_steps: 1_000_000}

variants:
  - when: {algo.name: [ppo, cc_ppo, ia2c]}
    algo: {batch_size: 2048, minibatches: 2, gamma: 0.98, entropy: 0.003, lr: [[2_000_000, 1e-3], [20_000_000, 1e-4]]}
    stop: {env_steps: 20_000_000}
    eval: {greedy: false} # greedy robots block each other for good
    variants:
      - when: {algo.name: [ppo, cc_ppo]}
        algo: {epochs: 2}
      - when: {algo.name: [ppo, cc_ppo, ia2c, maa2c, "!happo", "!mat", "!coma"]} # those three are derived for one reward
        algo: {reward: own}
      - when: {algo.name: coma} # its policy must stay random until the critic knows the other actions
        algo: {entropy: [[0, 0.3], [2_000_000, 0.03]]}
  - when: {algo.name: pqn}
    algo: {batch_size: 2048, gamma: 0.97, td_lambda: 0.8, lr: [[2_000_000, 1e-3], [10_000_000, 1e-4]], epsilon: [[0, 1.0], [1_000_000, 0.1]]}
    stop: {env_steps: 10_000_000}
  - when: {algo.name: [qmix, vdn, iql, isac, iddpg]}
    algo: {batch_size: 2048, gamma: 0.97, replay_size: 200_000, warmup: 20_000, target_rate: 0.05}
    stop: {env_steps: 4_000_000}
    eval: {every_env_steps: 250_000}
    variants:
      - when: {algo.name: [qmix, vdn, iql]}
        algo: {sequence_length: 16, minibatch_size: 32, td_lambda: 0.8, epsilon: [[0, 1.0], [1_000_000, 0.1]]}
      - when: {algo.name: [isac, iddpg]}
        algo: {sequence_length: 1, minibatch_size: 256}
        eval: {greedy: false}
      - when: {algo.name: iddpg}
        algo: {score_penalty: 0.03}
