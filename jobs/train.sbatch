#!/bin/bash
# One run on a Ray cluster over all allocated nodes. From the project's root:
#   sbatch --nodes=2 jobs/train.sbatch env=sumo algo=ppo
#
# The site's settings come first. Sweeps (-m cluster=slurm) read them from here too, so write each
# option as --name=value. Remove one # to switch an option on.
##SBATCH --partition=gpu
##SBATCH --account=my-project
##SBATCH --gpus-per-node=1
#SBATCH --time=04:00:00
#SBATCH --cpus-per-task=2
##SBATCH --mem=16G

#SBATCH --job-name=convoy
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --output=outputs/slurm-%j.out
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:USR1@120

# Make `python` the one that has Convoy installed. A job installs nothing.
# module load python/3.11 cuda/12.8
if [[ -f .venv/bin/activate ]]; then source .venv/bin/activate; fi
# export CONVOY_PYTHON=jobs/apptainer-python CONVOY_IMAGE=convoy.sif # or take it from an Apptainer image

# End of the site's settings.

set -e
python=${CONVOY_PYTHON:-python}
# The job runs from a copy of the code and the configs. jobs/submit has made it; after plain sbatch
# the first start makes it, unless a file has changed since the submission.
submitted=${CONVOY_SNAPSHOT:-$SLURM_CONVOY_SNAPSHOT}
snapshot=${submitted:-$PWD/outputs/.snapshots/job-$SLURM_JOB_ID}
if [[ -z $submitted && (${SLURM_RESTART_COUNT:-0} == 0 || ! -d $snapshot) ]]; then
  PYTHONPATH=src:envs${PYTHONPATH:+:$PYTHONPATH} "$python" -P -m convoy.launch.slurm.snapshot --as-submitted "$snapshot" "$@"
fi
export PYTHONPATH=$snapshot/src:$snapshot/envs${PYTHONPATH:+:$PYTHONPATH}
exec "$python" -P -m convoy.launch.slurm.job "$@"
