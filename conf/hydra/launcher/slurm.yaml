# Submits a sweep's jobs as arrays; cluster=slurm chooses it. The keys are those of Hydra's submitit launcher.
array_parallelism: 256 # jobs at a time
signal_delay_s: 120 # between SLURM's warning and the time limit
max_num_timeout: 100 # how often a job may requeue itself
setup: [] # shell commands that follow those of jobs/train.sbatch
submitit_folder: null # for the jobs' output; null is slurm/ in the sweep's folder
stderr_to_stdout: true # false gives each job a second file, for its errors

# The rest are options of sbatch. One that is set here, or typed, wins over jobs/train.sbatch.
name: null # --job-name
timeout_min: null # --time; 60 if jobs/train.sbatch has none either
mem_gb: null # --mem
partition: null
account: null
qos: null
comment: null
constraint: null
exclude: null
cpus_per_task: null
cpus_per_gpu: null
gres: null
gpus_per_node: null
gpus_per_task: null
mem_per_cpu: null
mem_per_gpu: null
nodes: 1 # more is refused, as it is for the next key
tasks_per_node: 1
additional_parameters: {} # any other: +hydra.launcher.additional_parameters.mail-type=END
