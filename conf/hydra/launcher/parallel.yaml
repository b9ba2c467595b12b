# Runs a sweep's jobs side by side on this machine.
n_jobs: -1 # at a time; -1 is one per core
