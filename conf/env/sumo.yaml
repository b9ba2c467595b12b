# Traffic signal control in SUMO: each signal is an agent that picks its next green phase. See docs/envs/sumo.md.
# Paths as typed: sumocfg, net, routes, rules_file
# Ids as typed: signals, networks, demands, routes
_target_: convoy_envs.sumo.SumoEnv
copies: null # one per runner: a process holds one simulation
baselines: [fixed, actuated, random, greedy, max_pressure, max_pressure_queues, gated_max_pressure]

map: 4x4 # or grid4x4, arterial4x4, cologne1, cologne3, cologne8, ingolstadt1, ingolstadt7, ingolstadt21; generated
sumocfg: null # your own scenario, in place of the map
net: null # or your own network, with `routes`
routes: null # a file or a list; with a map or a sumocfg, it replaces their demand
demands: null # a list of route files or of sumocfgs for this network; each episode draws one
demand_scale: null # multiplies the demand; a range such as [0.8, 1.2] is drawn from; null is the scenario's own
signals: null # ids of the signals to control; null is all. The others keep their programs.
networks: null # a list of sumocfgs or maps, in place of the map; episodes take them in turn
generated_signals: [1, 9] # how many a town of map=generated has: a number or a range
generated_rules: null # for keys below, lists of values; each training episode on a generated town draws from them

observation: auto # junction on your own network, approaches on the maps; or detectors, or sumo-rl
movements: false # true makes it a table of movements, for model=any_junction; several networks always have that
movement_quantities: 62 # in each row of that table; or 35, for the first ones alone
reward: time-loss # or delay, spillback, root-delay; or sumo-rl's queue, pressure, average-speed, diff-waiting-time
priority: auto # what a vehicle counts for: people, occupancy, weights by class such as {bus: 20}, or null for 1; auto is people, or null on the maps
detector_meters: 50 # how far before the stop line a vehicle counts as near; the length of generated detectors
detector_faults: 0.0 # with observation=detectors, the chance that a lane's or a button is broken for an episode
approach_meters: 100 # a shorter incoming lane is followed upstream, so that its whole queue counts

begin_seconds: null # second of the day at which episodes start; null is the scenario's own
episode_seconds: 1800 # simulated in a training episode; null is the scenario's whole window
eval_seconds: null # simulated in an evaluation episode; null is the scenario's whole window
warmup_seconds: 0 # the start of each episode that metrics leave out
lockup_seconds: null # a training episode ends once the first vehicle at a stop line has stood this long
decision_seconds: null # between decisions; null is 10 on the RESCO maps, else 5; short is 2, but as null on the maps

own_clearance: null # keep each junction's yellow, all-red and pedestrian clearance; null is true except on the maps
yellow_seconds: null # null is each junction's own, or without own_clearance 2 on 4x4, else 3
min_green_seconds: 5
max_green_seconds: null
max_red_seconds: null # the longest that any light goes without green
max_wait_seconds: auto # the longest that anyone waits for a green; auto is 120, or none on the maps; null is none
rules_file: null # overrides the lights' rules, in the form that mode=check prints
whole_stages: true # false: head starts and clearances can be actions, and NEMA controllers and ramp meters are no agents
keep_order: false # true: the actions are to extend the green, or to advance to the program's next one
gating: true # hold traffic at the edge of an area that is over capacity, so that it cannot lock up
fallback_seconds: 90 # a junction at which nothing has moved for this long runs its own program for a while; null turns this and recall off

gui: false # show the policy's evaluation episodes in sumo-gui
