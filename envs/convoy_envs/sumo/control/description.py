"""What the control of a network sees, does and must keep to: as plain data for an export, and in words."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from convoy_envs.sumo.control.actions import PickGreen
from convoy_envs.sumo.control.controller import Control
from convoy_envs.sumo.control.observations import Observation
from convoy_envs.sumo.control.rule_files import as_yaml, entries_of

SEES = {
    "movements": "Every vehicle's place, speed and next turn, and who waits at a kerb. "
    "That needs connected vehicles or cameras.",
    "lanes": "The vehicles on each approach, their speeds, and who waits at a kerb. That needs cameras or radar.",
}


def describe(control: Control) -> dict[str, Any]:
    """The meaning of each observation entry and action, for those who run a policy elsewhere."""
    return {
        "rules": asdict(control.rules),
        "detector_meters": control.settings.detector_meters,
        "quantities": control.observation.explained(),
        "signals": {
            agent: _of_signal(slot, control.observation, control.choices[slot])
            for slot, agent in enumerate(control.agents)
        },
    }


def in_words(control: Control) -> dict[str, str]:
    """For a report: the scenario, and what the controller sees of it."""
    settings = control.settings
    sees = SEES["movements" if settings.movements else "lanes"]
    if control.detectors:
        faults = f" Each is broken with a chance of {settings.detector_faults:g}." * bool(settings.detector_faults)
        sees = f"Only detectors and push buttons. {control.detectors.notes[0]}{faults}"
    return {"scenario": Path(settings.sumocfg or settings.net or settings.map).name, "sees": sees}


def printed_rules(control: Control) -> list[str]:
    """The rules as lines of YAML. It is empty under sumo-rl's rules, which are the same for every light."""
    if not control.rules.own_clearance:
        return []
    waiting = f"Nobody waits over {control.rules.max_wait} s for a green." if control.rules.max_wait else ""
    lines = [f"# The lights' rules, in seconds and in the form of env.rules_file. {waiting}".strip()]
    for plan in control.plans:
        lines += as_yaml(plan.junction.id, plan.lights)
        lines += [f"# too short: {it}" for it in plan.short_clearances]
        lines += [f"# action {action}: {state}" for action, state in enumerate(plan.junction.greens)]
    return lines


def _of_signal(slot: int, observation: Observation, actions: PickGreen) -> dict[str, Any]:
    network, plan, junction = observation.network, actions.plan, actions.plan.junction
    phases = [
        {
            "state": green,
            "moves": [{"from": source, "to": target} for source, target in junction.moves(green)],
            "crossings": [crossing.edge for crossing in junction.walks(green)],
            "changes": [
                {"to_phase": new, "through": [{"state": state, "seconds": seconds} for state, seconds in change]}
                for new, change in enumerate(plan.changes[old])
                if new == plan.after(old) or not (plan.rules.keep_order or junction.greens[new] == green)
            ],
        }
        for old, green in enumerate(junction.greens)
    ]
    upstream = {
        network.lanes[lane]: {
            network.upstream[feeder]: float(network.upstream_shares[feeder]) for feeder in network.feeders.members[lane]
        }
        for lane in network.incoming.members[slot]
    }
    return {
        "observation": observation.meanings(slot),
        "actions": actions.meanings(),
        "phases": phases,
        "upstream_shares": upstream,
        "lights": entries_of(plan.lights),
    }
