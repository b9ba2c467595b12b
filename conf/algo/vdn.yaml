# Value decomposition: a team's value is the sum of its members' values.
# Needs: joint moves, bounded actions
# Pick it: if steps are costly, and the members' parts of the reward add up
defaults: [iql, _self_]
family: vdn # files that build on this one get its tuned settings

reward: team
mixer:
  _target_: convoy.models.mixers.SumMixer
