"""The machine's side of a run: its resources, processes and signals, and starting or joining Ray."""
