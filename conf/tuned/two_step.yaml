when: {env.name: two_step}
stop: {env_steps: 40_000}

variants:
  - when: {algo.name: [qmix, vdn, iql]} # uniform exploration and one-step targets, as in the QMIX paper
    algo: {epsilon: 1.0, td_lambda: 0.0, lr: 3e-3, updates: 16, target_rate: 0.1}
