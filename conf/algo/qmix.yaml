# QMIX: a team's value is a monotonic function of its members' values, whose weights come from the state.
defaults: [iql, _self_]

reward: team
mixer:
  _target_: convoy.models.mixers.MonotonicMixer
  width: 32
  hyper_width: 64
