"""Finds opposing sides, from what is known of an environment, from its rewards in random play, or from its names.

Axes: S steps or episodes, N agent slots, K teams.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from convoy.adapters.checks.known_rewards import Known, Teams
from convoy_envs.batch_env import EnvSpec, Flags

Rewards: TypeAlias = NDArray[np.float64]

ENOUGH_SWINGS, MOST_EXCEPTIONS = 20, 0.1  # independent rewards pass this about once in 5,000 times
ENOUGH_PAYMENTS = 8  # for agents who were always paid alike to be teammates, and not fellow losers
MOST_TEAMS = 16  # that are looked for among equal rewards

# Two sides, each as the beginnings of a word in its agents' ids. None stands for everybody else.
ROLES = (
    ("(?:lead)?(adversary|enemy|opponent)", None),
    ("(predator|hunter)", "(prey)"),
    ("(pursuer|chaser|tagger)", "(evader|runner)"),
    ("(seeker)", "(hider)"),
    ("(cop|police)", "(robber|thief)"),
    ("(cat|wolf|tiger)", "(mouse|sheep|deer)"),
)
# Teammates are called so too, at times.
LABELS = (
    ("(red)", "(blue)"),
    ("(white)", "(black)"),
    ("(home)", "(away)"),
    ("(attacker)", "(defender)"),
    ("(eve)", "(alice|bob)"),
)


class NamedSides(NamedTuple):
    teams: Teams
    are_roles: bool  # such as predator and prey, and not mere labels such as red and blue


@dataclass(frozen=True)
class Sides:
    teams: Teams  # at least two, which cover all slots
    evidence: str  # completes "Judging by ..."


class Play(NamedTuple):
    reward: Rewards  # [S, N] the environment's own
    present: Flags  # [S, N] before the step
    ended: Flags  # [S] the episode

    @classmethod
    def of(cls, steps: Sequence[tuple[Any, Any, Any]]) -> "Play":
        return cls(*map(np.array, zip(*steps, strict=True)))

    def returns(self) -> Rewards:
        """Of the episodes that ended, [S, N]."""
        return np.diff(self.reward.cumsum(0)[self.ended], axis=0, prepend=0)


def find_sides(spec: EnvSpec, known: Known, play: Play) -> Sides | None:
    ids = list(map(str, spec.agents))
    if len(ids) < 2 or known.opposed is False:
        return None
    named, usual = _named_sides(ids), _by_side(ids)
    if known.opposed:
        teams, evidence = known.teams or (named.teams if named else usual), "the game's rules"
    elif opposed := [it for it in _candidates(ids, named, play) if _are_opposed(it, play, spec.turn_based)]:
        teams, evidence = opposed[0], "the rewards in random play"
    elif named and _bears_out(named, play, known):
        teams, evidence = named.teams, "the agents' names"
    else:
        return None
    return Sides(usual if sorted(usual.values()) == sorted(teams.values()) else teams, evidence)


def needs_more_play(spec: EnvSpec, known: Known, play: Play) -> bool:
    """Whether the rewards have said too little to rule opposing sides in or out."""
    if len(spec.agents) < 2 or known.opposed is not None:
        return False
    ids = list(map(str, spec.agents))
    series = play.returns() if spec.turn_based else play.reward
    for teams in _candidates(ids, _named_sides(ids), play) or [_slots_by_name(ids)]:
        opposite = _swings(_by_team(series, teams))
        if len(opposite) < ENOUGH_SWINGS and (~opposite).sum() <= MOST_EXCEPTIONS * ENOUGH_SWINGS:
            return True
    return False


def _candidates(ids: list[str], named: NamedSides | None, play: Play) -> list[Teams]:
    """The ways in which the agents might be divided, those with the fewest teams first."""
    ways = [
        named.teams if named else {},
        _slots_by_name(map(_agent_type, ids)),
        _paid_alike(play) or _slots_by_name(ids),
    ]
    return sorted((teams for teams in ways if len(teams) > 1), key=len)


def _paid_alike(play: Play) -> Teams | None:
    """The groups of agents whose rewards were equal while they were there, unless that could well be chance."""
    teams: list[list[int]] = []
    left = np.arange(play.reward.shape[1])
    while len(left) and len(teams) < MOST_TEAMS:
        reward, present = play.reward[:, left], play.present[:, left]  # [S, n], and each is compared with the first
        both = present & present[:, :1]
        alike = ((reward == reward[:, :1]) | ~both).all(0) & (both & (reward != 0)).any(0)
        alike[0] = True
        teams.append(left[alike].tolist())
        left = left[~alike]
    is_telling = len(set(map(len, teams))) == 1 or (np.ptp(play.reward, axis=1) > 0).sum() >= ENOUGH_PAYMENTS
    if len(left) or not is_telling or len(teams) == play.reward.shape[1]:
        return None
    return {f"team_{index}": slots for index, slots in enumerate(teams)}


def _are_opposed(teams: Teams, play: Play, turn_based: bool) -> bool:
    """Whether one team's gain was the others' loss: exactly and always, or in nearly all large swings."""
    reward, returns = _by_team(play.reward, teams), _by_team(play.returns(), teams)  # [S, K]
    if reward.any(0).sum() > 1 and (_sum_to_zero(reward) or _sum_to_zero(play.reward)):
        return True
    # Those who take turns may be paid in turn too, which looks opposed from step to step, but not between episodes.
    opposite, between_episodes = _swings(returns if turn_based else reward), _swings(returns)
    is_clear = len(opposite) >= ENOUGH_SWINGS and (~opposite).mean() <= MOST_EXCEPTIONS
    return bool(is_clear and (len(returns) < 2 or 2 * between_episodes.sum() > len(between_episodes)))


def _bears_out(named: NamedSides, play: Play, known: Known) -> bool:
    """Roles count unless their rewards move together. Labels count unless theirs are equal, or look independent."""
    reward = _by_team(play.reward, named.teams)
    own, rest = _changes(reward)
    scale = np.sqrt(np.square(own).sum() * np.square(rest).sum())
    correlation = (own * rest).sum() / scale if scale else 0.0
    if named.are_roles:
        return bool(correlation < 0.9)
    are_equal = (reward == reward[:, :1]).all() and (reward.any() or known.shared)
    return bool(not are_equal and (correlation < -0.3 or not own.any()))


def _by_team(reward: Rewards, teams: Teams) -> Rewards:
    """[S, K], the mean over those who were paid, so that a team's reward stays the same when a member has gone."""
    paid = [reward[:, slots] for slots in teams.values()]
    return np.stack([it.sum(1) / np.count_nonzero(it, axis=1).clip(min=1) for it in paid], axis=1)


def _sum_to_zero(reward: Rewards) -> bool:
    return bool((abs(reward.sum(1)) <= 1e-6 * abs(reward).sum(1)).all())


def _changes(reward: Rewards) -> tuple[Rewards, Rewards]:
    """From each row to the next, of each team's reward and of all the others'. Both are [S - 1, K]."""
    own = np.diff(reward, axis=0).round(6)
    return own, (own.sum(1, keepdims=True) - own).round(6)


def _swings(reward: Rewards) -> Flags:
    """For each large change in the rewards: whether every team that it concerned went against the others."""
    own, rest = (it / abs(it).max(0, initial=1e-12) for it in _changes(reward))
    large = abs(own) > 0.25  # small ones may be costs of each agent's own
    against = (own * rest < 0) & (abs(rest) > 0.05)
    return np.asarray((against | ~large).all(1))[large.any(1)]


def _agent_type(agent: str) -> str:
    """An id without its number: `drone_0`, `drone-0` and `drone0` are drones. A bare number is an `agent`."""
    return re.sub(r"[-_ ]?\d+$", "", agent) or "agent"


def _slots_by_name(names: Iterable[str]) -> Teams:
    teams: Teams = {}
    for slot, name in enumerate(names):
        teams.setdefault(name, []).append(slot)
    return teams


def _by_side(ids: Sequence[str]) -> Teams:
    """Each type of agent, or each agent if there is only one type: player_1 and player_2 are opponents."""
    types = _slots_by_name(map(_agent_type, ids))
    return types if len(types) > 1 else _slots_by_name(ids)


def _named_sides(ids: Sequence[str]) -> NamedSides | None:
    """The sides that the ids spell out, if every agent is on one."""
    texts = [re.sub(r"(?<=[a-z])(?=[A-Z\d])|[\W_]+", " ", agent).lower() for agent in ids]  # RedCar_1 is "red car 1"
    for pair in (*ROLES, *LABELS):
        first, second = (_side(pattern, texts) for pattern in pair)
        if pair[1] is None:
            second = {slot: _agent_type(agent) for slot, agent in enumerate(ids) if slot not in first}
        if first and second and sorted([*first, *second]) == list(range(len(ids))):
            teams = {"_".join(sorted(set(side.values()))): list(side) for side in (first, second)}
            return NamedSides(teams, pair in ROLES)
    marks = _side(r"(team (?:[a-z]|\d+))\b", texts)
    teams = _slots_by_name(mark.replace(" ", "_") for mark in marks.values())
    return NamedSides(teams, False) if len(marks) == len(ids) and len(teams) > 1 else None


def _side(pattern: str | None, texts: Sequence[str]) -> dict[int, str]:
    """The word that was found, by slot."""
    matches = (pattern and re.search(rf"\b{pattern}", text) for text in texts)
    return {slot: match[1] for slot, match in enumerate(matches) if match}
