# PPO with a central critic, which sees the whole team (MAPPO). Acting needs only the agent's own observation.
# Needs: nothing
# Pick it: if a team shares its reward, and each member sees only a part
defaults: [ppo, _self_]
family: cc_ppo # files that build on this one get its tuned settings

reward: team
critic:
  _target_: convoy.models.critics.CentralCritic
  input: state # or observations, the team's; they also stand in if the environment has no state
  other_actions: false # also show what the teammates chose at this step
