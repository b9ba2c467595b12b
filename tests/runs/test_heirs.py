"""After `init_from`, each agent acts as it did in the run that it comes from."""

import numpy as np
import pytest

import convoy
from runs.tools import train

THREE = "[a_0,a_1,b_0]"


def roles(agents):
    """A run of no steps."""
    return "env=custom", "env.factory=toy_envs.roles.Roles", f"+env.kwargs.agents={agents}", "stop.iterations=0"


def actions_of(folder):
    policy = convoy.load(folder, trust=True)
    return policy.act(dict.fromkeys(policy.agents, np.ones(2, np.float32)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("saved", "agents", "keys", "new"),
    [
        ("+env.kwargs.wide=[a_1]", "[a_0,a_1,b_0,c_0]", "", "c_0"),
        ("", "[b_0,c_0,a_0]", "", "c_0"),  # as many as before
        ("", THREE, "grouping=by_type", None),  # b_0 has a policy to itself, and so no embedding
        ("grouping=by_type", THREE, "grouping=independent", None),
        ("grouping=by_type", "[b_1,a_1,b_0,a_0]", "grouping=by_type", "b_1"),
        pytest.param("algo=rllib_ppo", "[b_0,c_0,a_1,a_0]", "algo=rllib_ppo", "c_0", marks=pytest.mark.slow),
    ],
)
def test_each_agent_keeps_its_embedding_by_its_id(saved, agents, keys, new, trained, tmp_path, capsys):
    before = actions_of(origin := trained(*roles(THREE), "eval.episodes=0", *saved.split()))
    assert not np.allclose(before["a_0"], before["a_1"], rtol=1e-2, atol=0), "equal agents would prove nothing"
    train(
        tmp_path / "heir",
        *roles(agents),
        *keys.split(),
        f"init_from='{origin}'",
        "use_tuned=false",
        "seed=1",
        "trust=true",
    )
    after = actions_of(tmp_path / "heir")
    known = [agent for agent in after if agent in before]
    np.testing.assert_allclose([after[it] for it in known], [before[it] for it in known], rtol=1e-4, atol=1e-7)
    notes = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Note: init_from")]
    assert [line.rpartition(": ")[2] for line in notes] == [f"{new}."] * bool(new)


def test_a_model_without_embeddings_says_that_it_drops_them(trained, tmp_path, capsys):
    origin = trained(*roles(THREE), "eval.episodes=0")
    train(tmp_path / "heir", *roles(THREE), f"init_from='{origin}'", "use_tuned=false", "model.agent_id=false")
    assert capsys.readouterr().out.count("drops the saved embeddings") == 1
