# One set for all maps. Food is soon reached or not at all, so the horizons are short.
variants:
  - when: {env.name: foraging, env._target_: convoy_envs.*} # not a user's own of that name
    eval: {episodes: 1024, selection_episodes: 512}
    variants:
      # From its own share an agent finds the foods much sooner. The entropy keeps it from only racing the others for them.
      - when: {algo.name: [ppo, cc_ppo, ia2c]}
        env: {copies: 256}
        model: {hidden: [128, 128, 128], activation: relu}
        algo:
          batch_size: 4096
          minibatches: 4
          gamma: 0.93
          gae_lambda: 0.8
          entropy: [[0, 0.03], [5_000_000, 0.003]]
          lr: [[1_500_000, 2e-3], [5_000_000, 1e-4]]
        stop: {env_steps: 5_000_000}
        eval: {greedy: false, every_env_steps: 500_000} # greedy agents block each other for good
        variants:
          - when: {algo.name: [ppo, cc_ppo]}
            algo: {epochs: 2}
          - when: {algo.name: [ppo, cc_ppo, ia2c, maa2c, "!happo", "!mat", "!coma"]} # those three are derived for one reward
            algo: {reward: own}
          - when: {algo.name: ia2c}
            algo: {batch_size: 2048}
          - when: {algo.name: coma} # its policy must stay random until the critic knows the other actions
            algo: {entropy: [[0, 0.3], [2_000_000, 0.03]]}
      - when: {algo.name: pqn}
        env: {copies: 128}
        model: {hidden: [128, 128], activation: relu}
        algo: {batch_size: 2048, gamma: 0.93, lr: [[1_500_000, 2e-3], [5_000_000, 1e-4]], epsilon: [[0, 1.0], [500_000, 0.1]]}
        stop: {env_steps: 5_000_000}
        eval: {every_env_steps: 500_000}
      - when: {algo.name: [isac, iddpg]}
        env: {copies: 64}
        model: {hidden: [128, 128], activation: relu}
        algo: {batch_size: 1024, sequence_length: 1, minibatch_size: 512, gamma: 0.9, target_rate: 0.05, warmup: 10_000}
        stop: {env_steps: 2_000_000}
        eval: {greedy: false, every_env_steps: 200_000}
      - when: {algo.name: iddpg} # without the penalty, the actors saturate on the young critic's errors
        algo: {gamma: 0.8, minibatch_size: 256, score_penalty: 0.03}
  # A forager may see little, and must remember where it has looked.
  - &q_learners
    when: {env.name: foraging, env._target_: convoy_envs.*, algo.name: [qmix, vdn, iql]}
    model: {hidden: [64], memory: 64, activation: relu}
    algo:
      batch_size: 1280
      sequence_length: 10
      minibatch_size: 64
      replay_size: 250_000
      gamma: 0.97
      lr: [[0, 1e-3], [1_000_000, 1e-3], [2_000_000, 1e-4]]
      epsilon: [[0, 1.0], [150_000, 0.05]]
    stop: {env_steps: 2_000_000}
    eval: {episodes: 256, selection_episodes: 128, every_env_steps: 200_000}
  - <<: *q_learners
    when: {env.id: "lbforaging:*", algo.name: [qmix, vdn, iql]} # the package's own
