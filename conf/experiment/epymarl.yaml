# @package _global_
# The networks, targets, budgets and protocol of Papoudakis et al. 2021, for ippo, mappo, ia2c, maa2c, coma, iql, vdn,
# qmix and maddpg. docs/reproduce.md has the sources, and what differs.
defaults:
  - override /env: foraging
  - override /grouping: shared
  - override /algo: mappo
  - override /model: mlp

when: {env.name: "*", algo.name: "*"} # all of it applies, whichever of those the command names
use_tuned: false
model: {hidden: [128], memory: 128, activation: relu, init: uniform, normalise_observations: false}
algo: {reward: team, whole_episodes: true, gamma: 0.99, adam_epsilon: 1e-8, max_grad_norm: 10.0, standardise_rewards: centred}
eval: {at_start: true, greedy: false, episodes: 100, selection_episodes: 100}

variants:
  - when: {algo.name: [ppo, cc_ppo, ia2c]} # ten episodes for each update
    env: {copies: 10}
    algo:
      batch_size: 500
      minibatches: 1
      lr: 3e-4
      critic_lr: ${algo.lr}
      entropy: 0.001
      gae_lambda: 1.0
      n_steps: 5
      target_rate: 0.01
      target_period: 1
      normalise_values: false
      normalise_advantages: false
      value_weight: 2.0 # with this `huber_delta`, the plain squared error
      huber_delta: 1e9
      critic: {memory: false}
    stop: {env_steps: 20_000_000}
    eval: {every_env_steps: 500_000}
    variants:
      - when: {algo.name: [ppo, cc_ppo]}
        algo: {epochs: 4, clip: 0.2}
        variants: # an update or a loss of your own stays
          - when: {algo._target_: convoy.algorithms.on_policy.ppo.PPO, algo.loss._target_: convoy.*.ClippedLoss}
            algo: {loss: {_target_: convoy.algorithms.on_policy.ppo_loss.FreshAdvantageLoss}}
      - when: {algo.name: [cc_ppo, maa2c, coma]}
        algo: {critic: {own_observation: false}}
      - when: {algo.name: cc_ppo}
        model: {hidden: [128, 128], memory: 0}
        algo: {standardise_rewards: false}
      - when: {algo.name: [ia2c, "!coma"]}
        algo: {epochs: 1, lr: 5e-4}
      - when: {algo.name: maa2c}
        algo: {entropy: 0.01}
      - when: {algo.name: coma}
        model: {hidden: [64], memory: 64}
        algo: {epochs: 1, n_steps: 10, target_rate: 1.0, target_period: 200}
      - when: {env.name: warehouse}
        algo: {batch_size: 5000}
        stop: {env_steps: 40_000_000}
        eval: {every_env_steps: 1_000_000}

  - when: {algo.name: [iql, vdn, qmix, iddpg]} # one update for each episode; eight are played side by side
    env: {copies: 8}
    algo: {batch_size: 400, updates: 8, minibatch_size: 32, warmup: 1600, replay_size: 250_000, target_rate: 1.0, target_period: 200}
    stop: {env_steps: 2_000_000}
    eval: {every_env_steps: 50_000}
    variants:
      - when: {algo.name: [iql, vdn, qmix]}
        algo: {lr: 3e-4, td_lambda: 0.0, double_q: true, epsilon: [[0, 1.0], [200_000, 0.05]]}
      - when: {algo.name: [iql, vdn]}
        eval: {greedy: true}
      - when: {algo.name: vdn}
        model: {hidden: [64, 64], memory: 0}
        algo: {lr: 5e-4, epsilon: [[0, 1.0], [50_000, 0.05]]}
      - when: {algo.name: qmix}
        model: {hidden: [64], memory: 64}
        algo: {target_rate: 0.01, target_period: 1}
      - when: {algo.name: iddpg} # `noise` is for a Box alone
        algo: {lr: 5e-4, actor_lr: 5e-4, score_penalty: 1e-3, noise: 0.1, head: {replayed_others: false}}
      - when: {algo.name: maddpg}
        algo: {critic: {own_observation: false}}
      - when: {env.name: warehouse}
        algo: {batch_size: 4000, warmup: 16_000, replay_size: 1_000_000}
        stop: {env_steps: 4_000_000}
        eval: {every_env_steps: 100_000}

  - when: {env.name: foraging}
    env: {food_levels: paper}
  # EPyMARL takes the time limit for a termination, but its n-step returns still add the value after it.
  - when: {env.name: [foraging, warehouse], algo.name: [iql, vdn, qmix, iddpg]}
    env: {bootstrap: false}
