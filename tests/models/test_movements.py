"""The policy for any junction, and the weighing of episodes that goes with it."""

from dataclasses import replace

import pytest
import torch

from convoy.algorithms.on_policy.base import balanced
from convoy.data.batches import ObsBatch
from convoy_envs.batch_env import EnvSpec
from convoy_envs.sumo.control.movement_table import table_spaces
from convoy_envs.sumo.control.quantities import QUANTITIES
from harness import trainer_for

Q = len(QUANTITIES)


def spec_of(agents, movements, actions):
    observed, acted = table_spaces(movements, Q, actions)
    return EnvSpec(list(range(agents)), [observed] * agents, [acted] * agents)


def tables(agents, movements, actions):
    table = torch.rand(agents, movements, Q + actions, generator=torch.Generator().manual_seed(0))
    table[..., [0, *range(Q, Q + actions)]] = table[..., [0, *range(Q, Q + actions)]].mul(3).ceil()
    return table


def scores(actor, table):
    return actor(table, torch.zeros(len(table), 0))[0]


@pytest.mark.parametrize("algo", ["ppo", "qmix"])
def test_order_and_padding_do_not_change_a_score(algo):
    (actor,) = trainer_for(spec_of(3, 7, 4), "model=any_junction", f"algo={algo}", "model.memory=0").actors
    table, rows, actions = tables(3, 7, 4), torch.randperm(7), torch.randperm(4)
    expected = scores(actor, table)
    assert expected.std(-1).min() > 1e-4
    shuffled = table[:, rows][..., [*range(Q), *(Q + actions)]].flip(0)
    torch.testing.assert_close(scores(actor, shuffled), expected[:, actions].flip(0))
    padded = torch.nn.functional.pad(table, (0, 3, 0, 20))
    torch.testing.assert_close(scores(actor, padded)[:, :4], expected)


def test_training_scores_as_acting_does_where_slots_are_empty():
    actors = trainer_for(spec_of(4, 6, 3), "model=any_junction").actors
    table, alive = tables(8, 6, 3).view(1, 2, 4, 6, -1), torch.tensor([[[1, 1, 0, 0], [1, 0, 1, 1]]]).bool()
    frames = ObsBatch((table,), (None,), (torch.zeros(1, 2, 4, 0),), None, alive, alive, alive)
    torch.testing.assert_close(actors.unroll(frames)[0][alive], scores(actors.policies[0], table[alive]))


def test_neighbours_come_in_through_the_graph_model():
    spec = replace(spec_of(3, 5, 2), neighbours=[[1], [0], []])
    graph = "model.communication={_target_:convoy.models.communication.MessagePassing,layers:1}"
    (actor,) = trainer_for(spec, "model=any_junction", graph).actors
    table = tables(3, 5, 2)
    changed = table.clone()
    changed[1, :, 1:Q] += 1
    assert (scores(actor, changed) != scores(actor, table)).any(-1).tolist() == [True, True, False]


def test_a_step_adds_the_same_variance_in_a_large_jammed_episode_and_in_a_small_quiet_one():
    advantage = torch.tensor([[300.0, -400.0], [0.0, 0.0], [0.1, 9.0], [-0.1, 9.0]])[:, None]
    real = torch.tensor([[1, 1], [1, 1], [1, 0], [1, 0]]).bool()[:, None]
    episode_end = torch.tensor([False, True, False, False])[:, None]
    # The root mean squares are 250 and 0.1, and the first episode has two agents.
    expected = torch.tensor([[1.2 / 2**0.5, -1.6 / 2**0.5], [0, 0], [1, 0], [-1, 0]])
    torch.testing.assert_close(balanced(advantage, real, episode_end)[:, 0], expected)
