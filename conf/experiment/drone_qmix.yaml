# @package _global_
# QMIX for one drone and one observer, through the AEC view and padding wrappers, with a policy each.
defaults:
  - override /env: drone
  - override /wrappers: pad
  - override /grouping: independent
  - override /algo: qmix

env: {n_drones: 1, n_observers: 1, view: aec}
stop: {env_steps: 150_000}
eval: {every_env_steps: 50_000, selection_episodes: 8}
