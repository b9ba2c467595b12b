# Submits the run, or a sweep as a job array, with the partition, account, time and modules of jobs/train.sbatch.
defaults: [local, _self_]
