# This machine, with the updates on its GPU. Runners and evaluation stay on the CPU.
defaults: [local, _self_]

gpus_per_learner: 1 # a fraction lets several learners, or several runs on one Ray cluster, share a GPU
