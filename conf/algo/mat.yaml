# The Multi-Agent Transformer: teammates see each other and act in order, also when deployed.
# Needs: joint moves, a shared policy
# Pick it: if teammates must not choose alike, and can talk when deployed
defaults: [cc_ppo, _self_]

_target_: convoy.algorithms.on_policy.mat.MAT
lr: 5e-4 # the paper's; at several times that, one iteration can undo what it has learned
head:
  _target_: convoy.models.transformer_head.MATHead
  heads: 1
  layers: 1
critic:
  _target_: convoy.algorithms.on_policy.mat.critic
  input: encoder # the actor's; state or observations give cc_ppo's critic
