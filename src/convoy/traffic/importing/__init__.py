"""`convoy-signals import`: makes a SUMO scenario from a map and traffic counts, and compares the two."""
