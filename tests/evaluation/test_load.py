"""`convoy.load`: the policy outside the trainer."""

import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import yaml
from pettingzoo import AECEnv

import convoy

POLES = ("env=cartpole", "model=gru", "algo.lr=0.01", "env.baselines=[]")
BRIEF = "stop.iterations=1", "algo.epochs=1", "env.baselines=[]"


def toy(factory, *keys):
    return ("env=custom", f"env.factory=toy_envs.factories.{factory}", "model=gru", "eval.episodes=4", *BRIEF, *keys)


def play(policy, env, seed):
    """Each agent's return, as a user would get it."""
    policy.reset()
    returns = Counter()
    if isinstance(env, AECEnv):
        env.reset(seed=seed)
        for agent in env.agent_iter():
            obs, reward, terminated, truncated, info = env.last()
            returns[agent] += reward
            env.step(None if terminated or truncated else policy.act({agent: obs}, {agent: info})[agent])
        return returns
    observations, infos = env.reset(seed=seed)
    while env.agents:
        actions = policy.act({agent: observations[agent] for agent in env.agents}, infos)
        observations, rewards, _, _, infos = env.step(actions)
        returns.update(rewards)
    return returns


@pytest.mark.parametrize(
    "overrides",
    [
        POLES,
        ("env=cartpole", "wrappers=frame_stack", "algo=qmix"),
        toy("parallel", "+env.kwargs.masks=info", "+env.kwargs.lives=comes_back"),  # the game raises on illegal actions
        toy("aec", "+env.kwargs.masks=observation", "+env.kwargs.turns=true"),
        toy("unknown_ids", "env.max_agents=2"),
        toy("unequal", "wrappers=pad"),
    ],
    ids=["memory", "wrappers", "masks", "turns", "unknown ids", "padding"],
)
def test_it_scores_what_the_final_evaluation_did(trained, overrides):
    run = trained(*overrides)
    final, policy = json.loads((run / "summary.json").read_text())["eval"], convoy.load(run)
    env = policy.make_env()
    episodes = [play(policy, env, seed) for seed in final["seeds"]]
    assert np.mean([episode.total() for episode in episodes]) == pytest.approx(final["return"])
    if not policy.saved.spec.anonymous:
        by_agent = {agent: np.mean([episode[agent] for episode in episodes]) for agent in final["returns"]}
        assert by_agent == pytest.approx(final["returns"])


def test_memory_is_carried_until_a_reset_or_an_absence(trained):
    policy = convoy.load(trained(*toy("acting", "+env.kwargs.space=float64")))
    bit = np.ones(2, np.float32)

    def act(*agents):
        return {agent: action.tolist() for agent, action in policy.act(dict.fromkeys(agents, bit)).items()}

    first, second, third = (act("left", "right") for _ in range(3))
    assert first["left"] != second["left"] != third["left"]
    policy.reset()
    assert act("left", "right") == first
    policy.reset("left")
    assert act("left", "right") == {"left": first["left"], "right": second["right"]}
    act("left")
    assert act("left", "right") == {"left": third["left"], "right": first["right"]}


def test_the_only_legal_action_is_taken(trained):
    policy = convoy.load(trained(*toy("parallel", "+env.kwargs.masks=info", "+env.kwargs.lives=comes_back")))
    for legal, mask in enumerate(np.eye(4, dtype=np.int8)):
        assert policy.act({"a": np.ones(2)}, {"a": {"action_mask": mask}}) == {"a": legal}


def test_bad_observations_are_refused(trained):
    policy = convoy.load(trained(*POLES))
    with pytest.raises(convoy.Refusal, match=r"knows no agent 'pole0'\. Did you mean 'pole_0'"):
        policy.act({"pole0": np.zeros(4)})
    with pytest.raises(convoy.Refusal, match=r"shape \(4,\)"):
        policy.act({"pole_0": np.zeros(3)})


def test_more_agents_than_slots_are_refused(trained):
    policy = convoy.load(trained(*toy("unknown_ids", "env.max_agents=2")))
    with pytest.raises(convoy.Refusal, match="at most 2 agents"):
        policy.act(dict.fromkeys("xyz", np.ones(2)))


def test_a_users_network_needs_trust(trained):
    run = trained("model.encoder._target_=toy_envs.showcase.OwnEncoder", "eval.episodes=0")
    with pytest.raises(convoy.Refusal, match="trust=True"):
        convoy.load(run)
    assert convoy.load(run, trust=True).act({"pole_0": np.zeros(4)})["pole_0"] in (0, 1)


def test_it_imports_neither_ray_nor_what_the_folder_names(trained, tmp_path):
    run = trained(*POLES)
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["env"]["_target_"] = config["algo"]["_target_"] = config["algo"]["_schema_"] = "planted.Thing"
    config["wrappers"]["stack"] = ["planted.wrapper"]
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    script = (
        "import sys, convoy; policy = convoy.load(sys.argv[1]); policy.act({'pole_0': [0, 0, 0, 0]});"
        "print('ray' in sys.modules); policy.make_env()"
    )
    done = subprocess.run([sys.executable, "-c", script, run], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr.strip()) == ("False\n", "imported")  # by make_env, and no sooner
