# Every agent is paid the whole robot's reward. Episodes are long, so few copies see more of each.
when: {env.name: mamujoco}
env: {copies: 8}
eval: {episodes: 8, selection_episodes: 2}

variants:
  - when: {algo.name: [ppo, cc_ppo, ia2c]}
    algo: {entropy: 0.0}
  - when: {algo.name: pqn}
    algo: {batch_size: 256, bins: 3, td_lambda: 0.8}
  - when: {algo.name: [qmix, vdn, iql, isac, iddpg]}
    model: {activation: relu}
    algo: {batch_size: 64}
  - when: {algo.name: [qmix, vdn, iql]}
    algo: {bins: 3, sequence_length: 4, td_lambda: 0.3, epsilon: [[0, 1.0], [12_000, 0.2]]}
  - when: {algo.name: [isac, iddpg]} # neighbouring steps are too alike to fill a minibatch
    algo: {sequence_length: 1, minibatch_size: 128}
  - when: {algo.name: iddpg} # without these, the actors saturate on the young critic's errors
    model: {layer_norm: true}
    algo: {noise: 0.6, score_penalty: 0.1}
