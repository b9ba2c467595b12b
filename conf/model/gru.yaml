# A recurrent policy, for environments that one observation does not show in full.
defaults: [auto, _self_]
hidden: [64]
memory: 64
