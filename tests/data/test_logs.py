"""What is recorded plays back as its environment did, and a file that does not fit is refused by column and row."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces

from convoy import Refusal
from convoy.adapters.random_actions import random_controller
from convoy.data.logs import recorder
from convoy.data.logs.dataset import Dataset, files_in
from convoy.evaluation.contenders import Contender
from convoy.evaluation.evaluator import Match
from convoy.sampling.logged import LoggedEnv
from convoy_envs.batch_env import EnvSpec
from convoy_envs.trees import leaves, map_tree
from harness import config_of, layout_for
from toy_envs import CASES
from toy_envs.playing import env_factory

SMALL = [case for case in CASES if case.name != "neural_mmo_size"]


def record(factory, folder, seeds, most_steps=None):
    settings = config_of("eval.record=true").eval
    Match(factory, Contender("random"), seeds, settings, None, folder, False, (), most_steps, with_state=True).play()
    recorder.join_parts(folder)
    return folder / "episodes.parquet"


def assert_alike(spec, ours, theirs, where):
    """Arrays by kind, in the rows `where` [1, N]."""
    for kind, first, second in zip(spec.kinds, ours, theirs, strict=True):
        for one, other in zip(leaves(first), leaves(second), strict=True):
            np.testing.assert_array_equal(one[where[:, kind.slots]], other[where[:, kind.slots]])


@pytest.mark.parametrize(
    "overrides",
    [*(case.overrides for case in SMALL), ["env=drone", "env.max_cycles=6"], ["env=cartpole"]],
    ids=[*(case.name for case in SMALL), "drone", "cartpole"],
)
def test_an_episode_plays_back_as_it_was_played(overrides, tmp_path):
    factory = env_factory(*overrides).unwrapped()  # as a baseline plays it
    env = factory.for_evaluation(1, state=True)
    spec, file = env.spec, record(factory, tmp_path, [7])
    logged = LoggedEnv(1, Dataset(file, spec, spec.state_space is not None), whole=True)
    control, step, again = random_controller(spec, [7]), env.reset([7]), logged.reset([0])
    while not step.episode_end[0]:
        for name in ("alive", "acting", "first"):
            assert getattr(again, name).tolist() == getattr(step, name).tolist(), name
        assert_alike(spec, again.sight.obs, step.sight.obs, step.alive)
        if step.sight.action_mask and all(it is not None for it in step.sight.action_mask):
            assert_alike(spec, again.sight.action_mask, step.sight.action_mask, step.acting)
        np.testing.assert_array_equal(again.sight.state, step.sight.state if spec.state_space else None)
        assert_alike(spec, logged.logged_actions(), actions := control(step), step.acting)
        step, again = env.step(actions), logged.step(actions)
        np.testing.assert_allclose(again.reward, step.reward, rtol=1e-6)
        for name in ("terminated", "truncated", "episode_end"):
            assert getattr(again, name).tolist() == getattr(step, name).tolist(), name
        if step.truncated.any():
            assert_alike(spec, again.last.obs, step.last.obs, step.truncated)
            np.testing.assert_array_equal(again.last.state, step.last.state if spec.state_space else None)


@pytest.mark.parametrize("case", [it for it in SMALL if it.name.startswith(("acting", "un"))], ids=lambda it: it.name)
def test_an_environments_action_becomes_the_policys_and_comes_back(case):
    env = env_factory(*case.overrides).batch(5)
    layout, actions = (
        layout_for(env.spec, "grouping=shared"),
        random_controller(env.spec, range(5))(env.reset(range(5))),
    )
    again = layout.env_actions(layout.policy_actions(actions))
    map_tree(lambda one, other: np.testing.assert_allclose(one, other, atol=1e-5), tuple(again), tuple(actions))


def test_a_q_learner_gets_the_nearest_bin():
    spec = EnvSpec([0], [spaces.Box(0, 1, (1,))], [spaces.Box(0, 8, (3,))])  # the bins are 0, 2, 4, 6 and 8
    (action,) = layout_for(spec, "algo=iql", "grouping=shared").policy_actions([np.array([[[0.9, 3.1, 8.0]]])])
    assert action.tolist() == [[[0, 2, 4]]]


def test_writing_in_parts_loses_no_row_and_a_cut_episode_is_truncated(tmp_path, monkeypatch):
    factory = env_factory("env=drone")
    whole = pd.read_parquet(record(factory, tmp_path / "whole", [1, 2, 3], most_steps=5))
    monkeypatch.setattr(recorder, "BYTES_AT_ONCE", 1)
    parts = pd.read_parquet(record(factory, tmp_path / "parts", [1, 2, 3], most_steps=5))
    pd.testing.assert_frame_equal(parts.sort_values(["episode", "step"], ignore_index=True), whole)
    assert len(whole) == 3 * 5 * 3
    assert whole.truncated.tolist() == (whole.step == 4).tolist() == whole.next_observation.notna().tolist()


SPEC = EnvSpec([1, "b"], [spaces.Box(0, 9, (2, 1))] * 2, [spaces.Discrete(3)] * 2, spaces.Box(0, 9, (1,)))


def by_hand():
    """Two episodes of two steps. In the first, `b` ends early. The second just stops."""
    keys = [(0, 0, "1"), (0, 0, "b"), (0, 1, "1"), (5, 0, "1"), (5, 0, "b"), (5, 1, "1"), (5, 1, "b")]
    table = pd.DataFrame(keys, columns=["episode", "step", "agent"])
    return table.assign(
        observation=[[float(row), 9.0] for row in range(7)],
        action=[0, 1, 2, 0, 1, 2, 0],
        action_mask=[[True] * 3] * 7,
        reward=np.arange(7.0),
        terminated=[False, True, True, False, False, False, False],
        truncated=False,
        state=[[0.0], [0.0], [1.0], [2.0], [2.0], [3.0], [3.0]],
    )


def read(table, folder, **keys):
    table.to_parquet(folder / "log.parquet")
    return Dataset(folder / "log.parquet", SPEC, True, **keys)


@pytest.mark.parametrize(
    "as_saved",
    [
        lambda it: it,
        lambda it: it.sample(frac=1, random_state=0),
        lambda it: it.astype({"action": float, "step": float, "terminated": int, "reward": int, "agent": "category"}),
        lambda it: it.assign(episode=it.episode.map({0: "day 1", 5: "day 2"}), step=it.step + 1, remark="x"),
        lambda it: it.assign(observation=[[[x], [y]] for x, y in it.observation], action=[[a] for a in it.action]),
        lambda it: it.assign(state=[[0.0], None, [1.0], None, [2.0], [3.0], None]).drop(columns="action_mask"),
        lambda it: it.set_index(["episode", "step", "agent"]),
    ],
)
def test_a_log_as_people_save_it(as_saved, tmp_path):
    data = read(as_saved(by_hand()), tmp_path)
    assert data.lengths.tolist() == [2, 2]
    assert data.reward.tolist() == [[0, 1], [2, 0], [3, 4], [5, 6]]
    assert data.actions[0].tolist() == [[0, 1], [2, 0], [0, 1], [2, 0]]
    assert data.alive.tolist() == [[True, True], [True, False], [True, True], [True, True]]
    assert data.truncated.tolist() == [[False, False]] * 3 + [[True, True]]
    sight = data.sight(np.arange(4))
    assert (sight.obs[0][..., 0, 0].tolist(), sight.state.ravel().tolist()) == (data.reward.tolist(), [0, 1, 2, 3])
    assert data.sight_after(np.array([3]), np.array([0])).obs[0][0, :, 0, 0].tolist() == [5, 6]


@pytest.mark.parametrize(
    ("column", "row", "value", "cause"),
    [
        ("observation", 4, [1.0], "it has 1 numbers, but the environment has 2"),
        ("observation", 3, [1.0, np.inf], "not finite"),
        ("observation", 3, None, "empty, though the agent acts"),
        ("action", 2, 3, "no value of the environment's Discrete"),
        ("action", 2, 0.5, "no value of the environment's Discrete"),
        ("action", 5, None, "all agents act"),
        ("reward", 6, None, "empty"),
        ("agent", 1, "B", "no agent 'B'"),
        ("step", 2, 7, "lacks the step before"),
        ("step", 5, 0, "another row"),
        ("terminated", 1, 0, "neither ends here"),
        ("terminated", 1, 2, "true or false"),
        ("state", 2, None, "no row of this step"),
    ],
)
def test_a_fault_is_named_by_column_and_row(column, row, value, cause, tmp_path):
    table = by_hand().astype({"terminated": int})
    table[column] = [value if place == row else cell for place, cell in enumerate(table[column])]
    with pytest.raises(Refusal, match=f"log.parquet, column '{column}', row {row} .*{cause}"):
        read(table, tmp_path)


def test_other_refusals(tmp_path):
    masked = by_hand().assign(action_mask=[[True, row != 4, True] for row in range(7)])
    for table, words in [
        (masked, "column 'action', row 4 .*forbids"),
        (by_hand().drop(columns="state"), "needs one column 'state'"),
        (by_hand().rename(columns={"observation": "obs"}), "needs one column 'observation', and has these: .*obs"),
        (by_hand().astype({"observation": str}), "column 'observation', row 0 .*must hold numbers"),
        (by_hand()[:0], "has no rows"),
    ]:
        with pytest.raises(Refusal, match=words):
            read(table, tmp_path)
    by_hand().to_csv(tmp_path / "log.csv")
    with pytest.raises(Refusal, match="cannot be read as Parquet"):
        Dataset(tmp_path / "log.csv", SPEC, True)


def test_too_large_a_dataset_is_refused_before_a_column_is_read(tmp_path):
    pq.write_table(pa.table({"episode": np.zeros(100_000)}), tmp_path / "log.parquet")  # it lacks all others
    with pytest.raises(Refusal, match="memory_gb"):
        Dataset(tmp_path, SPEC, True, most_bytes=2**20)


def test_a_folder_gives_its_least_deep_files_whose_episodes_stay_apart(tmp_path):
    for name in ("a/one.parquet", "b/two.parquet", "a/random/three.parquet", ".cache/four.parquet"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        by_hand().to_parquet(tmp_path / name)
    assert [[file.stem for file in files] for files in files_in(tmp_path)] == [["one", "two"], ["three"]]
    assert Dataset(tmp_path, SPEC, True).reward.sum(1).tolist() == [1, 2, 7, 11] * 2
