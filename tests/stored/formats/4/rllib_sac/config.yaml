format: 4
first_format: 4
mode: train
seed: 0
run_dir: /tmp/tmpzzm6ld4b
init_from: null
dataset: null
force: false
trust: false
shared_reward: false
use_tuned: false
runs: null
group_by: null
env:
  _target_: convoy_envs.cartpole.CartPole
  name: cartpole
  copies: 2
  baselines:
  - random
  view: null
  backend: numpy
  n_agents: 2
  hide_velocity: false
wrappers:
  name: none
  stack: []
grouping:
  name: shared
  policies: all
  teams: all
  train: null
algo:
  name: rllib_sac
  _target_: convoy.rllib.stock.engine.StockEngine
  _schema_: convoy.config.stock.StockConfig
  batch_size: 16
  config_class: ray.rllib.algorithms.sac.SACConfig
  actions:
  - discrete
  - box
  masked_module: null
  ignore_masks: false
  settings:
    gamma: 0.99
    actor_lr: 0.001
    critic_lr: 0.002
    alpha_lr: 0.002
    initial_alpha: 0.2
    tau: 0.02
    rollout_fragment_length: 1
    train_batch_size_per_learner: 32
    num_steps_sampled_before_learning_starts: 16
    replay_buffer_config:
      type: MultiAgentEpisodeReplayBuffer
      capacity: 100000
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
  env_steps: 1000000
  seconds: null
  iterations: 2
  return: null
eval:
  name: null
  episodes: 2
  greedy: auto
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
  metric: return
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
