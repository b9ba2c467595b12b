"""An exported policy picks the actions of `convoy.load`, going by its JSON file alone."""

import json
import os
import runpy
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import convoy
from convoy.export.files import file_stem
from convoy.launch.modes import export
from convoy_envs.trees import leaf_at, leaf_spaces, map_space

EXAMPLE = Path(__file__).parents[2] / "examples/run_onnx.py"
ACTIONS = {"discrete": ("parallel", "+env.kwargs.masks=info"), "continuous": ("acting", "+env.kwargs.space=float64")}
EVERY_CASE = list(product(["ppo", "cc_ppo", "qmix"], ["mlp", "gru"], ACTIONS))
# An export takes seconds. These two hold masks, a GRU and binned actions, and EVERY_EXPORT=1 runs all twelve.
SOME_CASES = [EVERY_CASE[index] for index in (6, 9)]


def toy(factory, *keys):
    return ("env=custom", f"env.factory=toy_envs.factories.{factory}", "eval.episodes=0", *keys)


def observe(space, generator):
    """Float boxes go far beyond what training has seen, so that the normaliser's limit counts too."""
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        return (generator.normal(size=space.shape) * generator.choice([1, 20], p=[0.9, 0.1])).astype(space.dtype)
    space.seed(int(generator.integers(2**31)))
    return space.sample()


def row_for(about, agent, obs, space, mask):
    row = {name: np.zeros(port["shape"][1:], port["dtype"]) for name, port in about["inputs"].items()}
    obs = spaces.flatten(space, obs) if about["preparation"] == "flatten" else obs
    for name, path in about["observation"].items():
        part = np.asarray(leaf_at(obs, path))
        row[name][(*map(slice, part.shape),)] = part
    row["agent"][...] = about["agents"][agent]["index"]
    if "action_mask" in row:
        row["action_mask"][:] = True if mask is None else mask
    return row


def compare(run, count, masks=False):
    """Feeds both the same `count` observations, in episodes of 25 steps. Returns the actions, flat, by agent."""
    (file,) = export([f"run_dir='{run}'"]).glob("*.onnx")
    session, about = onnxruntime.InferenceSession(file), json.loads(file.with_suffix(".json").read_text())
    policy, generator = convoy.load(run, trust=True), np.random.default_rng(0)
    assert about["greedy"]
    spec = policy.saved.spec
    space_of = dict(reversed(list(zip(spec.agents, spec.observation_spaces, strict=True))))  # rows come in any order
    taken = {agent: [] for agent in space_of}
    for step in range(count // len(space_of)):
        if step % 25 == 0:
            policy.reset()
            memory = {}
        obs = {agent: map_space(lambda leaf: observe(leaf, generator), space) for agent, space in space_of.items()}
        legal = {agent: generator.permutation([1, 1, 0, 0]) if masks else None for agent in obs}
        expected = policy.act(obs, {agent: {"action_mask": mask} for agent, mask in legal.items()})

        rows = [row_for(about, agent, obs[agent], space, legal[agent]) for agent, space in space_of.items()]
        inputs = {name: np.stack([row[name] for row in rows]) for name in about["inputs"]} | memory
        outputs = dict(zip(about["outputs"], session.run(list(about["outputs"]), inputs), strict=True))
        memory = {"memory": outputs["next_memory"]} if "memory" in inputs else {}

        for row, agent in enumerate(space_of):
            parts = about["agents"][agent]["action"]
            assert len(parts) == len(list(leaf_spaces(spec.action_spaces[spec.agents.index(agent)])))
            for name, path in parts.items():
                wanted = np.asarray(leaf_at(expected[agent], path))
                np.testing.assert_allclose(outputs[name][row], wanted, atol=1e-4, strict=True)
            taken[agent].append(np.concatenate([outputs[name][row].ravel() for name in parts]))
    assert all(len(np.unique(actions, axis=0)) > 1 for actions in taken.values()), "a constant policy proves nothing"
    return taken


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "model", "actions"), EVERY_CASE if os.environ.get("EVERY_EXPORT") else SOME_CASES)
def test_the_same_actions_on_a_thousand_observations(trained, algo, model, actions):
    run = trained(*toy(*ACTIONS[actions]), f"algo={algo}", f"model={model}", "algo.lr=0.03")
    taken = compare(run, 1000, masks=actions == "discrete")
    if actions == "continuous":  # some reach the bounds of Box(-3, 5), and none passes them
        assert (np.min(taken["left"]), np.max(taken["left"])) == (-3, 5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        toy("unequal", "wrappers=pad", "model.encoder._target_=toy_envs.showcase.OwnEncoder"),
        toy("unlike"),
        toy("parallel", "model=gru", "model.last_action=true", "algo.lr=0.03"),
        ("env=custom", "env.factory=toy_envs.showcase.nested", "eval.episodes=0"),
    ],
    ids=["padding and an own encoder", "unlike agents", "the last action", "nested spaces with an image"],
)
def test_other_spaces(trained, overrides):
    compare(trained(*overrides), 100)


@pytest.mark.slow
def test_the_example_plays_an_episode_without_torch_ray_or_convoy(trained):
    run = trained("env=cartpole", "env.n_agents=2", "grouping=independent", "eval.episodes=1")
    folder, final = export([f"run_dir='{run}'"]), json.loads((run / "summary.json").read_text())["eval"]
    assert sorted(file.name for file in folder.iterdir()) == [
        "pole_0.json",
        "pole_0.onnx",
        "pole_1.json",
        "pole_1.onnx",
    ]
    assert str(Path(convoy.__file__).parent).encode() not in (folder / "pole_0.onnx").read_bytes()

    command = [sys.executable, "-X", "importtime", EXAMPLE, folder, str(final["seeds"][0])]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == f"return {final['return']:g}\n"
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"onnxruntime", "torch", "ray", "convoy"} == {"onnxruntime"}


@pytest.mark.slow
def test_the_example_lets_agents_that_hear_each_other_act_together(trained):
    run = trained("env=custom", "env.factory=toy_envs.factories.parallel", "model=agent_attention", "algo.lr=0.03")
    (file,) = export([f"run_dir='{run}'"]).glob("*.onnx")
    exported, policy = runpy.run_path(EXAMPLE)["ExportedPolicy"](file), convoy.load(run)
    for seen in 3 * np.random.default_rng(0).normal(size=(100, 2, 2)).astype(np.float32):
        observations = dict(zip(policy.agents, seen, strict=True))
        assert exported.act(observations, dict.fromkeys(observations)) == policy.act(observations)


def test_any_policy_name_makes_a_file_name():
    assert file_stem("../a b") == "..%2Fa%20b"
    first, second = (file_stem("cluster_" * 40 + end) for end in "12")
    assert first != second
    assert len(first) < 250
