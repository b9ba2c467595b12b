# @package _global_
# CC-PPO with four policies, whose critic sees the other agents' observations and actions.
defaults:
  - override /env: switch
  - override /grouping: independent
  - override /algo: cc_ppo

algo:
  critic: {input: observations, other_actions: true}
