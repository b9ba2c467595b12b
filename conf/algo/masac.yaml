# Soft actor-critic with central critics, which see all agents and their actions.
# Needs: bounded actions
# Pick it: if isac fits, and an action's worth depends on the teammates'
defaults: [isac, _self_]

critic:
  input: state # or observations, everyone's; they also stand in if the environment has no state
