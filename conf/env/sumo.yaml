# Traffic signal control in SUMO: each signal is an agent that picks its next green phase.
_target_: convoy_envs.sumo.SumoEnv
copies: null # one per runner: a process holds one simulation
baselines: [fixed, random, max_pressure, max_pressure_queues]

map: 4x4 # or grid4x4, arterial4x4, cologne1, cologne3, cologne8, ingolstadt1, ingolstadt7, ingolstadt21
observation: approaches # or sumo-rl, that library's default
reward: time-loss # or sumo-rl's own: queue, pressure, average-speed, diff-waiting-time

episode_seconds: 1800 # simulated in a training episode; null is the map's whole hour
eval_seconds: null # simulated in an evaluation episode; null is the map's whole hour
decision_seconds: null # between decisions; null is the map's own: 5 on 4x4, else 10
yellow_seconds: null # null is the map's own: 2 on 4x4, else 3
min_green_seconds: 5 # a switch that comes earlier is ignored
detector_meters: 50 # how far before the stop line a vehicle counts as near, in `approaches`
