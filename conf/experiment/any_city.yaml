# @package _global_
# One signal policy for any network, trained on generated ones alone. The shipped policy was trained with it.
defaults:
  - override /env: sumo
  - override /algo: ppo
  - override /model: any_junction

env:
  map: generated
  movements: true
  reward: root-delay
  detector_meters: 100
  episode_seconds: 1800
  lockup_seconds: 300
  decision_seconds: short # in evaluations; training draws longer ones, and learned no more from short ones
  generated_rules: # so that one policy knows the rules of real towns and those of published results
    decision_seconds: [5, 5, 10]
    own_clearance: [true, true, false]
    yellow_seconds: [null, null, null, 2, 3]
    max_wait_seconds: [auto, auto, null]
    keep_order: [false, false, false, false, false, false, true]
    observation: [auto, auto, auto, detectors, detectors]
    detector_meters: [50, 70, 100, 100]
    detector_faults: [0, 0, 0.1, 0.2]
algo:
  batch_size: 3600 # about twelve towns
  lag: 1
  epochs: 3
  minibatches: 18
  gamma: 0.93
  gae_lambda: 0.75
  huber_delta: 1.0
  lr: [[0, 2e-3], [300_000, 1e-3], [900_000, 3e-5]]
  entropy: [[0, 0.05], [300_000, 0.035], [900_000, 0.008]] # with less, it soon stops exploring
cluster: {compile: false}
stop: {env_steps: 900_000, seconds: null}
eval: {every_env_steps: null}
