# No search space.
