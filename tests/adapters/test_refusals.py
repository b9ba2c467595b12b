"""Each fault is refused with its place, what was expected, what came, and a fix."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

from convoy.adapters.checks.probe import probe
from convoy_envs.refusal import Refusal
from toy_envs.playing import env_factory, play


def custom(factory, *overrides, **kwargs):
    base = env_factory("env=custom", *overrides)
    return replace(base, env={**base.env, "factory": f"toy_envs.{factory}", "kwargs": kwargs})


def refused(made, *parts):
    with pytest.raises(Refusal, match=".*".join(map(re.escape, parts))):
        probe(made)


@pytest.mark.parametrize(
    ("fault", "parts"),
    [
        ("nan", ["to be finite", "got NaN at index [1]", "division by zero"]),
        ("infinity", ["to be finite", "got infinity"]),
        ("shape", ["shape (2,)", "got shape (3,)", "declare the right one"]),
        ("structure", ["to be numbers", "got a dict with the keys ['position']"]),
        ("no_observation", ["an observation", "got None"]),
        ("missing", ["an observation", "got none", "every agent that has not ended"]),
        ("text_reward", ["a reward that is a number", "got '1.0' (str)", "Return a float"]),
        ("nan_reward", ["a finite reward", "got NaN"]),
        ("flag", ["`terminated` to be a boolean", "got 0 (int)", "True or False"]),
        ("info", ["an info that is a dict", "got a list"]),
        ("empty_mask", ["mask with a legal action", "no legal action", "Allow at least one"]),
        ("long_mask", ["mask of 2 zeros and ones", "got one of 3"]),
        ("text_metric", ["info['time'] to be a number", "'noon'", "env.metrics"]),
    ],
)
def test_a_bad_value(fault, parts):
    made = custom("faulty.Faulty", "+env.metrics.time=sum", fault=fault)
    refused(made, "Environment toy_envs.faulty.Faulty, agent 'right', step 2: expected ", *parts)


@pytest.mark.parametrize("wrappers", ["none", "frame_stack"])
@pytest.mark.parametrize(
    ("fault", "parts"),
    [
        ("four_values", ["step 2: expected step to return 5 values", "got a list of 4", "env.api=legacy"]),
        ("rewards_in_a_list", ["step 2: expected the rewards in a dict by agent", "got a list"]),
    ],
)
def test_a_bad_result(fault, parts, wrappers):
    refused(custom("faulty.Faulty", f"wrappers={wrappers}", fault=fault), *parts)


@pytest.mark.parametrize(
    ("space", "value", "parts"),
    [
        ("text", None, ["the observation space['name'] to be a Box", "got Text", "fixed shape"]),
        ("dict", {"a": 0}, ["step 0 (reset)", "keys ['a', 'b']", "got a dict with the keys ['a']"]),
        ("dict", {"a": 0, "b": [0, 1]}, ["the observation['b'] to have shape ()", "got shape (2,)"]),
        ("discrete", 2, ["to be in Discrete(2)", "got 2", "enlarge the space"]),
        ("bytes", [300], ["dtype uint8", "got 300"]),
        ("bytes", [0.5], ["dtype uint8", "got 0.5", "float32 Box"]),
    ],
)
def test_a_space_that_does_not_fit(space, value, parts):
    refused(custom("faulty.declaring", space=space, value=value), "agent 'left'", *parts)


@pytest.mark.parametrize(
    ("factory", "overrides", "kwargs", "parts"),
    [
        ("faulty.Faulty", [], {"fault": "bare_reset"}, ["reset to return (observations, infos)", "env.api=legacy"]),
        ("faulty.Faulty", [], {"fault": "stranger"}, ["agent 'stranger'", "['left', 'right']", "env.max_agents"]),
        ("faulty.Faulty", [], {"fualt": "nan"}, ["env.kwargs.fualt", "Did you mean 'fault'?"]),
        ("faulty.Faulty", [], {}, ["needs the argument 'fault'", "env.kwargs.fault"]),
        ("interfaces.Legacy", [], {}, ["a reset that takes no seed", "env.api=legacy"]),
        ("interfaces.Tuples", ["env.n_agents=3"], {}, ["2 of its own", "Remove env.n_agents"]),
        ("factories.parallel", ["env.n_agents=3"], {}, ["a single-agent environment", "+env.kwargs.NAME="]),
        ("faulty.keeps_the_dead", [], {}, ["agent 'left', step 4", "selected again", "_was_dead_step"]),
        ("faulty.never_says_all", [], {"second": "terminated"}, ["an agent to act", "nobody", "end the episode"]),
        ("factories.unknown_ids", [], {}, ["agent 'guest_1', step 1", "env.max_agents"]),
        ("factories.unknown_ids", ["env.max_agents=1"], {}, ["at most 1", "Raise env.max_agents"]),
        ("faulty.second_turn", [], {}, ["agent 'right'", "another turn for 'left'", "env.parallelizable=false"]),
        ("faulty.late_turns", ["env.turn_based=false"], {}, ["agent 'left', step 1", "env.turn_based=true"]),
        ("faulty.nothing", [], {}, ["a PettingZoo, RLlib or Gymnasium environment", "got None"]),
        ("faulty.FaultyBatch", [], {"fault": "nan"}, ["agent 'right', step 2", "got NaN"]),
        ("faulty.FaultyBatch", [], {"fault": "reward_shape"}, ["Step.reward", "(1, 2)", "shape (1,)"]),
        ("faulty.FaultyBatch", [], {"fault": "no_last"}, ["step 4: expected Step.last"]),
        ("faulty.FaultyBatch", [], {"fault": "no_flags"}, ["agent 'left', step 4", "a flag for an agent that leaves"]),
        ("interfaces.Batch", ["env.max_steps=3"], {}, ["env.max_steps does not apply to a BatchEnv"]),
        ("factories.parallel", ["+env.metrics.return=sum"], {}, ["env.metrics.return", "another name"]),
    ],
)
def test_a_factory_that_does_not_fit(factory, overrides, kwargs, parts):
    refused(custom(factory, *overrides, **kwargs), *parts)


@pytest.mark.parametrize(
    ("overrides", "parts"),
    [
        (["env=custom"], ["needs env.factory=module.callable"]),
        (["env=pettingzoo"], ["needs env.id"]),
        (["env=pettingzoo", "env.id=classic/tictactoo_v3"], ["Did you mean 'classic/tictactoe_v3'?"]),
        (["env=gymnasium", "env.id=Pendulm-v1"], ["env.id=Pendulm-v1", "Pendulum"]),
        (["env=gymnasium", "env.id=no_such_package:Game-v0"], ["pip install no_such_package"]),
        (["env=gymnasium", "env.id=Pendulum-v1", "+env.kwargs.gee=1"], ["env.kwargs.gee", "no argument 'gee'"]),
    ],
)
def test_an_id_that_leads_nowhere(overrides, parts):
    with pytest.raises(Refusal, match=".*".join(map(re.escape, parts))):
        probe(env_factory(*overrides))


def test_copies_may_not_share_an_object():
    with pytest.raises(Refusal, match="got the same object"):
        custom("faulty.shared").batch(2)


def test_a_fault_that_the_probe_missed_is_refused_in_training():
    made = custom("faulty.Faulty", fault="nan", at=403)
    probe(made)
    with pytest.raises(Refusal, match=r"agent 'right', step 3: expected the observation to be finite"):
        list(itertools.islice(play(made.batch(2)), 500))


def test_an_exception_in_the_environment_passes_through():
    with pytest.raises(ZeroDivisionError, match="in the user's code"):
        probe(custom("faulty.Faulty", fault="exception"))


def test_spaces_of_the_old_gym_are_converted():
    spec, _ = probe(custom("faulty.old_spaces"))
    assert spec.action_spaces[0] == spaces.Discrete(2)


def test_float64_is_cast():
    step = list(itertools.islice(play(custom("faulty.Faulty", fault="float64").batch(1)), 3))[-1]
    assert step.sight.obs[0].dtype == np.float32
    assert step.sight.obs[0][0, 1].tolist() == [0.5, 0.25]


def test_a_value_out_of_bounds_warns_once(caplog):
    made = custom("faulty.Faulty", fault="out_of_bounds")
    probe(made)
    probe(made)
    (warning,) = caplog.messages
    assert "agent 'right', step 2: the observation has 1.01 at index [0], out of its bounds [-1.0, 1.0]" in warning


def test_the_probe_notes_what_it_cannot_be_sure_of():
    _, notes = probe(custom("factories.parallel", "+env.metrics.tmie=sum", lives="endless"))
    assert "set env.max_steps" in notes[0]
    assert "'tmie'" in notes[1]
