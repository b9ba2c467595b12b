"""`convoy-signals import`, from a map to a scenario that plain SUMO runs."""

import csv
import gzip
import math
import subprocess
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import pytest

from convoy.traffic.importing.scenario import import_scenario
from convoy_envs.refusal import Refusal

COUNTS = """junction,from,turn,begin,end,count
J1,west,through,7:00,7:10,90
J2,west,through,7:00,7:10,60
J2,west,left,7:00,7:02,0
J2,west,left,7:02,7:10,0
J3,north,right,7:00,7:10,19
"""


@pytest.fixture
def osm(tmp_path):
    (file := tmp_path / "maps, old/town.osm").parent.mkdir()
    subprocess.run([sys.executable, Path(__file__).parents[3] / "examples/high_street.py", file], check=True)
    return file


def imported(source, folder, counts=None, around=None, left_hand=False):
    if counts:
        (file := source.with_name("survey.csv")).write_text(counts)
    import_scenario(source, counts and file, folder, around, None, left_hand)
    return folder


def table(file):
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))


def test_a_map_alone_gives_a_network_a_picture_and_a_sheet(osm, tmp_path, capsys):
    name = "=1+1 <b>&"
    packed = tmp_path / "town.osm.xml.gz"
    packed.write_bytes(gzip.compress(osm.read_bytes().replace(b"Station Road", b"=1+1 &lt;b>&amp;")))
    folder = imported(packed, tmp_path / "out")
    assert "programs (3) are guessed" in capsys.readouterr().out
    assert {it.name for it in folder.iterdir()} == {"town.net.xml", "junctions.svg", "counts.csv"}
    net = ElementTree.parse(folder / "town.net.xml")
    assert sum(edge.get("function") == "crossing" for edge in net.iter("edge")) == 3 * 4
    rows = table(folder / "counts.csv")
    assert Counter(row["junction"] for row in rows) == {"J1": 12, "J2": 12, "J3": 12}
    turns = {(row["from"], row["to"]): row["turn"] for row in rows if row["junction"] == "J3"}
    assert turns["High Street (west)", f"'{name} (north)"] == "left"
    labels = [it for it in ElementTree.parse(folder / "junctions.svg").iter() if it.get("class") == "junction"]
    assert [(it[0].tail, it[0].text) for it in labels][-1] == ("J3", f"{name} / High Street")


def test_around_keeps_a_part(osm, tmp_path):
    folder = imported(osm, tmp_path / "out", around="50.0, 8.0084,100", left_hand=True)  # 600 m to the east
    assert {row["from"].partition(" (")[0] for row in table(folder / "counts.csv")} == {"High Street", "Station Road"}
    assert {row["junction"] for row in table(folder / "counts.csv")} == {"J3"}  # as on the whole map
    assert ElementTree.parse(folder / "town.net.xml").getroot().get("lefthand") == "true"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"around": "8.0,50.0"}, "latitude first"),
        ({"around": "50,0; 8,0"}, "is no point"),
        ({"counts": COUNTS.replace("J3", "J4")}, "row 6"),
    ],
)
def test_a_refusal_leaves_nothing_behind(osm, tmp_path, keys, message):
    with pytest.raises(Refusal, match=message):
        imported(osm, tmp_path / "out", **keys)
    assert not (tmp_path / "out").exists()


def test_a_damaged_map_is_refused(osm, tmp_path):
    (cut := tmp_path / "cut.osm.gz").write_bytes(gzip.compress(osm.read_bytes() + 100_000 * b" ")[:-20])
    (empty := tmp_path / "empty.net.xml").write_text("<net/>")
    for file in (cut, empty):
        with pytest.raises(Refusal, match="is damaged"):
            imported(file, tmp_path / "out")


def test_a_map_in_another_format_is_refused(tmp_path):
    (file := tmp_path / "town.osm.pbf").write_bytes(b"\0\0\0\x0d\x0a\x09OSMHeader")
    with pytest.raises(Refusal, match="osmium cat"):
        imported(file, tmp_path / "out")


@pytest.mark.slow
def test_the_traffic_has_the_counts_and_the_table_has_sumos_flows(osm, tmp_path, town):
    folder = imported(osm, town.folder, COUNTS)
    routes = [it.get("edges").split() for it in ElementTree.parse(folder / "town.rou.xml").iter("route")]
    planned = Counter(turn for route in routes for turn in pairwise(route))
    turns = [("1#0", "1#1"), ("1#1", "1#2"), ("1#1", "3#1"), ("-4#1", "-1#2")]
    assert [planned[turn] for turn in turns] == [90, 60, 0, 19]

    town.run("sumo", "-c town.sumocfg --fcd-output fcd.xml")
    visited = {}
    for vehicle in ElementTree.parse(folder / "fcd.xml").iter("vehicle"):
        visited.setdefault(vehicle.get("id"), {})[vehicle.get("lane").rpartition("_")[0]] = None
    seen = Counter(turn for edges in visited.values() for turn in pairwise(it for it in edges if it[0] != ":"))
    rows = {tuple(row["edges"].lstrip("'").split()): row for row in table(folder / "geh.csv")}
    for turn in turns:
        counted, simulated = int(rows[turn]["counted"]), int(rows[turn]["simulated"])
        assert counted == 6 * planned[turn]
        assert 0 <= simulated / 6 - seen[turn] <= 2  # those who are inside the junction at the end
        assert float(rows[turn]["GEH"]) == pytest.approx(
            abs(counted - simulated) / math.sqrt((counted + simulated) / 2 or 1), abs=0.01
        )

    header, *lines = COUNTS.upper().replace(",", ";").splitlines()
    again = imported(folder / "town.net.xml", tmp_path / "again", "\n".join(["Survey", header, *lines[::-1]]))
    for name in ("town.net.xml", "town.rou.xml", "town.sumocfg", "geh.csv"):
        assert (again / name).read_bytes() == (folder / name).read_bytes()


def test_a_sheet_that_was_filled_in_is_not_lost(osm, tmp_path):
    folder = imported(osm, tmp_path / "out")
    (folder / "counts.csv").write_text(COUNTS)
    imported(osm, folder)
    assert [(it.name, it.read_text()) for it in folder.glob("earlier/*/*")] == [("counts.csv", COUNTS)]
