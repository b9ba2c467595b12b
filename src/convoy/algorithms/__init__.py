"""Sampling and learning on [time, env, agent] tensors, in plain PyTorch.

Axes: T steps, E copies, N agents, n agents of one policy, G teams; L steps in each of B sequences.
"""
