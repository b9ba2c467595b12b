# QMIX: a team's value is a monotonic function of its members' values, whose weights come from the state.
# Needs: joint moves, bounded actions
# Pick it: if steps are costly, and a member's part depends on the state
defaults: [iql, _self_]
family: qmix # files that build on this one get its tuned settings

reward: team
mixer:
  _target_: convoy.models.mixers.MonotonicMixer
  width: 32
  hyper_width: 64
