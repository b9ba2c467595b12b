# PQN: Q-learning from the latest rollout, with no replay and no target network.
# Needs: joint moves, bounded actions
# Pick it: for Q-learning on a fast simulator with many copies
_target_: convoy.algorithms.off_policy.q_learning.PQN
_schema_: convoy.config.algorithms.PQNConfig
family: pqn # files that build on this one get its tuned settings

reward: team # own needs mixer: null
batch_size: 512 # env steps an iteration
whole_episodes: false # true plays one episode in each copy instead, and learns from it as one sequence
lag: 0 # 1 lets the runners sample the next batch during the update
epochs: 2
minibatches: 4
sequence_length: 16 # steps that a GRU is trained through
bins: 5 # values that each number of a Box action can take
layer_norm: true # the default of model.layer_norm

gamma: 0.99
td_lambda: 0.6
# These two take a number, or a schedule of [env steps, value] points.
lr: 1e-3
epsilon: [[0, 1.0], [50_000, 0.05]]
standardise_rewards: true # by their root mean square; centred also takes off their mean
conservative: 0.0 # weight of CQL's penalty on actions that the data lacks; a dataset turns it on
adam_epsilon: 1e-5
max_grad_norm: 10.0
max_bad_updates: 20 # non-finite ones in a row, before the run ends as diverged

shaping: null # or the _target_ of a module that changes the rewards, such as convoy.algorithms.shaping.RND
head: null # or the _target_ of another head than epsilon-greedy action values
mixer: # VDN's sum; null trains each agent's values by themselves
  _target_: convoy.models.mixers.SumMixer
loss:
  _target_: convoy.algorithms.off_policy.q_loss.SquaredError
