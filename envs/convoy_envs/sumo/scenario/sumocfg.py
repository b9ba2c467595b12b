"""Reads a user's .sumocfg into options that mean the same from any folder."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote
from xml.etree import ElementTree

from convoy_envs.refusal import Refusal
from convoy_envs.sumo.scenario.library import executable

INPUT_FILES = (
    "net-file",
    "route-files",
    "additional-files",
    "weight-files",
    "load-state",
    "astar.all-distances",
    "astar.landmark-distances",
    "phemlight-path",
    "device.fcd-replay.files",
    "device.ssm.filter-edges.input-file",
    "gui-settings-file",
    "edgedata-files",
    "alternative-net-file",
    "selection-file",
)
# Parallel simulations would write over each other's files, and each episode has a seed of its own.
UNUSED_SECTIONS = ("output", "report", "random_number", "traci_server")
# Each of these would take vehicles out of the trip output, and so out of the metrics.
UNUSED_PREFIXES = ("max-depart-delay", "device.tripinfo.", "device.emissions.")
OPTIONS_3D = re.compile(rb"<osg-[^<>]*/>")  # only a build of SUMO with the 3D view knows these
NO_CONTROL = {"mesosim": "has no lanes to observe", "tls.all-off": "switches every signal off"}


@dataclass
class Options:
    """SUMO's options by their long names."""

    files: dict[str, list[Path]] = field(default_factory=dict)
    values: dict[str, str] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)


def read_sumocfg(path: Path) -> Options:
    options = Options()
    for section in _as_sumo_reads(path):
        for option in section:
            name, value = option.tag, os.path.expandvars(option.attrib["value"])
            if section.tag in UNUSED_SECTIONS or name.startswith(UNUSED_PREFIXES):
                options.unused.append(name)
            elif name in INPUT_FILES:
                names = filter(None, map(str.strip, value.split(",")))
                options.files[name] = [_input_file(unquote(file), path) for file in names]
            else:
                options.values[name] = value
    if not options.files.get("net-file"):
        raise Refusal(f"env.sumocfg={path} names no net-file. Add one, or set env.net and env.routes instead.")
    for name, cause in NO_CONTROL.items():
        if options.values.get(name, "").lower() in ("true", "yes", "on", "1", "x", "t"):
            raise Refusal(f"env.sumocfg={path} turns on {name}, which {cause}. Remove that option.")
    return options


def _input_file(name: str, sumocfg: Path) -> Path:
    """A file that was saved on Windows has backslashes between its folders."""
    if os.name != "nt" and PureWindowsPath(name).drive and "\\" in name:
        raise Refusal(f"env.sumocfg={sumocfg} names {name}, a path on Windows. Make it relative to the sumocfg.")
    return sumocfg.parent / Path(name.replace("\\", "/")).expanduser()


def _as_sumo_reads(path: Path) -> ElementTree.Element:
    """SUMO's own rewriting of the file, which settles short names, synonyms and encodings."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, path.name).write_bytes(OPTIONS_3D.sub(b"", path.read_bytes()))
        # From the copy's own folder, since SUMO garbles a list such as "a.xml, b.xml" when it prefixes a folder.
        command = [executable("sumo"), "-c", path.name, "--save-configuration", "stdout"]
        done = subprocess.run(command, cwd=folder, capture_output=True)
    complaints = done.stderr.decode(errors="replace").strip()
    if done.returncode:
        raise Refusal(f"SUMO could not read env.sumocfg={path}:\n{complaints}")
    # A verbose configuration makes SUMO add a line after the document.
    return ElementTree.fromstring(done.stdout[: done.stdout.rindex(b">") + 1])
