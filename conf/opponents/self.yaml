# Every side of a game is played by the policy that is learning.
runs: [] # of opponents=fixed: runs, checkpoints, random, the environment's baselines or module.function
share: 0.0 # of the episodes, in which the learner takes one side and a frozen opponent the others
size: 0 # the most past selves that the pool holds
every_env_steps: 100_000 # between two that join it
