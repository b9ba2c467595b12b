"""Reads a file of counts in either form, and checks that they can be simulated."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from convoy.traffic.importing.cells import DAY, clock, period_in
from convoy.traffic.importing.counts import SHORTEST_INTERVAL, Count
from convoy.traffic.importing.edge_data import from_edge_data
from convoy.traffic.importing.places import Place, Places
from convoy.traffic.importing.sheets import from_sheet
from convoy.traffic.importing.tables import MOST_BYTES
from convoy.traffic.streets import Streets
from convoy_envs.refusal import Refusal, naming
from convoy_envs.sumo.scenario.window import HOUR

MOST_A_LANE = 3000  # vehicles an hour, far beyond what a lane carries
MOST_PLACES = 5000  # routeSampler builds a dense table of places by routes


def read_counts(file: Path, streets: Streets, hours: str | None) -> tuple[list[Count], list[str]]:
    """Sorted by place and time, with notes on what is left out."""
    try:
        if file.stat().st_size > MOST_BYTES:
            raise Refusal(f"{file} is over {MOST_BYTES >> 20} MiB. Keep only the period that you want to simulate.")
        is_xml = file.name.lower().endswith((".xml", ".xml.gz"))
        counts, notes = (from_edge_data if is_xml else from_sheet)(file, Places(streets))
    except OSError as error:
        raise Refusal(f"Cannot read the counts {file}: {error.strerror or error}.") from None
    if hours:
        if not (period := period_in(hours)):
            raise Refusal(f"--hours {hours} is no period. Write it as in 7:00-9:00.")
        begin, end = period[0], period[1] or DAY
        touching = [it for it in counts if begin < it.end and it.begin < end]
        counts = [it for it in touching if begin <= it.begin and it.end <= end]
        if len(counts) < len(touching):
            notes.append(f"{len(touching) - len(counts)} counts reach beyond {hours}, and are not used.")
    if not any(round(it.vehicles) for it in counts):
        raise Refusal(
            f"{file} counts no vehicle{f' wholly within {hours}' if hours else '. Fill in the column count'}."
        )
    counts.sort(key=lambda it: it[:3])
    _check(counts, streets)
    return counts, notes + _notes_on_the_period(counts)


def _check(counts: Sequence[Count], streets: Streets) -> None:
    if len({count.place for count in counts}) > MOST_PLACES:
        raise Refusal(f"The counts are of over {MOST_PLACES:,} places. Keep a part of the map, with --around.")
    for count in counts:
        with naming(count.source):
            if not SHORTEST_INTERVAL <= count.end - count.begin <= DAY:
                raise Refusal(
                    f"its interval is from {clock(count.begin)} to {clock(count.end)}. "
                    "It must last from a minute to a day. After midnight, go on with 24:15."
                )
            hourly = count.vehicles * HOUR / (count.end - count.begin)
            if not 0 <= hourly <= MOST_A_LANE * streets.net.getEdge(count.place[0]).getLaneNumber():
                raise Refusal(
                    f"that road cannot carry {hourly:,.0f} vehicles an hour. Check the count and its interval."
                )
    for first, second in pairwise(counts):
        if first.place == second.place and second.begin < first.end:
            raise Refusal(
                f"{second.source} counts the same place at the same time as {first.source.rpartition(', ')[2]}. "
                "Keep one day, and add up its classes of vehicle in one row."
            )
    periods: list[list[int]] = []
    for begin, end in sorted({(it.begin, it.end) for it in counts}):
        if not periods or begin > periods[-1][1]:
            periods.append([begin, end])
        periods[-1][1] = max(periods[-1][1], end)
    if len(periods) > 1 or periods[0][1] - periods[0][0] > DAY:
        names = [f"{clock(begin)}-{clock(end)}" for begin, end in periods[:4]]
        raise Refusal(f"The counts cover {', '.join(names)}. Choose one unbroken period of up to a day, with --hours.")


def _notes_on_the_period(counts: Sequence[Count]) -> list[str]:
    seconds: dict[Place, int] = defaultdict(int)
    for count in counts:
        seconds[count.place] += count.end - count.begin
    whole = max(it.end for it in counts) - min(it.begin for it in counts)
    partly = sum(it < whole for it in seconds.values())
    note = f"{partly} places were counted for only a part of the period, and may lack traffic in the rest."
    return [note] if partly else []
