"""The commands of Convoy and its peers. Each function returns one that still needs the folder to train into."""

import json
import os
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[1]
MAIN = ROOT / "src" / "main.py"
PEERS = ROOT / "benchmarks" / "peers"


def convoy(*overrides):
    return lambda folder: [sys.executable, MAIN, *overrides, f"run_dir='{folder}'"]


def rllib(task, iterations, **options):
    """It takes one more iteration first, to warm up, except on SUMO."""
    return lambda folder: [sys.executable, PEERS / "stock_rllib.py", task, iterations, *flags(out=folder, **options)]


def benchmarl(algorithm, simulator, iterations, **options):
    words = PEERS / "benchmarl_spread.py", algorithm, simulator, iterations
    return lambda folder: [python_with("benchmarl"), *words, *flags(out=folder, **options)]


def benchmarl_navigation(algorithm, steps, **options):
    script = PEERS / "benchmarl_navigation.py"
    return lambda folder: [python_with("benchmarl"), script, algorithm, steps, *flags(out=folder, **options)]


def stable_baselines3(config):
    """`config` is that of a run of Convoy's, as a dict."""
    script = PEERS / "sb3.py"
    return lambda folder: [python_with("stable_baselines3", "sb3"), script, *flags(out=folder, config=config)]


def epymarl(checkout, algorithm, keys):
    words = f"--config={algorithm}", "--env-config=gymma", "with", *(f"{key}={it}" for key, it in keys.items())
    return lambda folder: [python_with("sacred", "epymarl"), PEERS / "epymarl_main.py", checkout, folder, *words]


def jax_ippo(iterations, **options):
    return lambda folder: [sys.executable, PEERS / "jax_ippo.py", iterations, *flags(out=folder, **options)]


def on_one_core(trainer):
    """JAX has no setting for the number of its threads, and EPyMARL starts a process for each environment."""
    return lambda folder: ["taskset", "--cpu-list", min(os.sched_getaffinity(0)), *trainer(folder)]


def alone(task, iterations):
    return lambda folder: [sys.executable, PEERS / "simulator.py", task, iterations, *flags(out=folder)]


def flags(**options):
    return [
        f"--{name.replace('_', '-')}={json.dumps(value) if isinstance(value, dict) else value}"
        for name, value in options.items()
    ]


@cache
def python_with(package, peer=None):
    """This Python if it has the package. Otherwise the peer has a virtual environment, which is built on first use."""
    if find_spec(package):
        return sys.executable
    folder = f".venv-{peer or package}"
    subprocess.run(["make", "--silent", "--directory", ROOT, f"{folder}/.installed"], check=True)
    return ROOT / folder / "bin" / "python"
