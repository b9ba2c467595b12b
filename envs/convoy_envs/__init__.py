"""The `BatchEnv` contract and Convoy's own environments. Nothing here imports `convoy`."""
