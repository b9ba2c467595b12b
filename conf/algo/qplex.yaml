# QPLEX: a mixer that also sees the joint action, and so can value games that QMIX cannot.
# Needs: joint moves, bounded actions
# Pick it: if the best joint action is punished if one member strays
defaults: [vdn, _self_]

mixer:
  _target_: convoy.models.mixers.DuplexMixer # QPLEXMixer is the paper's
  heads: 4
  hyper_width: 64
