"""The plan that was found beside the city's and Webster's, on seeds that the search has not seen."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from convoy.reports.statistics import Estimate
from convoy.runs.scores import interval
from convoy.traffic.report import gains_and_losses
from convoy.traffic.timing.trials import Metrics

CITYS, WEBSTERS, NEW = "the city's plan", "Webster's plan", "the new plan"
DELAYS = {"person_delay": "a person", "delay": "a vehicle"}


@dataclass(frozen=True)
class Comparison:
    runs: dict[str, list[Metrics]]  # by plan, and then by seed

    @property
    def is_better(self) -> bool:
        """Beyond doubt, since a change costs a city something too."""
        return NEW in self.runs and (self.gain("cost", CITYS).low or 0) > 0

    def means(self, plan: str) -> Metrics:
        runs = self.runs[plan]
        names = dict.fromkeys(name for run in runs for name in run)
        return {name: fmean(run[name] for run in runs if name in run) for name in names}

    def gain(self, metric: str, other: str) -> Estimate:
        """How much less the new plan has, paired by seed."""
        gains = [theirs[metric] - ours[metric] for ours, theirs in zip(self.runs[NEW], self.runs[other], strict=True)]
        return Estimate(fmean(gains), *interval(gains) or ())

    def statements(self) -> Iterator[str]:
        for other in [name for name in self.runs if name != NEW] if NEW in self.runs else ():
            gains = []
            for metric, who in DELAYS.items():
                (gain, low, high), theirs = self.gain(metric, other), self.means(other)[metric]
                share = f"{gain / theirs:.1%}; " if theirs else ""
                gains.append(f"{gain:.1f} s {who} ({share}95% interval {low:.1f} to {high:.1f} s)")
            yield f"Against {other}, {NEW} saves {' and '.join(gains)}."
        if self.is_better:
            yield from gains_and_losses(self.means(NEW), {CITYS: self.means(CITYS)}, subject="It")
