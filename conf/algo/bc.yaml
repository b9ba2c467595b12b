# Behaviour cloning: the policy learns to take the logged actions, whatever they earned.
# Needs: dataset=PATH
# Pick it: if the logs are of a good controller
_target_: convoy.algorithms.cloning.BehaviourCloning
_schema_: convoy.config.algorithms.CloningConfig
family: bc # files that build on this one get its tuned settings

batch_size: 2048 # logged env steps an iteration
epochs: 2
minibatches: 8
sequence_length: 16 # steps that a GRU is trained through

lr: 1e-3 # a number, or a schedule of [env steps, value] points
adam_epsilon: 1e-5
max_grad_norm: 10.0
max_bad_updates: 20 # non-finite ones in a row, before the run ends as diverged

head: null # or the _target_ of another action distribution than categorical and normal
