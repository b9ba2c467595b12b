"""Counts as people save them give the same counts as a clean sheet, or a message that names the row."""

import datetime
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest

from convoy.traffic.importing.network import write_network
from convoy.traffic.importing.reading import read_counts
from convoy.traffic.streets import Streets
from convoy_envs.refusal import Refusal

CLEAN = """junction,from,to,begin,end,count
J1,High Street (west),Mill Road (north),07:00,07:15,12
J1,High Street (west),Mill Road (north),07:15,07:30,7.5
J2,Bäckerstraße (south),High Street (east),07:00,07:15,30
J2,Bäckerstraße (south),High Street (east),07:15,07:30,0
"""
# High Street is way 1, Mill Road way 2 and Bäckerstraße way 3. Their edges are numbered from the west and the south.
LEFT, RIGHT = ("1#0", "2#1"), ("3#0", "1#2")
EXPECTED = [(LEFT, 25200, 26100, 12), (LEFT, 26100, 27000, 7.5), (RIGHT, 25200, 26100, 30), (RIGHT, 26100, 27000, 0)]


@pytest.fixture(scope="module")
def streets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("high street")
    subprocess.run(
        [sys.executable, Path(__file__).parents[3] / "examples/high_street.py", folder / "a.osm"], check=True
    )
    write_network(folder / "a.osm", folder / "town.net.xml", None, left_hand=False)
    return Streets(folder / "town.net.xml")


@pytest.fixture
def read(streets, tmp_path):
    def counts_of(content, name="counts.csv", hours=None):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        counts, counts_of.notes = read_counts(tmp_path / name, streets, hours)
        return [count[:4] for count in counts]

    return counts_of


def changed(*pairs, text=CLEAN):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


GERMAN = changed(",", ";", "7.5", "7,5")
SPELLINGS = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "Excel on Windows": f"sep=;\n{GERMAN};;;;;\n".replace("\n", "\r\n").encode("cp1252"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "Unicode text": changed(",", "\t").encode("utf-16"),
    "title and footer": f"Survey, 12 May; dry\n\n{CLEAN}\nTotal,,,,,49.5\nCounted by the town\n",
    "exponents": changed(",12", ",1.2E+01"),
    "a title with headings": f"Street:,High Street,Period:,7:00-9:00\n{CLEAN}Peak hour total,,,,,9",
    "German hourly flows": changed("count", "Kfz/Std", ",12", ",48", "7.5", "30", "07:15,30", "07:15,120"),
    "capitals": CLEAN.upper(),
    "small letters and spaces": changed(",", " , ").lower(),
    "short street names": changed("High Street", "High St.", "Road", "Rd", "Bäckerstraße", "Baeckerstr."),
    "junctions by their streets": changed("J1", "Mill Road / High Street", "J2", "high street & bäckerstrasse"),
    "no junctions": changed("junction,", "", "J1,", "", "J2,", ""),
    "sides alone": changed(
        "High Street (west),Mill Road (north)", "W,N", "Bäckerstraße (south),High Street (east)", "south,east"
    ),
    "headings and turns": changed(
        "from,to",
        "Approach,Movement",
        "(west),Mill Road (north)",
        "EB,L",
        "Bäckerstraße (south),High Street (east)",
        "Northbound,Right",
    ),
    "directions and turns": changed(
        "from,to",
        "Direction,Turn",
        "High Street (west),Mill Road (north)",
        "EB,left",
        "Bäckerstraße (south),High Street (east)",
        "NB,right",
    ),
    "edges": changed(
        "from,to",
        "from_edge,to_edge",
        "High Street (west),Mill Road (north)",
        "1#0,2#1",
        "Bäckerstraße (south),High Street (east)",
        "3#0,1#2",
    ),
    "German headings": changed("junction;from;to;begin;end;count", "Knoten;Von;Nach;Beginn;Ende;Anzahl", text=GERMAN),
    "times from and to": changed("from,to,begin,end", "approach,exit,from,to"),
    "American times": changed("07:00", "7:00 AM", "07:15", "7:15:00 am", "07:30", "5/12/2026 7:30 a.m."),
    "times with points": changed("07:", "7."),
    "seconds": changed("07:00", "25200", "07:15", "26100", "07:30", "27000"),
    "last minutes": changed("07:00,07:15", "07:00,07:14", "07:15,07:30", "07:15,07:29:59"),
    "no ends": changed("begin,end", "time", "07:00,07:15", "07:00", "07:15,07:30", "07:15"),
    "periods": changed("begin,end", "interval", "07:00,07:15", "7:00-7:15", "07:15,07:30", "07:15 \u2013 07:30"),
    "hourly flows": changed("count", "Flow (veh/h)", ",12", ",48", "7.5", "30", "07:15,30", "07:15,120"),
    "a column for each period": (
        "from,to,7:00-7:15,7:15-7:30,total\nwest,Mill Road north,12,7.5,19.5\nBäckerstraße south,east,30,0,30"
    ),
    "rows that were not counted": CLEAN + "J3,north,south,07:00,07:15,\nJ3,south,north,07:00,07:15,n/a\n",
    "a second header": changed("7.5\n", f"7.5\n{CLEAN.splitlines()[0]}\n"),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_each_spelling_gives_the_same_counts(read, content):
    assert read(content) == EXPECTED


def test_a_workbook_with_a_title_and_a_sheet_for_each_junction(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the survey"])
    header, *rows = (line.split(",") for line in CLEAN.splitlines())
    for name in ("J1", "J2"):
        sheet = book.create_sheet(name)
        for row in (["Survey"], [], [None, *header]):
            sheet.append(row)
        for *place, begin, end, count in (row for row in rows if row[0] == name):
            sheet.append([None, *place, *map(datetime.time.fromisoformat, (begin, end)), float(count)])
    book.save(tmp_path / "counts.xlsx")
    assert read(None, "counts.xlsx") == EXPECTED
    book["J2"]["C5"] = "Baker Street"
    book.save(tmp_path / "counts.xlsx")
    with pytest.raises(Refusal, match="sheet 'J2', row 5: nothing there fits from 'Baker Street'"):
        read(None, "counts.xlsx")


def test_a_merged_label_holds_for_each_of_its_rows(read, tmp_path):
    book = openpyxl.Workbook()
    for line in CLEAN.splitlines():
        book.active.append(line.split(","))
    for cells in ("A2:A3", "C2:C3", "B4:B5"):
        book.active.merge_cells(cells)
    book.active["H3"] = "rain"
    book.create_sheet("J3").append(["arm", "cars"])
    book.save(tmp_path / "counts.xlsx")
    assert read(None, "counts.xlsx") == EXPECTED
    assert "sheet 'J3' is not used" in read.notes[0]


def test_without_ends_each_place_has_its_own_step(read):
    rows = ["1#0,7:00,5", "1#0,7:15,", "1#0,7:30,6", "1#1,7:00,400", "1#1,8:00,300"]
    found = read("\n".join(["edge,time,count", *rows]))
    assert [(end - begin, vehicles) for _, begin, end, vehicles in found] == [
        (900, 5),
        (900, 6),
        (3600, 400),
        (3600, 300),
    ]


def test_link_counts(read):
    sheet = "junction;street;edge;begin;end;count;remark\nJ1;Mill Road south;;23:00;0:00;1 200\n"
    sheet += ";;1#3;23:00;24:00;1.050,0;rain"
    assert read(sheet) == [(("1#3",), 82800, 86400, 1050), (("2#0",), 82800, 86400, 1200)]
    assert read.notes == ["These columns are not used: remark."]


def test_sumos_edge_data_counts_those_who_start_on_an_edge(read):
    nodes = '<edge id="1#0" entered="0" departed="40"/><edge id="far" entered="3"/><edge id="path" entered="0"/>'
    turn = '<edgeRelation from="1#0" to="2#1" count="9"/>'
    data = f'<meandata><interval begin="0.00" end="1:00:00">{nodes}{turn}</interval>'
    data += f'<interval begin="3600" end="3612">{turn}</interval></meandata>'
    assert read(data, "edges.xml") == [(("1#0",), 0, 3600, 40), (LEFT, 0, 3600, 9)]
    assert "1 counted places are left out" in read.notes[0]


TWO_PEAKS = CLEAN + "J1,west,north,16:00,17:00,90\n"


def test_hours_choose_a_peak(read):
    assert read(TWO_PEAKS, hours="4:00-5:00 pm") == [(LEFT, 57600, 61200, 90)]
    assert read(TWO_PEAKS, hours="7:00-9:00") == EXPECTED


FAULTS = {
    "row 2: it could mean 2 places.*High Street .east.": changed("J1,High Street (west)", "J1,High Street"),
    "row 4: nothing there fits from 'Mill Road'. Choose from: Bäckerstraße": changed(
        "Bäckerstraße (south)", "Mill Road"
    ),
    "row 2: nothing fits junction 'J9'": changed("J1", "J9"),
    "row 2: the count 1.200 could be 1200 or about 1.20": changed(",12", ",1.200"),
    "row 2: the count '-' is no number": changed(",12", ",-"),
    "row 2: the count '-12' is no number": changed(",12", ",-12"),
    "row 3 has more cells than the header": changed("7.5", "7,5"),
    "row 2: that road cannot carry 48,000": changed(",12", ",12000"),
    "row 2: '700' is no time of day": changed("07:", "7"),
    "row 2: its interval is from 07:00 to 06:15": changed("07:00,07:15", "07:00,06:15"),
    "row 3: it does not say where": changed("J1,High Street (west),Mill Road (north),07:15", ",,Mill Road,07:15"),
    "row 2: it does not say when it was": changed("07:00,07:15", ","),
    "row 2: it does not say when its interval ends": "from,to,time,count\nwest,Mill Road north,7:00,5",
    "row 6 counts the same place at the same time as row 2": CLEAN + "J1,west,north,07:00,08:00,50",
    "row 2: nothing there fits to 'west'": "from edge,to,begin,end,count\n1#0,west,7:00,8:00,5",
    "row 1: the columns 'count' and 'Vehicles' both": changed("count", "count,Vehicles"),
    "cover 07:00-07:30, 16:00-17:00.*--hours": TWO_PEAKS,
    "no header row": changed("count", "cars,trucks"),
    "quotation mark that is not closed": changed("count\n", "count,note\n", ",12", ',12,"rain'),
    "'flow .veh/day.' has another unit": changed("count", "flow (veh/day)"),
    "seems to give ends": "from,to,time (ending),count\nwest,Mill Road north,7:15,5",
    "row 2: it begins and ends on different days": changed("07:00,07:15", "1.5.2026 07:00,3.5.2026 07:15"),
    "counts no vehicle": CLEAN.splitlines()[0],
    "neither text nor an xlsx": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(range(256)),
}


@pytest.mark.parametrize(("message", "content"), FAULTS.items(), ids=range(len(FAULTS)))
def test_a_fault_is_named(read, message, content):
    with pytest.raises(Refusal, match=message):
        read(content)
