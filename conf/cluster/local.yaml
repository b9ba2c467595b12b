# This machine's CPUs. Ray starts only if there are runners or learners.
runners: null # processes that sample; 0 samples in the driver; null is 0, but one per core for SUMO
learners: 0 # processes that update, data-parallel; 0 updates in the driver
threads: 1 # PyTorch's, in each learner; more pay only for large networks
gpus_per_learner: 0
address: null # of a Ray cluster to join
wait_seconds: 20 # for that cluster to have the resources
