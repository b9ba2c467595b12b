# Self-play must stay varied, or the policy never meets the positions that a weaker player leads to.
when: {env.id: "*tictactoe*", algo.name: [ppo, cc_ppo]}
algo: {entropy: 0.15, lr: 3e-3}
stop: {env_steps: 160_000}
