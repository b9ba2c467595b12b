"""Collecting rollouts: the loop over steps, frozen opponents, and the worker that holds both. None needs Ray."""
