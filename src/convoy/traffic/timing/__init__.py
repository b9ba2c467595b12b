"""`convoy-signals plan`: finds a coordinated fixed-time plan by simulation, and writes its timing sheet."""
