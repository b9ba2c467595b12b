"""The steps of `convoy-signals import`, and the files that it writes."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from convoy.reports.pages import render
from convoy.runs.console import say
from convoy.traffic import drawings
from convoy.traffic.importing.cells import clock
from convoy.traffic.importing.counts import Count
from convoy.traffic.importing.demand import write_demand
from convoy.traffic.importing.fit import GOOD_GEH, GOOD_SHARE, POOR_GEH, Fit, fit_of
from convoy.traffic.importing.network import kind_of, write_network
from convoy.traffic.importing.places import Places
from convoy.traffic.importing.reading import read_counts
from convoy.traffic.outputs import publishing, write_csv
from convoy.traffic.streets import Streets
from convoy_envs.refusal import Refusal

NET, ROUTES, SUMOCFG, PICTURE = "town.net.xml", "town.rou.xml", "town.sumocfg", "junctions.svg"
SHEET, TABLE, PAGE = "counts.csv", "geh.csv", "geh.html"
SHEET_HEADINGS = ("junction", "from", "to", "turn", "begin", "end", "count", "from edge", "to edge")
TABLE_HEADINGS = ("junction", "from", "to", "begin", "end", "counted", "simulated", "GEH", "edges")
COLOURS = ("#2166ac", "#f0a030", "#b2182b")  # for a good, a doubtful and a poor GEH
# A teleport would hide delay. But on a map's short roads, vehicles inside two junctions can block each other for good,
# so after 20 s they edge past, as drivers do.
DRIVING = {"time-to-teleport": -1, "ignore-junction-blocker": 20}
NOTICEABLE_UNSERVED = 0.01  # of the vehicles


def import_scenario(
    source: Path, counts_file: Path | None, folder: Path, around: str | None, hours: str | None, left_hand: bool
) -> None:
    is_guessed = kind_of(source) == "osm"
    if counts_file and not counts_file.is_file():
        raise Refusal(f"There is no file {counts_file}. Leave out COUNTS to get a sheet to fill in.")
    if hours and not counts_file:
        raise Refusal("--hours chooses among the counts. Name their file after the map.")
    with publishing(folder, outdated=(ROUTES, SUMOCFG, TABLE, PAGE)) as scratch:
        write_network(source, scratch / NET, around, left_hand)
        streets = _streets(scratch / NET, source, around)
        (scratch / PICTURE).write_text(_page("junctions.svg.jinja", map=streets.map()), encoding="utf-8")
        lines = list(_about_signals(streets, folder, is_guessed, left_hand))
        if counts_file is None:
            _write_sheet(scratch / SHEET, streets)
            command = shlex.join(
                ["convoy-signals", "import", str(folder / NET), str(folder / SHEET), "-o", str(folder)]
            )
            lines += [f"{folder / PICTURE} shows the junctions. Fill in {folder / SHEET}, and then run: {command}"]
        else:
            counts, notes = read_counts(counts_file, streets, hours)
            turns = sum(len(count.place) > 1 for count in counts)
            say(f"Fitting traffic to {turns:,} turning and {len(counts) - turns:,} link counts, and simulating it.")
            write_demand(counts, streets, scratch / NET, scratch / ROUTES)
            _write_sumocfg(scratch / SUMOCFG, counts)
            fit = fit_of(scratch / SUMOCFG, counts)
            lines = [*_about_the_fit(fit), *notes, *lines]
            _write_fit(scratch, fit, streets, lines)
            lines += [f"Comparison: {folder / PAGE}", f"Scenario: {folder / SUMOCFG}"]
    for line in lines:
        say(line)


def _streets(net: Path, source: Path, around: str | None) -> Streets:
    try:
        streets = Streets(net)
    except (ElementTree.ParseError, KeyError) as error:
        raise Refusal(f"{source} is damaged, or netconvert has not written it: {error}.") from None
    if not streets.car_edges:
        where = f" around {around}. Check that point, with the latitude first" if around else ""
        raise Refusal(f"{source} has no road for cars{where}.")
    return streets


def _about_signals(streets: Streets, folder: Path, is_guessed: bool, left_hand: bool) -> Iterator[str]:
    if not (signals := len(streets.net.getTrafficLights())):
        yield f"The network has no traffic signals. Add them to {folder / NET} in SUMO's netedit."
        return
    origin = (
        "are guessed, since a map does not have them"
        if is_guessed
        else "are those in the network, so they are guessed unless you have entered them"
    )
    yield (
        f"The signal programs ({signals}) {origin}. To put in the real ones, open {folder / NET} in SUMO's netedit, "
        "enter them in its traffic light mode, and import that file as MAP, with your counts."
    )
    if is_guessed and not left_hand:
        yield "Traffic keeps to the right. Add --left-hand if yours does not."


def _about_the_fit(fit: Fit) -> Iterator[str]:
    share = fit.good / len(fit.flows)
    verdict = "meets" if share >= GOOD_SHARE else "misses"
    yield (
        f"GEH is under {GOOD_GEH} for {fit.good:,} of {len(fit.flows):,} hourly flows, or {share:.1%}, "
        f"which {verdict} the usual {GOOD_SHARE:.0%}."
    )
    if fit.unserved > NOTICEABLE_UNSERVED * fit.vehicles:
        yield (
            f"{fit.unserved:,} of {fit.vehicles:,} vehicles found no room to enter. Where the flows fall short, "
            "check the network's lanes and signal programs against the street."
        )


def _write_sheet(file: Path, streets: Streets) -> None:
    rows = (
        (name, str(it.source), str(it.target), it.turn, "07:00", "08:00", None, it.source.edge, it.target.edge)
        for node, name in streets.names.items()
        for it in streets.movements
        if it.node == node and it.for_cars
    )
    write_csv(file, SHEET_HEADINGS, rows)


def _write_sumocfg(file: Path, counts: Sequence[Count]) -> None:
    period = {"begin": min(it.begin for it in counts), "end": max(it.end for it in counts)}
    root = ElementTree.Element("configuration")
    for name, value in {"net-file": NET, "route-files": ROUTES, **period, **DRIVING}.items():
        ElementTree.SubElement(root, name, value=str(value))
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(file, encoding="utf-8")


def _write_fit(folder: Path, fit: Fit, streets: Streets, statements: Sequence[str]) -> None:
    places, rows, marked = Places(streets), [], []
    for flow in sorted(fit.flows, key=lambda it: -it.geh):
        words = places.in_words(flow.place)
        figures = round(flow.counted), round(flow.simulated), round(flow.geh, 2)
        rows.append((*words, clock(flow.begin), clock(flow.end), *figures, " ".join(flow.place)))
        caption = f"{', '.join(filter(None, words))}: GEH {flow.geh:.1f}"
        marked.append((flow.place[0], COLOURS[(flow.geh >= GOOD_GEH) + (flow.geh >= POOR_GEH)], caption))
    write_csv(folder / TABLE, TABLE_HEADINGS, rows)
    contents = {"statements": statements, "headings": TABLE_HEADINGS, "rows": rows, "limits": (GOOD_GEH, POOR_GEH)}
    page = _page("geh.html.jinja", map=streets.map(marked[::-1]), **contents)  # the worst are drawn last
    (folder / PAGE).write_text(page, encoding="utf-8")


def _page(template: str, **contents: object) -> str:
    return render(Path(__file__).with_name(template), draw=drawings, **contents)
