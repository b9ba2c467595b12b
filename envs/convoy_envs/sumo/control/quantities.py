"""The columns of the table of movements."""

from convoy_envs.sumo.scenario.movements import BLOCKING_METERS, GIVE_WAY, GO, STOP
from convoy_envs.sumo.scenario.network import FARTHEST_METERS
from convoy_envs.sumo.scenario.traffic import CAR_METERS, QUEUE_SPEED

VEHICLES = 3.0  # counts are given in this unit
FRONT_METERS = 35.0  # of a queue, which can leave in about 10 s
NEAR_METERS = 100.0
MOST_BACKLOG = 20  # over capacity it grows without limit, far beyond what training has seen
DUE_SECONDS = (0, 3, 6, 10, 16, 26)
LONGEST_SECONDS = 300.0  # at which every clock stops
USUAL_SECONDS = 240.0  # over which a running mean forgets
DISCHARGE = 0.45  # vehicles a second that leave a queue on green
RIDERS_SECONDS = (12, 30)
COMING_METERS = 200

# Policies read these by their place, so a new one goes at the end, with a new value of `env.movement_quantities`.
QUANTITIES = {
    "colour": f"under the current green: {STOP} stop, {GIVE_WAY} give way, {GO} go. 0 marks a row of padding",
    "is_crossing": "1 for a crossing, whose people count as queued vehicles",
    "red_for": "minutes since it last had its best colour",
    "until_green": "the least seconds / 10 from a change now until it has that colour",
    "speed_limit": "of its lane, in 15 m/s",
    "length": "of its lane, in 100 m, at most 2",
    "nearness": f"of the previous signal: 100 m / its distance, at most 2, and 0 beyond {FARTHEST_METERS} m",
    "lane_share": "1 / the number of movements from its lane",
    "clock": "seconds / 30 since the change to the current green began",
    "decision": "seconds between decisions / 10",
    "hold": "seconds / 10 from a change now until the next one can begin, as a mean over the other greens",
    "keep_order": "1 under env.keep_order",
    "detector_length": "env.detector_meters / 100 if only detectors report, else 0",
    "queued": f"its vehicles slower than {QUEUE_SPEED:g} m/s within {FARTHEST_METERS} m, as all counts / {VEHICLES:g}",
    "lane_queued": f"those of its whole lane, within {NEAR_METERS:g} m or on its detectors",
    "lane_moving": "the lane's other vehicles there",
    "road_vehicles": "the sum of those two, as a mean over the lanes of its road",
    "usual_moving": f"a running mean of lane_moving, over about {USUAL_SECONDS:g} s",
    "silent": "minutes since the lane's detectors last reported anything new; 0 without detectors",
    # Detectors cannot tell the rest, which are then 0.
    "front": f"its queued vehicles within {FRONT_METERS:g} m",
    "blocking": f"its queued vehicles within {BLOCKING_METERS} m of the previous signal",
    "leading": f"its vehicles within {FRONT_METERS:g} m that have none of another movement ahead in their lane",
    "speed": f"the sum of speed / speed_limit over its vehicles within {FRONT_METERS:g} m",
    **{
        f"due_{seconds}": f"its moving vehicles about {seconds} s from the line at the limit, shared between two such"
        for seconds in DUE_SECONDS
    },
    "inside": "its vehicles that stand inside the junction",
    "stalled": "minutes for which the first vehicle on its lane has stood at the line",
    "backlog": f"vehicles that find no room to enter the network on its road, for each lane; at most {MOST_BACKLOG}",
    "exit_load": f"the mean over the lanes that it leads to of vehicles x {CAR_METERS} m / their length, or 50 m",
    "exit_jam": f"the most over those lanes of standing vehicles x {CAR_METERS} m / their length",
    "pressure": "vehicles on its lane less those on each lane that it leads to, summed, / 20",
    # A table of 35 quantities ends here. It has no riders, so its counts are weighted by env.priority.
    # Its `stalled` also counts a vehicle that stands far from the line.
    "commitment": "the least seconds / 30 for which a change that gives or takes its best colour must then stand",
    "bound": "seconds / 30 until the signal may change again",
    "is_inner": "1 if its traffic has already passed a light of the same signal",
    "is_cycle_lane": "1 if its lane is for bicycles alone",
    "is_transit_lane": "1 if its lane is for buses or trams, and not for cars",
    "is_held": "1 while gating holds or hides its lane, which then looks empty",
    "waited": "minutes for which someone has waited for its green",
    "passed": "the vehicles that have crossed its line, or come onto its lane's loop, since the last decision",
    "usual_flow": f"a running mean of those, over about {USUAL_SECONDS:g} s, in vehicles every 10 s",
    # These three are 0 without detectors.
    "is_blind": "1 if its lane has no detector",
    "loop_meters": "from its lane's farthest loop to the line, / 50",
    "counted": f"the vehicles that its lane's loop has counted, less {DISCHARGE:g} for each second of green since",
    # Detectors cannot tell the rest.
    "discharge": f"a running mean of the vehicles a second that leave its lane's queue, / {DISCHARGE:g}, less 1",
    "beyond": f"its vehicles beyond {FARTHEST_METERS} m or waiting to enter the network, / 20; at most 3",
    "riders_queued": "what env.priority adds to the weight of its queued vehicles, / 10, as for all riders",
    "riders_front": f"the same for those of them within {FRONT_METERS:g} m",
    "riders_near": f"the same for its moving vehicles, falling to 0 at {RIDERS_SECONDS[0]} s from the line",
    "riders_far": f"likewise, at {RIDERS_SECONDS[1]} s",
    "riders_stopping": "the same for those that are at a stop or have one before the line, which the others leave out",
    "behind": f"vehicles within {NEAR_METERS:g} m of an earlier light of this signal that will then take this movement",
    "coming": f"moving vehicles that will take it after another signal, within {COMING_METERS} m in all",
    "coming_queued": "queued vehicles that will take it after another signal",
    "onward_jam": f"the queued share of the way to the next light, averaged over its vehicles within {NEAR_METERS:g} m",
    "onward_red": f"those of them whose next light is red, falling to 0 where that is {COMING_METERS} m farther",
    # A city's own program tells something about the lanes that no detector watches.
    "planned_share": "of the cycle of the signal's own program, in which it has its best colour",
    "owed": f"4 x (planned_share less a running mean of the share that it has had, over about {USUAL_SECONDS:g} s)",
    "overdue": "seconds / 30 by which the current green has outlasted the program's, from -2 to 2",
}
COLUMNS = {name: column for column, name in enumerate(QUANTITIES)}
