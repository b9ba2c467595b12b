# Value decomposition: a team's value is the sum of its members' values.
defaults: [iql, _self_]

reward: team
mixer:
  _target_: convoy.models.mixers.SumMixer
