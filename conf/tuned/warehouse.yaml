# One set for all maps. A first delivery is rare, and a robot learns most from its own.
when: {env.name: warehouse}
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
