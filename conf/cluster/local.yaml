# This machine's CPUs. Ray starts only if there are runners or learners.
# Processes that sample. 0 samples in the driver. auto is one per core if that pays.
# null is 0, but one per core for a simulator that allows one copy per process.
runners: null
learners: 0 # processes that update, data-parallel; 0 updates in the driver
threads: 1 # PyTorch's, in each learner; more pay only for large networks
compile: auto # true or false; auto times both in a long run, and takes the quicker
precision: float32 # or bfloat16, in the hidden layers of an update, which pays for large networks
device: ${device_for:${.gpus_per_learner}} # of the updates: cpu, cuda or cuda:N. This is cuda if the next key is above 0.
gpus_per_learner: 0 # with a GPU as the device, 0 is a whole one
address: null # of a Ray cluster to join
wait_seconds: 20 # for that cluster to have the resources
