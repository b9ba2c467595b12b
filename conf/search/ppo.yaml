# Also the clip range, entropy bonus, epochs, minibatches and lambda of ppo and cc_ppo.
defaults: [default, _self_]

trials: 64
space:
  algo:
    clip: {low: 0.05, high: 0.3}
    entropy: {low: 1.0e-4, high: 0.05, log: true}
    epochs: {low: 2, high: 15}
    minibatches: [1, 2, 4]
    gae_lambda: {low: 0.8, high: 1.0}
