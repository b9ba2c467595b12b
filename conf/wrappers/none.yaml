# No wrappers. Convoy casts, flattens and pads without any.
stack: []
