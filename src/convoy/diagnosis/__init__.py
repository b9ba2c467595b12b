"""Says why a run did not learn, from its logs and from a few seconds of play."""
