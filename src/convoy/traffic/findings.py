"""Reads a run's evaluations, and makes the traffic report's tables of them."""

import bisect
import html
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from convoy.runs.folder import folder_name
from convoy.stored import read

POLICY = "policy"
LEVELS = (10, 20, 35, 55, 80)  # seconds of delay up to which a signal has level A to E (Highway Capacity Manual)
OVERALL = {
    "delay": "delay, s",
    "person_delay": "delay a person, s",
    "stops": "stops a vehicle",
    "max_wait": "longest wait, s",
    "max_red": "longest red, s",
    "pedestrian_wait": "pedestrians' wait, s",
    "collisions": "collisions",
    "teleports": "teleports",
}
SERVED = {"throughput": "vehicles an hour", "unfinished": "still on their way", "unserved": "never got in"}
SHARES = {"gated": "time gating, %", "recalled": "time under recall, %", "fallback": "time on own program, %"}
EMISSIONS = {"fuel": "fuel", "co2": "CO2", "nox": "NOx"}
COMPARABLE = 0.95  # of the most vehicles that any controller has brought to a place; with fewer, its delay is too good
FEW_VEHICLES = 10  # by which controllers differ just because an episode ends

Episodes = list[dict[str, Any]]  # what the environment has found in each
Cells = dict[str, float | str | None]  # by heading


class Finding(NamedTuple):
    place: str
    controller: str
    figures: Cells


@dataclass(frozen=True)
class Evaluation:
    name: str
    summary: dict[str, Any]
    episodes: dict[str, Episodes]  # by controller, the policy first

    @classmethod
    def at(cls, folder: Path) -> "Evaluation":
        summary = read.json_file(folder / read.SUMMARY)
        folders = {POLICY: folder} | {name: folder / folder_name(name) for name in summary["baselines"]}
        found = {name: sorted(own.glob("traffic-*.json")) for name, own in folders.items()}
        episodes = {name: [json.loads(file.read_bytes()) for file in files] for name, files in found.items()}
        episodes = {name: own for name, every in episodes.items() if (own := [it for it in every if "signals" in it])}
        return cls(folder.name, summary, episodes)

    @property
    def goal(self) -> str | None:
        """The `checkpoint.goal` that was typed for it, if any."""
        typed = dict(line.lstrip("+").partition("=")[::2] for line in self.summary["overrides"])
        return typed.get("checkpoint.goal", "").strip("'\"") or None

    @property
    def signals(self) -> dict[str, Any]:
        """As in the policy's first episode."""
        return dict(self.episodes[POLICY][0]["signals"])

    def tables(self) -> dict[str, list[Finding]]:
        approaches = {edge: [edge] for signal in self.signals.values() for edge in signal["approaches"]}
        classes = dict.fromkeys(name for episode in self.episodes[POLICY] for name in episode["classes"])
        return {
            "overall": list(self._overall()),
            "served": list(self._served()),
            "junction": self._rows(self.signals, self._of_junction),
            "approach": self._rows(approaches, lambda edge, episodes: self.of_approaches([edge], episodes)),
            "class": self._rows(classes, _of_class),
            "audit": list(self._audit()),
        }

    @property
    def setting(self) -> dict[str, str]:
        """By heading. An evaluation of format 3 or earlier has not recorded it."""
        episodes = self.episodes[POLICY]
        if "scenario" not in (first := episodes[0]):
            return {}
        window = " to ".join(str(timedelta(seconds=first[key])) for key in ("begin", "end"))
        seeds = ", ".join(str(it["seed"]) for it in episodes)
        facts = first["scenario"], window, seeds, first["sumo"], first["sees"]
        return dict(zip(("Scenario", "Window", "Seeds", "SUMO", "The policy sees"), facts, strict=True))

    def street(self, edge: str) -> str:
        return html.unescape(self.episodes[POLICY][0]["approaches"][edge].get("street", ""))  # as in `street_of`

    def streets_at(self, signal: str) -> str:
        return " / ".join(dict.fromkeys(filter(None, map(self.street, self.signals[signal]["approaches"]))))

    def of_approaches(self, edges: Sequence[str], episodes: Episodes) -> Cells:
        """Means over all vehicles, and the worst of any episode. A place that traffic has not reached gets no level."""
        every = [episode["approaches"][edge] for episode in episodes for edge in edges]
        delay, vehicles = _ratio(every, "lost", "vehicles"), _vehicles(edges, episodes)
        missing = max(_vehicles(edges, own) for own in self.episodes.values()) - vehicles
        is_comparable = missing <= max((1 - COMPARABLE) * (vehicles + missing), FEW_VEHICLES)
        level = None if delay is None else "ABCDEF"[bisect.bisect_left(LEVELS, delay)]
        return {
            "vehicles": round(vehicles),
            "held up elsewhere": None if is_comparable else round(missing),
            "delay, s": delay,
            "level of service": level if is_comparable else None,
            "longest queue, vehicles": max(it["longest_queue"] for it in every),
            "longest wait, s": max(it["longest_wait"] for it in every),
        }

    def breaches(self, controller: str) -> Counter[str]:
        """By rule, over all episodes."""
        signals = (signal for episode in self.episodes[controller] for signal in episode["signals"].values())
        return sum((Counter(signal["breaches"]) for signal in signals), Counter())

    def _rows(self, places: Any, figures: Callable[[str, Episodes], Cells]) -> list[Finding]:
        return [Finding(place, name, figures(place, own)) for place in places for name, own in self.episodes.items()]

    def _overall(self) -> Iterator[Finding]:
        for name, result in self._results.items():
            yield Finding("network", name, {heading: result.get(metric) for metric, heading in OVERALL.items()})

    def _served(self) -> Iterator[Finding]:
        """Emissions go by the distance driven, since a jam that keeps traffic out would have the least in all."""
        for name, result in self._results.items():
            figures: Cells = {heading: result.get(metric) for metric, heading in SERVED.items()}
            unit, scale = ("g/km", 1000 / km) if (km := result.get("vehicle_km")) else ("kg", 1)
            figures |= {
                f"{it}, {unit}": result[key] * scale if key in result else None for key, it in EMISSIONS.items()
            }
            yield Finding(
                "network", name, figures | {it: 100 * result.get(key, 0) or None for key, it in SHARES.items()}
            )

    @property
    def _results(self) -> dict[str, Any]:
        return {POLICY: self.summary["eval"], **self.summary["baselines"]}

    def _of_junction(self, signal: str, episodes: Episodes) -> Cells:
        own = [episode["signals"][signal] for episode in episodes]
        on_program = fmean(it.get("shares", {}).get(signal, {}).get("fallback", 0) for it in episodes)
        return self.of_approaches(own[0]["approaches"], episodes) | {
            "pedestrians' wait, s": _ratio(own, "pedestrians_standing", "pedestrians"),
            "their longest wait, s": max(it["pedestrians_longest_wait"] for it in own) or None,
            SHARES["fallback"]: 100 * on_program or None,
        }

    def _audit(self) -> Iterator[Finding]:
        """Each rule that a controller has broken at a signal, with its first breach."""
        for signal in self.signals:
            for name, episodes in self.episodes.items():
                own = [episode["signals"][signal] for episode in episodes]
                for rule, count in sum((Counter(it["breaches"]) for it in own), Counter()).items():
                    listed = (one for it in own for one in it["first_breaches"] if one["rule"] == rule)
                    first: dict[str, Any] = next(listed, {})
                    figures: Cells = {"rule": rule, "breaches": count, "first at second": first.get("second")}
                    figures |= {"lights": " then ".join(map(str, first.get("lights", ())))}
                    yield Finding(
                        signal, name, figures | {"given, s": first.get("seconds"), "rule, s": first.get("limit")}
                    )


def _vehicles(edges: Sequence[str], episodes: Episodes) -> float:
    return fmean(sum(episode["approaches"][edge]["vehicles"] for edge in edges) for episode in episodes)


def _of_class(name: str, episodes: Episodes) -> Cells:
    every = [episode["classes"][name] for episode in episodes if name in episode["classes"]]
    return {
        "vehicles": round(sum(it["vehicles"] for it in every) / len(episodes)),
        "delay, s": _ratio(every, "lost", "vehicles"),
        "stops a vehicle": _ratio(every, "stops", "vehicles"),
    }


def _ratio(parts: Sequence[dict[str, Any]], amount: str, count: str) -> float | None:
    total = sum(part[count] for part in parts)
    return sum(part[amount] for part in parts) / total if total else None
