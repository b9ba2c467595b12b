"""The changes between a signal's greens, each of which keeps the lights' rules whatever came before it.

Axes: G greens, K lights. Times are whole seconds.
"""

from collections.abc import Mapping
from itertools import accumulate, groupby

import numpy as np

from convoy_envs.sumo.control.audit import breaches
from convoy_envs.sumo.control.clearance import Change, duration
from convoy_envs.sumo.control.lights import LightRules, ranks
from convoy_envs.sumo.scenario.network import Floats, Indices
from convoy_envs.sumo.scenario.programs import MAY_GO


def safe_changes(
    greens: list[str], rules: LightRules, least: int, preferred: Mapping[tuple[int, int], Change]
) -> list[list[Change]]:
    """The change [G][G] from each green to each other, given that greens show for at least `least`.

    The `preferred` change is used if it passes the audit. Otherwise one is built from the rules.
    """

    def change(old: int, new: int) -> Change:
        if (own := preferred.get((old, new))) is not None:
            times = accumulate((seconds for _, seconds in own), initial=0)
            log = [(0, greens[old]), *zip(times, [*(state for state, _ in own), greens[new]], strict=True)]
            if not any(breaches(rules, log, duration(own), ended_at[old], green_since=-least)):
                return own
        return _by_the_rules(greens[old], greens[new], rules, ended_at[old], least)

    # An intergreen can outlast a short green, so a change depends on those that can come before it.
    # [G, K, K] the latest time at which each conflict's earlier light can have been green, if a change starts at 0
    ended_at, every = np.full((len(greens), *rules.intergreen.shape), -np.inf), range(len(greens))
    while True:
        changes = [[change(old, new) if old != new else [] for new in every] for old in every]
        ends = [
            [_last_greens(greens[old], changes[old][new], rules, least) for old in every if old != new] for new in every
        ]
        if ((latest := np.max(ends, 1) - least) <= ended_at).all():
            return changes
        ended_at = np.maximum(ended_at, latest)


def green_at_the_start(change: Change, old: str, new: str) -> Floats:
    """[K] how long each light of `old` stays green once a change starts.

    It is infinite for a light that is not green in `old`, or that stays green throughout.
    """
    seconds = np.full(len(old), np.inf)
    for light, colour in enumerate(old):
        time = 0
        for state, length in [*change, (new, 0)] if colour in MAY_GO else ():
            if state[light] not in MAY_GO:
                seconds[light] = time
                break
            time += length
    return seconds


def green_seconds(change: Change, lights: Indices) -> Indices:
    return np.array([sum(seconds for state, seconds in change if state[k] in MAY_GO) for k in lights], np.intp)


def _last_greens(old: str, change: Change, rules: LightRules, least: int) -> Floats:
    """[K, K] the latest time at which each conflict's earlier light was green, if the change from `old` ends at 0."""
    time = -duration(change)
    last = np.full(rules.intergreen.shape, float(time - least))
    for state, seconds in [(old, 0), *change]:
        last[rules.ending(ranks(state))] = time = time + seconds
    return last


def _by_the_rules(old: str, new: str, rules: LightRules, ended_at: Floats, least: int) -> Change:
    """The new greens start together, except for head starts. The old ones end as late as the rules allow."""
    before, after = ranks(old), ranks(new)
    # A turn that loses its priority must clear too, before the traffic that it will yield to starts.
    stops = after < before
    meanwhile = np.where(stops, 0, before)
    begins = (meanwhile == 0) & (after > 0)
    starts = rules.starting(after) & ~rules.starting(meanwhile)  # [K, K]
    ends = rules.ending(before) & stops[:, None]
    yellow, red_yellow = np.ceil(rules.yellow), np.ceil(rules.red_yellow) * begins
    # [K] the time from each light's last green to the new greens. A light with no conflict in this change still gets
    # its yellow and the program's all-red, and a crossing its whole clearance.
    longest = rules.intergreen.max(1, where=ends, initial=0)
    usual = np.where(yellow > 0, np.minimum(yellow + rules.all_red, longest), longest)
    clearing = np.ceil(np.maximum(rules.intergreen.max(1, where=ends & starts, initial=0), usual))
    clearing = np.maximum(clearing, yellow + red_yellow) * stops
    # [K, K] Even with no lag, an inner light that ended first would trap traffic in the junction.
    feeds = (rules.feeds | (rules.lag > 0)) & np.outer(*[stops & (after == 0)] * 2)
    for _ in range(int(feeds.any(1).sum())):  # an inner light may feed another
        clearing = np.maximum(clearing, np.where(feeds, np.ceil(rules.lag) + clearing, 0).max(1))
    earlier = np.ceil(np.where(starts & ~rules.ending(before), ended_at + rules.intergreen, 0).max())
    start = int(max(clearing.max(), red_yellow.max(), earlier))
    walked = np.where(begins, 0, least + start)  # [K] by the time that the new greens come on
    late = np.ceil(np.where(np.outer(after > 0, begins), rules.head_start - walked[:, None], 0).max(0).clip(min=0))

    def colour(light: int, time: int) -> str:
        if time >= start + late[light]:
            return new[light]
        if time >= start + late[light] - red_yellow[light]:
            return "u"
        if not stops[light] or time < start - clearing[light]:
            return old[light]
        return "y" if time < start - clearing[light] + yellow[light] else "r"

    states = ("".join(colour(light, time) for light in range(len(old))) for time in range(start + int(late.max())))
    return [(state, len(list(same))) for state, same in groupby(states)]
