"""From a run's folder to an answer: loading its policy, and evaluating it."""
