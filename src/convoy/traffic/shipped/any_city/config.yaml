format: 4
first_format: 4
mode: train
seed: 11
run_dir: null
init_from: null
dataset: null
force: false
trust: false
shared_reward: false
use_tuned: true
runs: null
group_by: null
env:
  _target_: convoy_envs.sumo.SumoEnv
  name: sumo
  copies: null
  baselines:
  - fixed
  - actuated
  - random
  - greedy
  - max_pressure
  - max_pressure_queues
  - gated_max_pressure
  view: null
  map: generated
  sumocfg: null
  net: null
  routes: null
  demands: null
  demand_scale: null
  signals: null
  networks: null
  generated_signals:
  - 1
  - 9
  generated_rules:
    decision_seconds:
    - 5
    - 5
    - 10
    own_clearance:
    - true
    - true
    - false
    yellow_seconds:
    - null
    - null
    - null
    - 2
    - 3
    max_wait_seconds:
    - auto
    - auto
    - null
    keep_order:
    - false
    - false
    - false
    - false
    - false
    - false
    - true
    observation:
    - auto
    - auto
    - auto
    - detectors
    - detectors
    detector_meters:
    - 50
    - 70
    - 100
    - 100
    detector_faults:
    - 0
    - 0
    - 0.1
    - 0.2
  observation: auto
  movements: true
  movement_quantities: 62
  reward: root-delay
  priority: auto
  detector_meters: 100
  detector_faults: 0.0
  approach_meters: 100
  begin_seconds: null
  episode_seconds: 1800
  eval_seconds: null
  warmup_seconds: 0
  lockup_seconds: 300
  decision_seconds: short
  own_clearance: null
  yellow_seconds: null
  min_green_seconds: 5
  max_green_seconds: null
  max_red_seconds: null
  max_wait_seconds: auto
  rules_file: null
  whole_stages: true
  keep_order: false
  gating: true
  fallback_seconds: 90
  gui: false
wrappers:
  name: none
  stack: []
grouping:
  name: shared
  policies: all
  teams: all
  train: null
algo:
  name: ppo
  _target_: convoy.algorithms.on_policy.ppo.PPO
  _schema_: convoy.config.algorithms.PPOConfig
  batch_size: 3600
  reward: own
  sequence_length: 16
  gamma: 0.93
  lr:
  - - 0.0
    - 1.0e-05
  - - 10800.0
    - 1.0e-05
  - - 21600.0
    - 0.0007
  - - 504000.0
    - 2.0e-05
  max_grad_norm: 0.5
  max_bad_updates: 20
  adam_epsilon: 1.0e-05
  whole_episodes: false
  standardise_rewards: false
  lag: 1
  shaping: null
  head: null
  loss:
    _target_: convoy.algorithms.on_policy.ppo_loss.ClippedLoss
  epochs: 3
  minibatches: 18
  gae_lambda: 0.75
  normalise_values: true
  critic:
    _target_: convoy.models.critics.LocalCritic
  pull: 0.0
  reference_steps: 200000
  n_steps: null
  normalise_advantages: true
  critic_lr:
  - - 0.0
    - 0.002
  - - 504000.0
    - 0.0001
  target_rate: null
  target_period: 1
  entropy:
  - - 0.0
    - 0.025
  - - 504000.0
    - 0.008
  value_weight: 0.5
  huber_delta: 1.0
  clip: 0.2
model:
  name: any_junction
  hidden:
  - 64
  - 64
  activation: relu
  memory: 0
  images: never
  agent_id: false
  normalise_observations: false
  encoder:
    _target_: convoy.traffic.model.MovementEncoder
    quantities: 62
    units: 64
  policy:
    _target_: convoy.traffic.model.PhaseScorer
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
  runners: 2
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
  env_steps: 504000
  seconds: null
  iterations: null
  return: null
eval:
  name: null
  episodes: 3
  greedy: true
  opponents: null
  every_env_steps: null
  at_start: false
  selection_episodes: 2
  max_steps: auto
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
  keep_every: 72000
  metric: person_delay
  goal: min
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
