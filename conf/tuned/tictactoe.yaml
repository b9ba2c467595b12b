# Self-play must stay varied, or the policy never meets the positions that a weaker player leads to.
when: {env.id: "*tictactoe*", algo.name: [ppo, cc_ppo]}

variants:
  - &as_one_team
    when: {grouping.teams: all}
    model: {activation: relu}
    algo: {entropy: 0.3, lr: [[0, 3e-3], [200_000, 5e-4]]}
    stop: {env_steps: 200_000}
    variants:
      - since: 3
        algo: {epochs: 4, gamma: 0.99, gae_lambda: 0.95}
  - <<: *as_one_team
    when: {tuned_edition: [1, 2, 3]} # since then, opponents have the settings of all competitive games
