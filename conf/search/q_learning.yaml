# Also the updates, target rate and lambda of qmix, vdn and iql.
defaults: [default, _self_]

trials: 64
grace: 0.25 # while exploration is high, returns say little
space:
  algo:
    updates: [4, 8, 16]
    target_rate: {low: 0.002, high: 0.1, log: true}
    td_lambda: {low: 0.0, high: 0.9}
