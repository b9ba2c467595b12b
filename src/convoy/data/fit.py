"""Whether a trained policy can act in another environment than its own."""

from typing import Any

from gymnasium import Space, spaces

from convoy.data.grouping import Grouping, agent_type
from convoy_envs.batch_env import EnvSpec
from convoy_envs.refusal import Refusal
from convoy_envs.trees import leaf_spaces

MOST_NAMES = 6


def require_fit(trained: EnvSpec, now: EnvSpec) -> None:
    if cause := misfit(trained, now):
        raise does_not_fit(cause)


def does_not_fit(cause: str) -> Refusal:
    return Refusal(
        f"The policy does not fit this environment: {cause}. "
        "Leave out the override that changes this, or train a policy on the new environment."
    )


def same_agents(trained: EnvSpec, now: EnvSpec) -> bool:
    return list(map(str, trained.agents)) == list(map(str, now.agents))


def other_agents(trained: EnvSpec, now: EnvSpec) -> str:
    return f"it was trained for {_roster(trained)}, and now there are {_roster(now)}"


def regrouped(grouping: Grouping, trained: EnvSpec, now: EnvSpec, any_shape: bool = False) -> Grouping:
    """Each agent joins the policy and the team that it had, or that all of its type had, or the only one.

    Unless the policies fit `any_shape`, it must have the spaces of an agent that its policy was trained for.
    """

    def extended(groups: dict[str, list[int]], noun: str) -> dict[str, list[int]]:
        owners = {str(trained.agents[slot]): name for name, slots in groups.items() for slot in slots}
        members: dict[str, list[int]] = {name: [] for name in groups}
        for slot, agent in enumerate(map(str, now.agents)):
            of_its_type = {name for other, name in owners.items() if agent_type(other) == agent_type(agent)}
            name, *others = [owners[agent]] if agent in owners else of_its_type or groups
            if others:
                raise does_not_fit(f"{other_agents(trained, now)}; {agent} belongs to no one {noun}")
            members[name].append(slot)
        return members

    policies, teams = extended(grouping.policies, "policy"), extended(grouping.teams, "team")
    for name, slots in policies.items():
        if not slots:
            raise does_not_fit(f"{other_agents(trained, now)}, none of which has the policy {name}")
        known = {kind.slots[0] for kind in trained.kinds if set(kind.slots) & set(grouping.policies[name])}
        for slot in () if any_shape else slots:
            if all(causes := [_other_spaces(trained, old, now, slot) for old in known]):
                raise does_not_fit(str(causes[0]))
    return Grouping(policies, {name: slots for name, slots in teams.items() if slots}, grouping.trained)


def misfit(trained: EnvSpec, now: EnvSpec) -> str | None:
    if not same_agents(trained, now):
        return other_agents(trained, now)
    for slot in range(len(now.agents)):
        if cause := _other_spaces(trained, slot, now, slot):
            return cause
    if [kind.slots for kind in trained.kinds] != [kind.slots for kind in now.kinds]:
        return "the agents that have equal spaces are not those that had them in training"
    return None


def _other_spaces(trained: EnvSpec, trained_slot: int, now: EnvSpec, slot: int) -> str | None:
    old, new = trained.observation_spaces[trained_slot], now.observation_spaces[slot]
    # Changed settings often change the bounds, and that is harmless.
    if _form(old, bounds=False) != _form(new, bounds=False):
        return f"{now.agents[slot]} was trained to observe {old}, and now observes {new}"
    old, new = trained.action_spaces[trained_slot], now.action_spaces[slot]
    if _form(old, bounds=True) != _form(new, bounds=True):
        return f"{now.agents[slot]} was trained to act in {old}, and now acts in {new}"
    return None


def _form(space: Space[Any], bounds: bool) -> list[tuple[list[str], Any]]:
    """Keys are compared by how they print, which is all that a checkpoint knows of some."""
    return [
        (list(map(str, path)), (leaf.shape, leaf.dtype) if isinstance(leaf, spaces.Box) and not bounds else leaf)
        for path, leaf in leaf_spaces(space)
    ]


def _roster(spec: EnvSpec) -> str:
    names = ", ".join(map(str, spec.agents[:MOST_NAMES])) + ", ..." * (len(spec.agents) > MOST_NAMES)
    return f"{len(spec.agents)} agent{'s' * (len(spec.agents) != 1)} ({names})"
