# Independent DDPG: deterministic actors, which climb their own Q critics.
# Needs: bounded actions
# Pick it: as a cheaper, less steady isac
_target_: convoy.algorithms.off_policy.ddpg.DDPG
_schema_: convoy.config.algorithms.DDPGConfig
family: iddpg # files that build on this one get its tuned settings

reward: own # or team, the sum over the agent's team
batch_size: 128 # env steps an iteration
whole_episodes: false # true plays one episode in each copy instead, and learns from it as one sequence
lag: 0 # 1 lets the runners sample the next batch during the update
updates: 8 # an iteration
minibatch_size: 32 # sequences in each
sequence_length: 4
burn_in: 0 # steps before each sequence that only refresh a GRU's memory
replay_size: 200_000 # env steps
warmup: 1000 # env steps in the replay before the first update

gamma: 0.99
lr: 2e-3 # of the critics; like actor_lr, a number or a schedule of [env steps, value] points
actor_lr: 1e-3
policy_delay: 1 # updates of the critics for each of the actors
target_period: 1 # updates between moves of the target networks
target_rate: 0.03 # how far they move
standardise_rewards: true # by their root mean square; centred also takes off their mean
adam_epsilon: 1e-5
max_grad_norm: 10.0
max_bad_updates: 20 # non-finite ones in a row, before the run ends as diverged

noise: [[0, 1.0], [20_000, 0.1]] # its deviation, where -1 and 1 are a Box's bounds; choices are drawn from their softmax
target_noise: 0.0 # on the target actors' amounts
score_penalty: 1e-3 # on the actors' squared outputs
critics: 1 # the lowest of their values counts in the target

shaping: null # or the _target_ of a module that changes the rewards, such as convoy.algorithms.shaping.RND
head:
  _target_: convoy.models.off_policy_heads.DeterministicHead
mixer: null
critic:
  _target_: convoy.models.counterfactual.ActionInputCritic
  input: own # state or observations add everyone's, and the others' actions
loss: # of the critics
  _target_: convoy.algorithms.off_policy.q_loss.SquaredError
