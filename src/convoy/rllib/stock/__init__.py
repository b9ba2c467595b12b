"""RLlib's own algorithms on Convoy's environments, policies and run folders."""
