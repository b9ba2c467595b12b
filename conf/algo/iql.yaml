# Independent Q-learning: each agent's values are trained by themselves.
# Needs: bounded actions
# Pick it: if steps are costly, and each agent has its own reward
_target_: convoy.algorithms.off_policy.q_learning.QLearning
_schema_: convoy.config.algorithms.QLearningConfig
family: iql # files that build on this one get its tuned settings

reward: own # or team, the sum over the agent's team
batch_size: 512 # env steps an iteration
whole_episodes: false # true plays one episode in each copy instead, and learns from it as one sequence
lag: 0 # 1 lets the runners sample the next batch during the update
updates: 8 # gradient steps an iteration
minibatch_size: 32 # sequences in each
sequence_length: 8
burn_in: 0 # steps before each sequence that only refresh a GRU's memory
replay_size: 100_000 # env steps
warmup: 1000 # env steps in the replay before the first update
bins: 5 # values that each number of a Box action can take

gamma: 0.99
td_lambda: 0.6
double_q: true
# These two take a number, or a schedule of [env steps, value] points.
lr: 1e-3
epsilon: [[0, 1.0], [100_000, 0.05]]
target_period: 1 # gradient steps between moves of the target network
target_rate: 0.02 # how far it moves; 1 with a longer period is a hard update
standardise_rewards: true # by their root mean square; centred also takes off their mean
conservative: 0.0 # weight of CQL's penalty on actions that the data lacks; a dataset turns it on
adam_epsilon: 1e-5
max_grad_norm: 10.0
max_bad_updates: 20 # non-finite ones in a row, before the run ends as diverged

shaping: null # or the _target_ of a module that changes the rewards, such as convoy.algorithms.shaping.RND
head: null # or the _target_ of another head than epsilon-greedy action values
mixer: null
loss:
  _target_: convoy.algorithms.off_policy.q_loss.SquaredError
