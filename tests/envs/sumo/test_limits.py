"""Audits SUMO's own log of the lights against the clearances and the limits."""

from functools import partial
from itertools import groupby, pairwise

import numpy as np
import pytest

from convoy_envs.refusal import Refusal
from convoy_envs.sumo.control.clearance import OwnClearance
from convoy_envs.sumo.scenario.programs import Phase, Program

STREET = "-L 2 --turn-lanes 1 --sidewalks.guess --crossings.guess --tls.yellow.time 4 --tls.allred.time 2"
# What netgenerate makes of that: 20 lights for vehicles, then 4 for crossings, which turn red 5 s before the yellow.
GREENS = [
    "gGGggrrrrrgGGggrrrrrrGrG",
    "rrrGGrrrrrrrrGGrrrrrrrrr",
    "rrrrrgGGggrrrrrgGGggGrGr",
    "rrrrrrrrGGrrrrrrrrGGrrrr",
]
VEHICLE_LIGHTS, CROSSING_LIGHTS = range(20), range(20, 24)
ROAD = np.array([0] * 5 + [1] * 5 + [0] * 5 + [1] * 5 + [1, 0, 1, 0])  # the lights that are ever green together
LIMITS = {"min_green_seconds": 8, "max_green_seconds": 22, "max_red_seconds": 80}


def runs(values):
    return [(value, len(list(same))) for value, same in groupby(values)]


def audit_clearances(states):
    colours = np.array([list(state.replace("g", "G")) for state in states])  # [seconds, lights]
    for light in VEHICLE_LIGHTS:
        shown = runs(colours[:, light])
        assert ("G", "r") not in pairwise(colour for colour, _ in shown)
        assert {seconds for colour, seconds in shown[:-1] if colour == "y"} <= {4}
    for road in (0, 1):
        other_road_green = (colours[:, road != ROAD] == "G").any(1)
        for light in np.flatnonzero(road == ROAD):
            clearance = 5 + 4 + 2 if light in CROSSING_LIGHTS else 2
            for second in np.flatnonzero(colours[:, light] != "r"):
                assert not other_road_green[second : second + clearance + 1].any()


def greens_and_reds(states):
    """The lengths of the green phases, but the last, which is cut off; and those of the lights' times without green."""
    greens = [seconds for state, seconds in runs(states)[:-1] if state in GREENS]
    reds = [seconds for light in zip(*states, strict=True) for go, seconds in runs(c in "Gg" for c in light) if not go]
    return greens, reds


@pytest.fixture
def play(make_env, town, score, careless, signal_log, tmp_path):
    def states(controller, seconds=600, **keys):
        env = make_env(**town.simple(STREET), eval_seconds=seconds, **keys)
        assert env.network.junctions[0].greens == GREENS
        stubborn = lambda step: [np.zeros((1, 1), int)]  # noqa: E731
        score(env, {"careless": careless(env), "stubborn": stubborn}.get(controller, controller), folder=tmp_path)
        return signal_log(tmp_path / "signals-1.xml", seconds)["A0"]

    return states


@pytest.mark.parametrize(
    ("controller", "keep_order"),
    [
        ("careless", False),
        ("careless", True),
        ("stubborn", False),
        ("webster", True),
        ("actuated", True),
        ("greedy", False),
        ("max_pressure", True),
    ],
)
def test_every_controller_keeps_the_clearances_and_the_limits(play, controller, keep_order):
    states = play(controller, seconds=300, keep_order=keep_order, **LIMITS)
    audit_clearances(states)
    greens, reds = greens_and_reds(states)
    assert 8 <= min(greens) <= max(greens) <= 22
    assert max(reds) <= 80
    if keep_order:
        order = [GREENS.index(state) for state, _ in runs(states) if state in GREENS]
        assert order == [index % 4 for index in range(len(order))]


def test_without_limits_the_same_controllers_break_them_but_keep_the_clearances(play):
    play = partial(play, max_wait_seconds=None)
    states = play("careless")
    audit_clearances(states)
    greens, reds = greens_and_reds(states)
    assert 5 <= min(greens) < 8
    assert max(reds) > 80
    order = [GREENS.index(state) for state, _ in runs(states) if state in GREENS]
    assert len(set(pairwise(order))) > 8  # changes that the program never makes were audited too
    assert set(play("stubborn", seconds=100)) == {GREENS[0]}
    assert max(greens_and_reds(play("fixed", seconds=100))[0]) > 22


def test_the_longest_red_alone_makes_a_stubborn_signal_serve_everyone(play):
    greens, reds = greens_and_reds(play("stubborn", seconds=300, max_red_seconds=120, max_wait_seconds=None))
    assert 110 < max(reds) <= 120  # and no sooner than it must
    assert max(greens) > 50


def test_actuated_gives_the_busy_road_longer_and_varying_greens(play):
    shown = runs(play("actuated", seconds=300))[:-1]
    quiet, busy = ([seconds for state, seconds in shown if state == GREENS[index]] for index in (0, 2))
    assert np.mean(busy) > np.mean(quiet)
    assert len(set(busy)) > 1


def test_the_mask_says_exactly_which_wishes_are_granted(make_env, town, careless):
    env = make_env(**town.simple(STREET), observation="sumo-rl", **LIMITS)
    controller, step, outcomes = careless(env), env.reset([0]), set()
    for _ in range(150):
        actions = controller(step)
        wish = actions[0][0, 0]
        allowed = step.sight.action_mask[0][0, 0, wish]
        step = env.step(actions)
        assert (step.sight.obs[0][0, 0, :4].argmax() == wish) == allowed
        outcomes.add(bool(allowed))
    assert outcomes == {False, True}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"max_green_seconds": 4}, "below env.min_green_seconds=5"),
        # The first walk of 7 s runs on to the decision at 10 s, and the vehicles go on for 5 s after it.
        ({"max_green_seconds": 8}, "Signal 'A0' cannot keep env.max_green_seconds=8.* Raise it to 15"),
        # A left turn waits for three other greens of 15 s, a change of 9 s, and takes 2 s to start.
        ({"max_wait_seconds": 50}, "Signal 'A0' cannot keep env.max_wait_seconds=50.* Raise it to 56"),
        # A crossing waits for three other greens, each 15 s with its change, and then for a last change of 6 s.
        ({"max_red_seconds": 50}, "Signal 'A0' cannot keep env.max_red_seconds=50.* Raise it to 51"),
    ],
)
def test_limits_that_cannot_be_kept_are_refused(make_env, town, keys, message):
    with pytest.raises(Refusal, match=message):
        make_env(**town.simple(STREET), **keys)


def test_the_tightest_limits_that_are_accepted_are_kept(play):
    greens, reds = greens_and_reds(play("careless", seconds=300, max_green_seconds=15, max_red_seconds=51))
    assert max(greens) <= 15
    assert max(reds) <= 51


def test_a_shipped_map_takes_limits_and_its_own_yellow(make_env, score, careless, signal_log, tmp_path):
    yellows = []
    for own_clearance in (None, True):
        env = make_env(map="cologne1", eval_seconds=200, own_clearance=own_clearance, max_green_seconds=20)
        score(env, careless(env), folder=tmp_path)
        (states,) = signal_log(tmp_path / "signals-1.xml", 25400).values()
        by_light = [runs(light)[:-1] for light in zip(*states, strict=True)]
        yellows.append({seconds for shown in by_light for colour, seconds in shown if colour == "y"})
    assert yellows == [{3}, {5}]


def program(*phases, crossings=()):
    return Program("static", "0", tuple(Phase(state, time, time) for state, time in phases), frozenset(crossings))


@pytest.mark.parametrize(
    ("phases", "greens"),
    [
        ([("GrG", 30), ("yrG", 3), ("rrG", 8), ("rGG", 30), ("ryG", 3)], ["GrG", "rGG"]),  # a free turn
        ([("GGr", 30), ("yGr", 3), ("rGr", 2), ("rGG", 30), ("ryy", 3)], ["GGr", "rGG"]),  # a partial all-red
        ([("GGr", 30), ("yGr", 3), ("rGr", 20), ("ryr", 3), ("rrG", 9), ("rry", 3)], ["GGr", "rGr", "rrG"]),
        ([("Gr", 30), ("yr", 3), ("Gr", 30), ("yr", 3)], []),
    ],
)
def test_greens_are_told_from_clearances(phases, greens):
    assert [stage.green.state for stage in program(*phases).stages] == greens


def test_a_change_that_the_program_never_makes_takes_its_longest_clearances():
    own = program(
        *[("Grrr", 30), ("yrrr", 3.5), ("rrrr", 1), ("rurr", 1)],
        *[("rGrr", 30), ("ryrr", 3), ("rrrr", 2)],
        *[("rrrG", 10), ("rrrr", 9)],  # pedestrians alone
        *[("rrGr", 30), ("rryr", 3)],
        crossings=[3],
    )
    clearance = OwnClearance(own, yellow=None)
    assert clearance.change(0, 1) == [("yrrr", 4), ("rrrr", 1), ("rurr", 1)]
    assert clearance.change(3, 1) == [("rryr", 4), ("rrrr", 2), ("rurr", 1)]
    assert clearance.change(2, 0) == [("rrrr", 8), ("urrr", 1)]
    assert OwnClearance(own, yellow=6).change(0, 1) == [("yrrr", 6), ("rrrr", 2), ("rurr", 1)]


def test_a_program_without_yellow_gets_one():
    assert OwnClearance(program(("Gr", 30), ("rG", 30)), yellow=None).change(0, 1) == [("yr", 3)]
