"""Classical controllers: rules that score each green phase, [P], and programs that SUMO runs by itself."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from convoy_envs.sumo.network import Floats, Indices, Network
from convoy_envs.sumo.plans import Plan
from convoy_envs.sumo.programs import GREEN, Phase, Program, lights
from convoy_envs.sumo.traffic import Traffic

ACTUATED_MAX_GREEN = 50  # seconds; netconvert's default


def max_pressure(network: Network, traffic: Traffic, current: Indices) -> Floats:
    return _pressure(network, traffic.vehicles_with_exits) + network.walks.sum(traffic.pedestrians)


def max_pressure_queues(network: Network, traffic: Traffic, current: Indices) -> Floats:
    return _pressure(network, traffic.halted_with_exits) + network.walks.sum(traffic.pedestrians)


def greedy(network: Network, traffic: Traffic, current: Indices) -> Floats:
    """The queue that a phase would serve. The current one wins a tie, since a change costs a yellow."""
    queue = network.served.sum(traffic.approach_halted) + network.walks.sum(traffic.pedestrians)
    queue[network.first_phase + current] += 1e-6
    return queue


def _pressure(network: Network, load: Floats) -> Floats:
    """The `load`, [L + O], before a phase's moves, less that after them."""
    return network.move_sources.sum(load) - network.move_targets.sum(load)


def fixed(plan: Plan) -> Program | None:
    """None if the signal's own program keeps the limits; else that program with its greens brought within them."""
    own, rules = plan.junction.program, plan.rules
    greens = [stage.green for stage in own.stages]
    if (
        min(green.shortest for green in greens) >= rules.min_green
        and max(green.longest for green in greens) <= (rules.max_green or np.inf)
        and _longest_red(own.phases) <= (rules.max_red or np.inf)
    ):
        return None
    return replace(own, phases=_within_limits(plan, greens))


def actuated(plan: Plan) -> Program:
    """SUMO's gap-based control: a green goes on, up to its longest, while vehicles keep coming."""
    own, rules = plan.junction.program, plan.rules
    greens = [
        Phase(stage.green.state, rules.min_green, rules.max_green or max(stage.green.longest, ACTUATED_MAX_GREEN))
        for stage in own.stages
    ]
    return replace(own, type="actuated", offset="0", phases=_within_limits(plan, greens))


def _within_limits(plan: Plan, greens: Sequence[Phase]) -> tuple[Phase, ...]:
    """A cycle of `greens` with the agent's changes between them. The longest are cut until no red is too long."""
    rules = plan.rules
    cap = max(rules.min_green, min(max(green.longest for green in greens), rules.max_green or np.inf))
    while True:
        cycle = []
        for index, green in enumerate(greens):
            shortest, longest = np.clip([green.shortest, green.longest], rules.min_green, cap).tolist()
            cycle.append(Phase(green.state, shortest, longest))
            cycle += [Phase(state, seconds, seconds) for state, seconds in plan.changes[index][plan.after(index)]]
        if cap <= rules.min_green or _longest_red(cycle) <= (rules.max_red or np.inf):
            return tuple(cycle)
        cap = max(rules.min_green, min(cap, rules.max_red or cap) - 1)


def _longest_red(cycle: Sequence[Phase]) -> float:
    """The longest that a light can go without green, among those that ever have it."""
    longest = 0.0
    for light in set().union(*(lights(phase.state, GREEN) for phase in cycle)):
        red = 0.0
        for phase in [*cycle, *cycle]:
            red = 0.0 if phase.state[light] in GREEN else red + phase.longest
            longest = max(longest, red)
    return longest


RULES: dict[str, Callable[[Network, Traffic, Indices], Floats]] = {
    "greedy": greedy,
    "max_pressure": max_pressure,
    "max_pressure_queues": max_pressure_queues,
}
PROGRAMS: dict[str, Callable[[Plan], Program | None]] = {"fixed": fixed, "actuated": actuated}
