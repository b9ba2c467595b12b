"""Writes a tournament's page and JSON file, and prints its outcome."""

from pathlib import Path
from typing import Any

from convoy.reports.pages import render
from convoy.runs import console
from convoy.runs.files import write_json, write_text

FORMAT = 1  # of tournament.json, which other people's programs read
TEMPLATE = Path(__file__).with_suffix(".html.jinja")


def write_tournament(folder: Path, results: dict[str, Any]) -> Path:
    write_json(folder / "tournament.json", {"format": FORMAT, **results})
    players = results["players"]
    order = sorted(range(len(players)), key=lambda number: -players[number].get("rating", 0))
    cells = [cell for row in results["return"] for cell in row if cell is not None]
    shading = {"middle": (max(cells) + min(cells)) / 2, "radius": (max(cells) - min(cells)) / 2 or 1}
    page = render(TEMPLATE, **results, **shading, returns=results["return"], order=order)
    write_text(file := folder / "tournament.html", page)
    if results["kind"] == "competitive":
        ranked = [players[number] for number in order]
        shown = [console.with_margin(it["rating"], it["ci95"]) for it in ranked]
        console.show_columns(["player", *(it["name"] for it in ranked)], [["rating", *shown]])
    else:
        console.say(f"Mean return: {results['self_play']:.4g} with itself, {results['cross_play']:.4g} with another.")
    console.say(f"The tournament's page is {file}")
    return file
