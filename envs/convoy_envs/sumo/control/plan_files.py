"""A file of signal programs as a baseline, such as the timing plan that `convoy-signals plan` writes."""

from collections.abc import Collection
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from convoy_envs.refusal import Refusal, suggest
from convoy_envs.sumo.scenario.files import elements
from convoy_envs.sumo.scenario.network import Network


def is_a_plan_file(baseline: str | None) -> bool:
    return baseline is not None and baseline.lower().endswith((".xml", ".xml.gz"))


def read_plan_file(name: str, network: Network, signals: Collection[str]) -> list[Element]:
    """Each signal's last `tlLogic`, which is the one that SUMO would run. `signals` are all that the network has."""
    try:
        logics = {logic.get("id", ""): logic for logic in elements([Path(name).expanduser()], "tlLogic")}
    except OSError as error:
        raise Refusal(f"env.baselines: cannot read the plan {Path(name).absolute()}: {error.strerror}.") from None
    except ParseError as error:
        raise Refusal(f"env.baselines: the plan {name} is not valid XML: {error}.") from None
    if not logics:
        raise Refusal(f"env.baselines: {name} has no signal program. Name a file with tlLogic elements.")
    lights = {junction.id: len(junction.greens[0]) for junction in network.junctions}
    for signal, logic in logics.items():
        if signal not in signals:
            raise Refusal(
                f"env.baselines: {name} is for a signal {signal!r}, which is not here. {suggest(signal, signals)}"
            )
        if not (given := {len(phase.get("state", "")) for phase in logic.iter("phase")}):
            raise Refusal(
                f"env.baselines: the program of signal {signal!r} in {name} has no phases. Write it out whole."
            )
        if signal in lights and given != {lights[signal]}:
            raise Refusal(
                f"env.baselines: signal {signal!r} has {lights[signal]} lights, and the states in {name} have "
                f"{' or '.join(map(str, sorted(given)))}. Make the plan for this network."
            )
    return list(logics.values())
