# RLlib's own PPO. See docs/rllib.md.
# Needs: nothing
# Pick it: to compare with RLlib's own PPO
_target_: convoy.rllib.stock.engine.StockEngine
_schema_: convoy.config.stock.StockConfig
family: rllib_ppo # files that build on this one get its tuned settings

config_class: ray.rllib.algorithms.ppo.PPOConfig
actions: [discrete, multi_discrete, box, unbounded_box, mixed] # the kinds it can take
masked_module: convoy.rllib.stock.masked.MaskedPPOModule # the RLModule of a policy that has action masks
ignore_masks: false # true lets policies take illegal actions

batch_size: 2048 # env steps an iteration

settings: # any attribute of the config class: algo.settings.NAME=VALUE
  gamma: 0.99
  lambda_: 0.95
  lr: 1e-3
  num_epochs: 4
  minibatch_size: 512 # agent steps
  clip_param: 0.2
  entropy_coeff: 0.01
  use_kl_loss: false
  vf_clip_param: 1e9 # RLlib's 10 leaves no gradient where a value is wrong by more than 3.2
  model_config:
    vf_share_layers: false # values are not normalised, so their loss would drown the policy's
