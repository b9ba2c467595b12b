# A2C whose central Q critic tells what the agent's own action has added.
# Needs: discrete actions
# Pick it: as a baseline for credit assignment
defaults: [ia2c, _self_]

_target_: convoy.algorithms.on_policy.coma.COMA
reward: team
gae_lambda: 0.8 # of the critic's TD(lambda) targets
target_rate: 1.0
target_period: 2
critic:
  _target_: convoy.models.counterfactual.CounterfactualCritic
  input: state # or observations, everyone's; they also stand in if the environment has no state
