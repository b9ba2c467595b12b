"""Writes tiny runs with whichever Convoy is on the path, into the folder of its format's number.

A released format's folders never change. Name those to write, or none for all that are missing.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces

import convoy
from convoy import cli
from convoy.runs.files import FORMAT

# All else is left to the defaults and the tuned settings, so that a change to those is tested too.
TINY = ["experiment=debug", "algo.batch_size=16", "model.hidden=[4]", "stop.iterations=2", "eval.max_steps=40"]
POLES = [*TINY, "env=cartpole", "env.n_agents=2", "env.copies=2", "use_tuned=false"]
TURNS = [*TINY, "env=pettingzoo", "env.id=classic/tictactoe-v3", "env.copies=2"]
PENDULUMS = [*TINY, "env=gymnasium", "env.id=Pendulum-v1", "env.n_agents=2", "env.copies=2"]
RUNS = {
    "ppo": [*POLES, "algo=ppo"],
    "ppo_tuned": PENDULUMS,
    "cc_ppo": [*TINY, "env=drone", "env.copies=2", "algo=cc_ppo", "grouping=by_type"],
    "iql": [*TURNS, "algo=iql", "algo.warmup=16"],
    "vdn": [*TINY, "env=two_step", "env.copies=2", "algo=vdn", "algo.warmup=16"],
    "qmix": [*POLES, "algo=qmix", "algo.mixer.width=2", "algo.mixer.hyper_width=2", "algo.warmup=16"],
    "qmix_tuned": [*TINY, "env=drone", "env.copies=2", "algo=qmix", "algo.mixer.width=2", "algo.mixer.hyper_width=2"],
    "gru": [*POLES, "algo=cc_ppo", "model=gru", "model.memory=3", "algo.lr=1e-5"],
    "mat": [*POLES, "algo=mat", "model=gnn", "model.hidden=[8]"],
    "happo": [*POLES, "algo=happo", "grouping=independent"],
    "coma": [*POLES, "algo=coma", "model=agent_attention", "model.hidden=[8]"],
    "qplex": [*POLES, "algo=qplex", "algo.mixer.heads=1", "algo.mixer.hyper_width=2", "algo.warmup=16"],
    "pqn": [*POLES, "algo=pqn"],
    "hasac": [*PENDULUMS, "algo=hasac", "algo.warmup=16"],
    "facmac": [*PENDULUMS, "algo=facmac", "algo.mixer.width=2", "algo.mixer.hyper_width=2", "algo.warmup=16"],
    "pool": [
        *TINY,
        "env=openspiel",
        "env.copies=2",
        "grouping=competitive",
        "opponents=pool",
        "opponents.size=2",
        "seed=1",
    ],
    "sumo": [*TINY, "env=sumo", "env.map=cologne1", "env.baselines=[fixed]"],
    "any_junction": [
        *TINY,
        "env=sumo",
        "env.map=cologne1",
        "env.baselines=[]",
        "model=any_junction",
        "model.encoder.units=8",
    ],
    "rllib_ppo": [*POLES, "algo=rllib_ppo", "algo.settings.minibatch_size=16"],
    "rllib_sac": [*POLES, "algo=rllib_sac", "algo.settings.num_steps_sampled_before_learning_starts=16"],
}
GROUPS = {
    "sweep": ["-m", "experiment=debug", "env=two_step", "model.hidden=[4]", "seed=0,1"],
    "search": [*TINY, "env=two_step", "mode=tune", "search.trials=2", "search.parallel=1", "search.grace=1"],
}
LEFT_OUT = shutil.ignore_patterns(".lock", "tensorboard", "eval", "traffic", "*.png", "*.log")


def in_folder(command: list[str], folder: Path | str) -> list[str]:
    return [*command, f"{'hydra.sweep.dir' if '-m' in command else 'run_dir'}={folder}"]


def actions(run_dir: Path, observations: list[list[float]]) -> list:
    """What the first agent does on seeing these flat observations in turn."""
    policy = convoy.load(run_dir, trust=True, greedy=True)
    spec = policy.saved.spec
    agent, space = spec.agents[0], spec.observation_spaces[0]
    return [policy.act({agent: spaces.unflatten(space, np.array(seen))})[agent].tolist() for seen in observations]


def _observations(run_dir: Path) -> list[list[float]]:
    space = convoy.load(run_dir, trust=True).saved.spec.observation_spaces[0]
    if isinstance(space, spaces.Box):  # within its bounds, a tiny network may always answer the same
        space = spaces.Box(-3, 3, space.shape)
    space.seed(0)
    return [spaces.flatten(space, space.sample()).astype(float).round(2).tolist() for _ in range(16)]


def make(name: str) -> None:
    folder, command = Path(__file__).parent / str(FORMAT) / name, (RUNS | GROUPS)[name]
    with tempfile.TemporaryDirectory() as scratch:
        assert cli.main(in_folder(command, scratch)) == 0
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(scratch, folder, ignore=LEFT_OUT)
    folder.chmod(0o755)
    expected = {"command": command}
    if name in RUNS:
        observations = _observations(folder)
        expected |= {"observations": observations, "actions": actions(folder, observations)}
        assert len(set(map(str, expected["actions"]))) > 1, "a constant answer would prove nothing"
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or RUNS | GROUPS:
        if sys.argv[1:] or not (Path(__file__).parent / str(FORMAT) / name).exists():
            make(name)
