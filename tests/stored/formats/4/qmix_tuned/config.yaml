format: 4
first_format: 4
mode: train
seed: 0
run_dir: /tmp/tmpaxfv90xq
init_from: null
dataset: null
force: false
trust: false
shared_reward: false
use_tuned: true
runs: null
group_by: null
env:
  _target_: convoy_envs.drone.DroneRescue
  name: drone
  copies: 2
  baselines:
  - random
  - scripted
  view: null
  backend: numpy
  n_drones: 2
  n_observers: 1
  n_targets: 6
  area_size: 1000
  max_cycles: 600
  time_factor: 1.0
wrappers:
  name: none
  stack: []
grouping:
  name: shared
  policies: all
  teams: all
  train: null
algo:
  name: qmix
  _target_: convoy.algorithms.off_policy.q_learning.QLearning
  _schema_: convoy.config.algorithms.QLearningConfig
  batch_size: 16
  reward: team
  sequence_length: 8
  gamma: 0.99
  lr: 0.001
  max_grad_norm: 10.0
  max_bad_updates: 20
  adam_epsilon: 1.0e-05
  whole_episodes: false
  standardise_rewards: true
  lag: 0
  shaping: null
  head: null
  loss:
    _target_: convoy.algorithms.off_policy.q_loss.SquaredError
  updates: 2
  minibatch_size: 32
  replay_size: 1024
  warmup: 64
  burn_in: 0
  target_period: 1
  target_rate: 0.02
  bins: 3
  td_lambda: 0.6
  epsilon:
  - - 0.0
    - 1.0
  - - 100000.0
    - 0.05
  conservative: 0.0
  mixer:
    _target_: convoy.models.mixers.MonotonicMixer
    width: 2
    hyper_width: 2
  double_q: true
model:
  name: auto
  hidden:
  - 4
  activation: tanh
  memory: 0
  images: auto
  agent_id: true
  normalise_observations: true
  encoder:
    _target_: convoy.models.encoders.Encoder
  policy:
    _target_: convoy.models.policies.Actor
  layer_norm: false
  init: orthogonal
  last_action: false
  communication: null
opponents:
  name: self
  runs: []
  share: 0.0
  size: 0
  every_env_steps: 100000
cluster:
  name: local
  runners: 0
  learners: 0
  threads: 1
  device: cpu
  gpus_per_learner: 0.0
  address: null
  wait_seconds: 20.0
  compile: false
  precision: float32
search:
  name: default
  trials: 24
  parallel: null
  metric: null
  goal: null
  window: 5
  grace: 0.1
  reduction: 3.0
  space:
    algo:
      lr:
        low: 0.0001
        high: 0.003
        log: true
      gamma:
      - 0.9
      - 0.95
      - 0.99
stop:
  env_steps: 300000
  seconds: null
  iterations: 2
  return: null
eval:
  name: null
  episodes: 2
  greedy: true
  opponents: null
  every_env_steps: null
  at_start: false
  selection_episodes: 16
  max_steps: 40
  checkpoint: best
  record: false
  video: false
  video_format: gif
  video_fps: 15
  video_frames: 400
report:
  metric: null
  goal: null
  labels: {}
  scores: []
  width: two_columns
  panels:
  - steps
  - seconds
checkpoint:
  seconds: 120.0
  keep: 3
  keep_every: null
  metric: rescued
  goal: max
  replay: true
limits:
  memory_gb: null
  gpu_memory_gb: null
  hang_seconds: 600.0
wandb:
  mode: disabled
  project: convoy
  entity: null
  group: null
  tags: []
  log_checkpoint: false
callbacks: {}
