import enum
import json

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from convoy.data.actions import ActionCodec
from convoy.data.storage import spec_from_json, spec_to_json
from convoy.errors import Refusal
from convoy_envs.batch_env import EnvSpec, Sight
from convoy_envs.trees import map_tree
from harness import layout_for

NESTED = spaces.Dict(
    {
        3: spaces.Discrete(4, start=-2),
        7: spaces.Tuple([spaces.MultiBinary((2, 2)), spaces.Box(-3, 9, (2,), np.int16)]),
        8: spaces.MultiDiscrete([[2, 3]], start=[[5, 0]]),
        9: spaces.Box(np.float32([0.1, -np.inf, 2]), np.float32([0.3, np.inf, np.inf])),
    }
)


@given(st.lists(st.floats(width=32), min_size=5, max_size=5), st.booleans())
def test_any_output_of_a_network_decodes_to_a_legal_action(continuous, highest):
    codec = ActionCodec(NESTED)
    choices = np.array([[[size - 1 if highest else 0 for size in codec.choices]]])
    action = map_tree(lambda leaf: leaf[0, 0], codec.decode(choices, np.float32([[continuous]])))
    assert action in NESTED
    assert action[3] == (1 if highest else -2)


def test_amounts_and_bins_span_the_bounds():
    box = spaces.Box(np.float32([0, -10]), np.float32([4, 10]))
    assert ActionCodec(box).decode(np.zeros((1, 1, 0), int), np.float32([[[-0.5, 7]]])).tolist() == [[[1, 10]]]
    assert ActionCodec(box, bins=5).decode(np.array([[[4, 1]]]), np.zeros((1, 1, 0))).tolist() == [[[4, -5]]]


def test_an_unbounded_box_cannot_be_discretised():
    with pytest.raises(Refusal, match="no bounds"):
        ActionCodec(spaces.Box(0, np.inf, (1,)), bins=3)


def test_unequal_agents_are_padded_into_one_policy_and_get_their_own_actions_back():
    small, large = spaces.Box(0, 9, (1, 2)), spaces.Box(0, 9, (2, 1))
    spec = EnvSpec("abc", [small, large, small], [spaces.Discrete(2), spaces.MultiDiscrete([3, 2]), spaces.Discrete(2)])
    layout = layout_for(spec)
    (policy,) = layout.policies
    sight = Sight(
        [np.float32([[[[1, 2]], [[5, 6]]]]), np.float32([[[[3], [4]]]])], [np.array([[[1, 1], [0, 1]]], bool), None]
    )
    assert policy.slots == [0, 2, 1]
    assert policy.observations(sight)[0].tolist() == [[[1, 2], [0, 0]], [[5, 6], [0, 0]], [[3, 0], [4, 0]]]
    assert policy.action_mask(sight, 1)[0].tolist() == [[1, 1, 0, 1, 0], [0, 1, 0, 1, 0], [1, 1, 1, 1, 1]]
    actions = layout.env_actions([np.float32([[[0, 0], [1, 0], [2, 1]]])])
    assert [part.tolist() for part in actions] == [[[0, 1]], [[[2, 1]]]]


def test_spaces_of_different_structure_are_flattened_first():
    spec = EnvSpec("ab", [spaces.Discrete(3, start=1), spaces.Box(0, 9, (2,))], [spaces.Discrete(2)] * 2)
    sight = Sight([np.array([[3]]), np.float32([[[7, 8]]])])
    assert layout_for(spec).policies[0].observations(sight).tolist() == [[[0, 0, 1], [7, 8, 0]]]


def test_teams_follow_their_agents_when_policies_reorder_them():
    spec = EnvSpec(range(4), [NESTED] * 4, [spaces.Discrete(2)] * 4)
    layout = layout_for(spec, "grouping.policies={p:[3,1],q:[0,2]}", "grouping.teams={t:[0,1],u:[2,3]}")
    agents = np.arange(4)[layout.order]
    assert agents.tolist() == [1, 3, 0, 2]
    assert [sorted(agents[team]) for team in layout.teams] == [[0, 1], [2, 3]]


def test_a_spec_survives_strict_json():
    spec = EnvSpec([0, "0x", (1, "a")], [NESTED, spaces.MultiBinary(3), NESTED], [NESTED] * 3, spaces.Box(0, 1, (2,)))
    again = spec_from_json(json.loads(json.dumps(spec_to_json(spec), allow_nan=False)))
    assert (again.agents, again.kinds, again.state_space) == (spec.agents, spec.kinds, spec.state_space)


def test_an_id_that_json_cannot_hold_is_kept_as_it_prints():
    side = enum.Enum("Side", "RED")
    spec = EnvSpec([side.RED], [NESTED], [NESTED])
    assert spec_from_json(json.loads(json.dumps(spec_to_json(spec)))).agents == ["Side.RED"]
