# Every key of a run that belongs to no group. docs/configuration.md tells how the layers combine.
defaults:
  - _self_
  - env: cartpole
  - wrappers: none
  - grouping: auto
  - algo: ppo
  - model: auto
  - opponents: self
  - cluster: local
  - search: default
  - experiment: null

mode: train # or check, eval, diagnose, export, report, tournament, tune
seed: 0
run_dir: null # null makes a new folder in outputs/; a folder that holds a run is resumed
init_from: null # whose policies this run starts from: a run or a checkpoint, shipped://NAME or wandb://ENTITY/PROJECT/NAME:ALIAS
dataset: null # a Parquet file of episodes, or a folder of them, to learn from in place of sampling
force: false # resume even though the config has changed
trust: false # let the run open another's pickles, as RLlib's own algorithms save them; that can run any code
shared_reward: auto # true counts a reward that all teammates are paid once; auto does so where that is known
use_tuned: true # apply the settings in conf/tuned/ that match this run
runs: null # mode=report compares all runs under this folder, and mode=tournament lets them play
group_by: null # by this key or list of keys; null takes those that differ
callbacks: {} # your own code at points of a run: callbacks.NAME._target_=module.Class

env: # what every environment has; conf/env/ adds the rest
  copies: 32 # stepped together, over all runners
  baselines: [random] # controllers that the final evaluation compares with
  view: null # parallel or aec steps one of our environments through its PettingZoo view
  # schedule.KEY=[[env steps, value], ...] changes a key in stages during training

stop: # the first one reached ends training, and null lifts one
  env_steps: 1_000_000
  seconds: null # of training, without start-up and evaluation
  iterations: null
  return: null # mean over the latest env.copies training episodes, and at least 10

eval:
  name: null # keeps the evaluation in evals/NAME/; null puts it in eval/, and moves the one there to evals/
  episodes: 32 # of the final evaluation; 0 skips it
  greedy: auto # false samples actions as in training; auto does so if that clearly wins in the selection episodes
  opponents: null # of a competitive run: runs, checkpoints or baselines; null is its baselines and its oldest checkpoint
  every_env_steps: 100_000 # between the evaluations that choose the best checkpoint; null keeps the latest
  at_start: false # also hold one before the first update
  selection_episodes: 16 # of each of those
  max_steps: auto # an episode that is still going is scored as it stands; auto is 10,000, unless it is known to end
  checkpoint: best # for mode=eval and mode=export: best, latest, an iteration, or a checkpoint's folder
  record: false # write the episodes to episodes.parquet, also each baseline's
  video: false # record the policy's first episode
  video_format: gif # or mp4
  video_fps: 15
  video_frames: 400 # at most; a longer episode is sped up

report:
  metric: null # what runs are compared by; null is their checkpoint.metric
  goal: null # max or min; null is their checkpoint.goal, or max for the return
  labels: {} # names to show for groups and environments: report.labels.ppo=IPPO
  scores: [] # CSV files of published and earlier scores to compare with; shipped://scores is our own
  width: two_columns # of the PDF figures; or one_column, or a number of inches
  panels: [steps, seconds] # what curves are drawn over: env steps, seconds of training, or both

checkpoint:
  seconds: 120 # between checkpoints
  keep: 3 # the latest ones; the best is kept too
  keep_every: null # also save and keep one at each multiple of this many env steps
  metric: return # chooses the best: return, or any metric of the environment
  goal: max # or min
  replay: true # save the replay, in the newest checkpoint only

limits:
  memory_gb: null # for networks, rollouts and replay; null is 80% of what is free
  gpu_memory_gb: null # for each learner's networks and batches; null is 80% of what is free, or of its share
  hang_seconds: 600 # for one step or reset of the environment

wandb:
  mode: auto # online when logged in, else offline; or online, offline, disabled
  project: convoy
  entity: null
  group: null
  tags: []
  log_checkpoint: false # upload the best checkpoint as an artifact when the run finishes
