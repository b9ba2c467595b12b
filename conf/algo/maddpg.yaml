# DDPG with a central critic, which sees all agents and their actions.
# Needs: bounded actions
# Pick it: as the classic baseline for continuous actions
defaults: [iddpg, _self_]

critic:
  input: state # or observations, everyone's; they also stand in if the environment has no state
