"""Settles who plays with whom, and how, once the environment has been tried out. These keys default to `auto`."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from convoy.adapters.build import EnvFactory
from convoy.adapters.checks.probe import Findings
from convoy.config.algorithms import TrainerConfig
from convoy.config.components import locate
from convoy.config.schema import Config
from convoy.data.grouping import Grouping, group
from convoy_envs.refusal import Refusal

Settle: TypeAlias = Callable[[Mapping[str, Any]], Config]  # the config with these values in place of `auto`


def found_values(config: Config, found: Findings) -> tuple[dict[str, Any], list[str]]:
    """For `shared_reward` and the grouping, with notes."""
    notes: list[str] = []
    name = "shared"
    policies: str | dict[str, list[str]] = "all"
    teams = policies
    if found.sides and config.grouping.teams == "auto":
        agents, usual = found.spec.agents, config.grouping.model_copy(update={"teams": "by_side", "train": None})
        by_name = {side: [str(agents[slot]) for slot in slots] for side, slots in found.sides.teams.items()}
        is_usual = group(usual.model_copy(update={"policies": "all"}), agents).teams == found.sides.teams
        name = "competitive"
        policies = teams = "by_side" if is_usual else by_name
        notes.append(
            f"Judging by {found.sides.evidence}, the sides {', '.join(by_name)} are opponents, so they train as such. "
            "To train them as one team, add grouping=shared."
        )
    if config.grouping.policies == "auto" and _learns_in_turn(config):
        if config.model.communication or found.spec.anonymous or found.spec.many_tasks:
            notes.append(f"These agents need a shared policy, so each one's turn in {config.algo.name} moves all.")
        else:
            name, policies = "independent" if name == "shared" else name, "by_agent"
    grouping = {"grouping.name": name, "grouping.policies": policies, "grouping.teams": teams}
    # Each side shares a reward of its own, so a team of both has none.
    is_shared = found.shared_reward and not (found.sides and config.grouping.teams == "all")
    return grouping | {"shared_reward": is_shared}, notes


def check_sides(config: Config, grouping: Grouping, found: Findings) -> list[str]:
    """Refuses opponents where there is no other side, and returns notes."""
    if config.opponents.share and not (config.opponents.runs or config.opponents.size):
        raise Refusal("Nobody is there to play against. Set opponents.runs=[RUN], or use opponents=pool.")
    if grouping.is_competitive:
        return []
    asked = {f"opponents={config.opponents.name}": config.opponents.share, "eval.opponents": config.eval.opponents}
    for setting in filter(asked.get, asked):
        raise Refusal(f"{setting} needs two sides, but all agents are one team. Use grouping=competitive.")
    if not found.sides:
        return []
    return [
        f"Judging by {found.sides.evidence}, these agents are opponents, but the grouping makes them one team. "
        "Leave it out, or use grouping=competitive, to score a policy against opponents."
    ]


def with_way_of_playing(config: Config, env_factory: EnvFactory, grouping: Grouping) -> Config:
    """`eval.greedy` stays `auto` only where the selection episodes are to choose."""
    if config.eval.greedy != "auto":
        return config
    # From a dataset, a policy has never tried its greedy actions, which may go round in circles.
    is_greedy = env_factory.trait("plays_greedily") or not (config.dataset or _is_stochastic(config))
    if not (is_greedy or grouping.is_competitive):  # opponents exploit the greedy form of a mixed strategy
        return config
    return config.model_copy(update={"eval": config.eval.model_copy(update={"greedy": is_greedy})})


def _learns_in_turn(config: Config) -> bool:
    if not isinstance(config.algo, TrainerConfig):
        return False
    return bool(locate(config.algo.target, "algo._target_").learns_in_turn(config.algo))


def _is_stochastic(config: Config) -> bool:
    """Whether its random actions are what it has learned, and not just exploration."""
    if not isinstance(config.algo, TrainerConfig):
        return True
    from convoy.models.heads import HEADS

    head = locate(config.algo.target, "algo._target_").head_for(config.algo)
    kind = HEADS[head] if isinstance(head, str) else locate(head["_target_"], "algo.head._target_")
    return getattr(kind, "usual_exploration", 1.0) == 1.0
