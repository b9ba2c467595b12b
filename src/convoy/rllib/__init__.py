"""Convoy's algorithms as RLlib Algorithms, and the bridge to RLlib's own."""
