"""What the check finds out about a shared reward, and about opposing sides."""

import importlib
from dataclasses import replace

import numpy as np
import pytest

from convoy.adapters.checks import probe
from convoy.adapters.checks.known_rewards import known_rewards
from convoy.adapters.checks.probe import examine
from convoy.config.schema import GroupingConfig
from convoy.data.grouping import group
from convoy_envs.two_step import TwoStep
from toy_envs.playing import env_factory

RULES, REWARDS, NAMES = "the game's rules", "the rewards in random play", "the agents' names"
TAG = {"adversary": [0, 1, 2], "agent": [3]}
CRYPTO = {"eve": [0], "alice_bob": [1, 2]}
WORLD = {"adversary": [0, 1, 2, 3], "agent": [4, 5]}
PLAYERS = {"player_0": [0], "player_1": [1]}
PARTNERS = {"north_south": [0, 2], "east_west": [1, 3]}


def found_in(typed, **kwargs):
    made = env_factory(*typed.split())
    return examine(replace(made, env={**made.env, "kwargs": kwargs}) if kwargs else made)


def toy(names, scheme, **kwargs):
    return found_in("env=custom env.factory=toy_envs.payoffs.Paid", names=names.split(), scheme=scheme, **kwargs)


@pytest.fixture(autouse=True)
def _play_that_does_not_depend_on_the_machine(monkeypatch):
    monkeypatch.setattr(probe, "SECONDS", 60)
    monkeypatch.setattr(probe, "MOST_STEPS", 600)


@pytest.fixture
def few_steps(monkeypatch):
    """What is known of a library must not depend on what random play happens to show."""
    monkeypatch.setattr(probe, "MOST_STEPS", 2)


@pytest.mark.usefixtures("few_steps")
@pytest.mark.parametrize(
    ("library", "id", "kwargs", "shared", "teams"),
    [
        ("pettingzoo", "simple_speaker_listener", {}, True, None),
        ("pettingzoo", "simple_spread", {}, False, None),  # each pays for its own collisions
        ("pettingzoo", "simple_spread", {"local_ratio": 0.0}, True, None),
        ("pettingzoo", "simple_reference", {}, False, None),
        ("pettingzoo", "simple_line", {}, True, None),
        ("pettingzoo", "collect_treasure", {}, False, None),
        ("pettingzoo", "simple_tag", {}, True, TAG),
        ("pettingzoo", "simple_tag", {"num_good": 2}, False, TAG | {"agent": [3, 4]}),
        ("pettingzoo", "simple_adversary", {}, True, {"adversary": [0], "agent": [1, 2]}),
        ("pettingzoo", "simple_push", {}, False, {"adversary": [0], "agent": [1]}),
        ("pettingzoo", "simple_crypto", {}, True, CRYPTO),
        ("pettingzoo", "simple_world_comm", {}, False, WORLD),
        ("pettingzoo", "pistonball", {"n_pistons": 4}, True, None),
        ("pettingzoo", "cooperative_pong", {}, True, None),
        ("pettingzoo", "knights_archers_zombies", {}, False, None),
        ("pettingzoo", "pursuit", {}, True, None),
        ("pettingzoo", "pursuit", {"shared_reward": False}, False, None),
        ("pettingzoo", "connect_four", {}, False, PLAYERS),
        ("gymnasium", "rware:rware-tiny-2ag-v2", {}, False, None),
        ("gymnasium", "lbforaging:Foraging-2s-8x8-2p-2f-coop-v3", {}, False, None),
        ("vmas", "balance", {}, True, None),
        ("vmas", "simple_spread", {}, True, None),
        ("vmas", "navigation", {}, False, None),
        ("vmas", "navigation", {"collisions": False}, True, None),
        ("vmas", "navigation", {"collisions": False, "shared_rew": False}, False, None),
        ("vmas", "dispersion", {}, False, None),
        ("vmas", "dispersion", {"share_reward": True}, True, None),
        ("vmas", "discovery", {"shared_reward": True}, True, None),
        ("vmas", "discovery", {"shared_reward": True, "agent_collision_penalty": -1}, False, None),
        ("vmas", "simple_tag", {}, True, TAG),
        ("vmas", "simple_tag", {"adversaries_share_rew": False}, False, TAG),
        ("vmas", "simple_crypto", {}, True, CRYPTO),
        ("vmas", "simple_world_comm", {}, False, WORLD),
        ("vmas", "football", {}, True, None),
        ("vmas", "football", {"ai_red_agents": False}, True, {"agent_blue": [0, 1, 2], "agent_red": [3, 4, 5]}),
        ("openspiel", "hanabi", {}, True, None),
        ("openspiel", "coop_box_pushing", {}, True, None),
        ("openspiel", "lewis_signaling", {}, True, None),
        ("openspiel", "chess", {}, False, PLAYERS),
        ("openspiel", "matrix_pd", {}, False, None),
        ("openspiel", "catch", {}, False, None),
        ("openspiel", "euchre", {}, True, PARTNERS),
        ("openspiel", "hearts", {}, False, {f"player_{slot}": [slot] for slot in range(4)}),
    ],
)
def test_what_is_known_of_the_libraries(library, id, kwargs, shared, teams):
    found = found_in(f"env={library} env.id={id}", **kwargs)
    assert found.shared_reward == shared
    assert (found.sides and (found.sides.teams, found.sides.evidence)) == (teams and (teams, RULES))
    assert not [note for note in found.notes if "shared reward" in note]


@pytest.mark.usefixtures("few_steps")
@pytest.mark.parametrize(
    ("typed", "shared"),
    [
        ("env=mamujoco", True),
        ("env=custom env.factory=mpe2.simple_speaker_listener_v4.env", True),
        ("env=pettingzoo env.id=simple_speaker_listener wrappers=frame_stack", True),
        ("env=vmas env.id=balance wrappers=frame_stack", True),
        ("env=vmas env.scenario=vmas.scenarios.balance.Scenario", True),
        ("env=custom env.factory=convoy_envs.openspiel.OpenSpielEnv +env.kwargs.id=tiny_hanabi", True),
        ("env=custom env.factory=toy_envs.payoffs.Declared", True),
        ("env=custom env.factory=toy_envs.payoffs.Declared wrappers=frame_stack", True),
        ("env=custom env.factory=toy_envs.lamps.PaidAsATeam", False),  # equal rewards prove nothing
        ("env=two_step", False),  # it splits its payoff
        ("env=drone", False),
        ("env=foraging env.id=Foraging-5x5-2p-1f-coop-v3", False),
        ("env=warehouse", False),
        ("env=warehouse env.id=rware-tiny-2ag-global-v2 wrappers=frame_stack", True),
        ("env=gymnasium env.id=Pendulum-v1 env.n_agents=2", False),
    ],
)
def test_a_shared_reward_is_found_however_the_environment_is_reached(typed, shared):
    found = found_in(typed)
    assert (found.shared_reward, found.sides) == (shared, None)


@pytest.mark.usefixtures("few_steps")
def test_rware_shares_only_its_global_reward():
    kind = importlib.import_module("rware.warehouse").RewardType.GLOBAL
    assert found_in("env=gymnasium env.id=rware:rware-tiny-2ag-v2", reward_type=kind).shared_reward


class Duel(TwoStep):
    """It could pay its agents in any way."""


def test_a_batch_env_declares_its_sides_and_a_subclass_does_not_inherit_that():
    assert known_rewards(TwoStep(1)).opposed is False
    duel = Duel(1)
    assert known_rewards(duel).opposed is None
    duel.opposing_sides = PLAYERS
    assert known_rewards(duel) == (False, True, PLAYERS)


def test_a_reward_that_the_adapter_splits_is_not_shared_any_more():
    assert not found_in("env=custom env.factory=toy_envs.payoffs.OneReward").shared_reward


@pytest.mark.parametrize("factory", ["Paid", "in_dicts"])
@pytest.mark.parametrize(
    ("scheme", "more", "shared"),
    [
        ("alike", {}, True),
        ("nothing", {}, True),
        ("alike", {"falls": 1}, True),
        ("win", {"sides": [0, 1, 0, 1]}, True),
        ("alike_with_own_costs", {}, False),
    ],
)
def test_a_declaration_counts_unless_the_play_contradicts_it(factory, scheme, more, shared):
    typed = f"env=custom env.factory=toy_envs.payoffs.{factory}"
    found = found_in(typed, names=list("abcd"), scheme=scheme, declares=True, **more)
    assert found.shared_reward == shared
    assert any("paid teammates differently" in note for note in found.notes) != shared


@pytest.mark.parametrize(
    ("names", "scheme", "more", "teams", "evidence"),
    [
        ("player_0 player_1", "win", {}, PLAYERS, REWARDS),
        ("player_0 player_1", "pennies", {}, PLAYERS, REWARDS),
        ("player_0 player_1", "chase", {}, PLAYERS, REWARDS),
        ("player_0 player_1", "win_with_own_costs", {}, PLAYERS, REWARDS),
        ("player_0 player_1", "first_to_find", {"turns": True}, PLAYERS, REWARDS),  # a board game that pays 1 or 0
        ("a b c", "pot", {}, {"a": [0], "b": [1], "c": [2]}, REWARDS),
        ("p0 p1 p2 p3", "win", {"sides": [0, 1, 1, 0]}, {"team_0": [0, 3], "team_1": [1, 2]}, REWARDS),
        ("p0 p1 p2 p3", "chase", {"sides": [0, 1, 1, 0], "falls": 3}, {"team_0": [0, 3], "team_1": [1, 2]}, REWARDS),
        ("p0 p1 p2 p3", "chase", {"sides": [0, 0, 0, 1]}, {"team_0": [0, 1, 2], "team_1": [3]}, REWARDS),
        ("tank0 tank1 jet0 jet1", "win", {"sides": [0, 1, 0, 1]}, {"team_0": [0, 2], "team_1": [1, 3]}, REWARDS),
        ("fox0 fox1 hen0", "win_with_own_costs", {"sides": [0, 0, 1]}, {"fox": [0, 1], "hen": [2]}, REWARDS),
        ("predator_0 predator_1 prey_0", "nothing", {}, {"predator": [0, 1], "prey": [2]}, NAMES),
        ("predator_0 predator_1 prey_0", "step_cost", {}, {"predator": [0, 1], "prey": [2]}, NAMES),
        ("predator_0 predator_1 prey_0", "own", {}, {"predator": [0, 1], "prey": [2]}, NAMES),
        ("scout_0 tank_0 enemy_0", "nothing", {}, {"scout_tank": [0, 1], "enemy": [2]}, NAMES),
        ("red_0 blue_0 red_1 blue_1", "nothing", {}, {"red": [0, 2], "blue": [1, 3]}, NAMES),
        ("RedTank RedJet BlueTank", "skirmish", {"sides": [0, 0, 1]}, {"red": [0, 1], "blue": [2]}, NAMES),
        ("team0_a team0_b team1_a", "nothing", {}, {"team_0": [0, 1], "team_1": [2]}, NAMES),
    ],
)
def test_opposing_sides_are_found(names, scheme, more, teams, evidence):
    sides = toy(names, scheme, **more).sides
    assert (sides.teams, sides.evidence) == (teams, evidence)


@pytest.mark.parametrize(
    ("names", "scheme", "more"),
    [
        ("speaker_0 listener_0", "alike", {}),
        ("drone_0 drone_1 observer_0", "own", {}),
        ("knight_0 archer_0", "nothing", {}),
        ("red_0 red_1 blue_0 blue_1", "alike", {}),
        ("red_0 red_1 blue_0 blue_1", "step_cost", {}),
        ("red_0 red_1 blue_0 blue_1", "alike_with_own_costs", {}),
        ("red_0 red_1 blue_0 blue_1", "own", {}),
        ("red_0 blue_0", "nothing", {"declares": True}),
        ("red_0 blue_0 green_0", "nothing", {}),
        ("predator_0 predator_1", "nothing", {}),
        ("predator_0 prey_0", "alike", {}),
        ("team_leader_0 team_member_0", "nothing", {}),
        ("a b", "own_luck", {}),
        ("a b", "own_drift", {}),
        ("a b", "dilemma", {}),
        ("a b", "first_to_find", {}),  # as in foraging
        ("a b", "cost_in_turn", {}),
        ("a b", "cost_in_turn", {"turns": True}),
        ("a b c d e f", "own", {}),
    ],
)
def test_teammates_and_strangers_are_not_taken_for_opponents(names, scheme, more):
    assert toy(names, scheme, **more).sides is None


def test_fellow_losers_of_one_game_are_no_team(monkeypatch):
    monkeypatch.setattr(probe, "MOST_STEPS", 10)
    found = toy("a b c d", "pot", turns=True)
    assert np.sort(found.reward.sum(0)).tolist() == [-1, -1, -1, 3]
    assert found.sides.teams == {"a": [0], "b": [1], "c": [2], "d": [3]}


@pytest.mark.parametrize("names", ["prey0 predator0 predator1", "black_0 white_0", "player_1 player_2", "0 1"])
def test_the_sides_have_the_names_that_the_competitive_grouping_gives_them(names):
    ids = names.split()
    expected = group(GroupingConfig(name="competitive", policies="by_side", teams="by_side", train=None), ids).teams
    assert list(toy(names, "win", sides=[0, 1, 1][: len(ids)]).sides.teams.items()) == list(expected.items())
