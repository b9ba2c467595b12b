"""Builds SUMO environments from the shipped YAML, and small networks with SUMO's own tools."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml

from convoy_envs.sumo import SumoEnv
from convoy_envs.sumo.scenario.library import executable

CONF = yaml.safe_load((Path(__file__).parents[3] / "conf/env/sumo.yaml").read_text())
_crossroads = {}  # netgenerate's output by its options and the file's name, since most tests use one of a few


@pytest.fixture
def defaults():
    return {key: value for key, value in CONF.items() if key not in ("_target_", "name", "copies", "baselines")}


@pytest.fixture
def make_env(defaults):
    built = []

    def make(**overrides):
        built.append(SumoEnv(1, **{**defaults, **overrides}))
        return built[-1]

    yield make
    for env in built:
        env.close()  # a process holds only one


@pytest.fixture
def score():
    """Plays one evaluation episode, closes the environment, and returns the metrics."""

    def play(env, controller, seed=1, folder=None):
        controller = env.baseline(controller) if isinstance(controller, str) else controller
        env.prepare_evaluation(folder)
        step = env.reset([seed])
        while not step.episode_end[0]:
            step = env.step(controller(step))
        env.close()
        return step.metrics[0]

    return play


@pytest.fixture
def careless():
    """A controller that picks actions at random, whatever the mask says."""

    def build(env, seed=0):
        noise = np.random.default_rng(seed)
        return lambda step: [noise.integers(kind.action_space.n, size=(1, len(kind.slots))) for kind in env.spec.kinds]

    return build


@pytest.fixture
def signal_log():
    """Reads SUMO's log of switches: by signal, the state at each second up to `end`."""

    def read(file, end):
        switches = {}
        for node in ElementTree.parse(file).iter("tlsState"):
            switches.setdefault(node.get("id"), []).append((int(float(node.get("time"))), node.get("state")))
        return {
            signal: [
                state
                for (start, state), (stop, _) in zip(changes, [*changes[1:], (end, "")], strict=True)
                for _ in range(start, stop)
            ]
            for signal, changes in switches.items()
        }

    return read


class Town:
    """A folder of networks and demand, all around a crossroads A0 with arms top0, right0, bottom0 and left0."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text, encoding="utf-8")
        return self.folder / name

    def tool(self, name, options, output):
        (self.folder / output).parent.mkdir(parents=True, exist_ok=True)
        self.run(name, options, "-o", output)
        return self.folder / output

    def run(self, name, options, *more):
        command = [executable(name), *options.split(), "--xml-validation", "never", *more]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)

    def crossroads(self, options="", name="cross.net.xml", signals="--tls.set A0"):
        key = f"--grid --grid.number 1 --grid.attach-length 150 {signals} {options}", name
        if key not in _crossroads:
            _crossroads[key] = self.tool("netgenerate", *key).read_bytes()
        (file := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(_crossroads[key])
        return file

    def network(self, nodes, edges, signals, options=""):
        """From nodes' places by letter, and one-way edges named by their ends, with any attributes after a space."""
        lights = {name: 'type="traffic_light" tl="A0"' * (name in signals) for name in nodes}
        lines = "".join(f'<node id="{name}" x="{x}" y="{y}" {lights[name]}/>' for name, (x, y) in nodes.items())
        self.write("n.nod.xml", f"<nodes>{lines}</nodes>")
        lines = "".join(f'<edge id="{it[:2]}" from="{it[0]}" to="{it[1]}" {it[2:]}/>' for it in edges)
        self.write("n.edg.xml", f"<edges>{lines}</edges>")
        return self.tool("netconvert", f"-n n.nod.xml -e n.edg.xml {options}", "n.net.xml")

    def routes(self, *elements, name="demand.rou.xml"):
        return self.write(name, f"<routes>{''.join(elements)}</routes>")

    def flow(self, source, target, period, begin=0, end=3600):
        ends = f'from="{source}0A0" to="A0{target}0"'
        return f'<flow id="{source}-{target}" {ends} begin="{begin}" end="{end}" period="{period}"/>'

    def signalled(self, *phases, options="--sidewalks.guess --crossings.guess --no-turnarounds", demand=(), **config):
        """The keys for a crossroads under a program. A phase is a state with its seconds, or its least and longest."""
        routes = self.routes(*demand or (self.flow("left", "right", 6), self.flow("top", "bottom", 36)))
        files = {"additional_files": self.program(*phases)} if phases else {}
        net = self.crossroads(options)
        return {"sumocfg": self.config(**{"net_file": net, "route_files": routes, "end": 600} | files | config)}

    def simple(self, options=""):
        """The keys for a crossroads with a busy road and a quiet one."""
        routes = self.routes(self.flow("left", "right", 4), self.flow("top", "bottom", 15))
        return {"net": self.crossroads(options), "routes": routes}

    def config(self, name="town.sumocfg", **options):
        lines = "".join(f'<{key.replace("_", "-")} value="{value}"/>' for key, value in options.items())
        return self.write(name, f"<configuration>{lines}</configuration>")

    def program(self, *phases, signal="A0", name="plan.add.xml", extra=""):
        bounds = {state: f'minDur="{times[0]}" maxDur="{times[-1]}"' for state, *times in phases if times[1:]}
        lines = "".join(f'<phase duration="{it[1]}" state="{it[0]}" {bounds.get(it[0], "")}/>' for it in phases)
        kind = "actuated" if bounds else "static"
        logic = f'<tlLogic id="{signal}" type="{kind}" programID="plan" offset="0">{lines}</tlLogic>'
        return self.write(name, f"<additional>{logic}{extra}</additional>")


@pytest.fixture
def town(tmp_path):
    return Town(tmp_path / "my town")


@pytest.fixture(scope="session")
def corridor(tmp_path_factory):
    """The folder of the documented example."""
    folder = tmp_path_factory.mktemp("corridor")
    subprocess.run([sys.executable, Path(__file__).parents[3] / "examples/corridor.py", folder], check=True)
    return folder
