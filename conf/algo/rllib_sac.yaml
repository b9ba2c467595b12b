# RLlib's own SAC. See docs/rllib.md.
# Needs: Discrete or Box, no masks
# Pick it: to compare with RLlib's own SAC
_target_: convoy.rllib.stock.engine.StockEngine
_schema_: convoy.config.stock.StockConfig
family: rllib_sac # files that build on this one get its tuned settings

config_class: ray.rllib.algorithms.sac.SACConfig
actions: [discrete, box] # the kinds it can take
masked_module: null # it cannot obey action masks
ignore_masks: false # true lets policies take illegal actions

batch_size: 512 # env steps an iteration

settings: # any attribute of the config class: algo.settings.NAME=VALUE
  gamma: 0.99
  actor_lr: 1e-3
  critic_lr: 2e-3
  alpha_lr: 2e-3
  initial_alpha: 0.2
  tau: 0.02
  rollout_fragment_length: 1 # steps of every copy between updates
  train_batch_size_per_learner: 256 # transitions of each policy in an update
  num_steps_sampled_before_learning_starts: 1000
  replay_buffer_config:
    type: MultiAgentEpisodeReplayBuffer
    capacity: 100_000 # env steps
