# PPO, with a critic that sees what its own agent sees.
# Needs: nothing
# Pick it: first, on any task
_target_: convoy.algorithms.on_policy.ppo.PPO
_schema_: convoy.config.algorithms.PPOConfig
family: ppo # files that build on this one get its tuned settings

reward: own # or team, the sum over the agent's team
batch_size: 2048 # env steps an iteration
whole_episodes: false # true plays one episode in each copy instead, and learns from it as one sequence
lag: 0 # 1 lets the runners sample the next batch during the update
epochs: 8
minibatches: 4
sequence_length: 16 # steps that a GRU is trained through

gamma: 0.99 # looks about 100 steps ahead
gae_lambda: 0.9
n_steps: null # the most rewards that a return sums before it takes the critic's value
# These three take a number, or a schedule of [env steps, value] points: [[0, 1e-3], [500000, 1e-4]].
lr: 1e-3
clip: 0.2
entropy: 0.01
pull: 0.0 # towards a reference policy, which damps the cycles of self-play; a number or a schedule
reference_steps: 200_000 # the reference is the policy's own running mean, over this many env steps
value_weight: 0.5
huber_delta: 10.0 # value errors beyond this count linearly
normalise_values: true
normalise_advantages: true
standardise_rewards: false # true divides by their root mean square; centred also takes off their mean
critic_lr: null # gives the critic an optimiser of its own, with its own gradient clip
target_rate: null # how far a target critic moves; null takes the returns from the critic itself
target_period: 1 # iterations between its moves
adam_epsilon: 1e-5
max_grad_norm: 0.5
max_bad_updates: 20 # non-finite ones in a row, before the run ends as diverged

shaping: null # or the _target_ of a module that changes the rewards, such as convoy.algorithms.shaping.RND
head: null # or the _target_ of another action distribution than categorical and normal
critic:
  _target_: convoy.models.critics.LocalCritic
loss:
  _target_: convoy.algorithms.on_policy.ppo_loss.ClippedLoss
