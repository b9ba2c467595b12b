format: 4
first_format: 4
mode: train
seed: 0
run_dir: /tmp/tmps4ac5bf0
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
  baselines: []
  view: null
  map: cologne1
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
  generated_rules: null
  observation: auto
  movements: true
  movement_quantities: 62
  reward: delay
  priority: auto
  detector_meters: 100
  detector_faults: 0.0
  approach_meters: 100
  begin_seconds: null
  episode_seconds: 200
  eval_seconds: 200
  warmup_seconds: 0
  lockup_seconds: null
  decision_seconds: null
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
  batch_size: 16
  reward: own
  sequence_length: 16
  gamma: 0.85
  lr:
  - - 0.0
    - 0.002
  - - 54000.0
    - 0.0001
  max_grad_norm: 0.5
  max_bad_updates: 20
  adam_epsilon: 1.0e-05
  whole_episodes: false
  standardise_rewards: false
  lag: 0
  shaping: null
  head: null
  loss:
    _target_: convoy.algorithms.on_policy.ppo_loss.ClippedLoss
  epochs: 8
  minibatches: 4
  gae_lambda: 0.8
  normalise_values: true
  critic:
    _target_: convoy.models.critics.LocalCritic
  pull: 0.0
  reference_steps: 200000
  n_steps: null
  normalise_advantages: true
  critic_lr: null
  target_rate: null
  target_period: 1
  entropy: 0.003
  value_weight: 0.5
  huber_delta: 10.0
  clip: 0.2
model:
  name: any_junction
  hidden:
  - 4
  activation: relu
  memory: 0
  images: never
  agent_id: false
  normalise_observations: false
  encoder:
    _target_: convoy.traffic.model.MovementEncoder
    quantities: 62
    units: 8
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
  env_steps: 54000
  seconds: 1200.0
  iterations: 2
  return: null
eval:
  name: null
  episodes: 1
  greedy: true
  opponents: null
  every_env_steps: null
  at_start: false
  selection_episodes: 2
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
  metric: delay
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
