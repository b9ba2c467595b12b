"""A run from start to end: check, train, evaluate."""
