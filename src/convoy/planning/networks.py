"""Checks the networks against the environment, the grouping and the machine's memory."""

from dataclasses import replace

import numpy as np
import torch

from convoy.algorithms.base import Trainer
from convoy.config.algorithms import OffPolicyConfig
from convoy.config.components import locate
from convoy.data.layout import Layout
from convoy.data.observations import is_image
from convoy.errors import NeedsJointMoves, Refusal
from convoy.models.communication import MessagePassing
from convoy.models.player import Player
from convoy.models.policies import Actor, Actors
from convoy.planning.memory import check_gpu_memory, check_memory, replay_bytes_on_gpu
from convoy.planning.plan import Plan
from convoy_envs.batch_env import Sight, Step
from convoy_envs.trees import leaf_spaces, zeros


def with_networks_checked(plan: Plan) -> Plan:
    """Build the networks and let them act once, so that a fault in the user's own shows now."""

    config, layout, spec = plan.config, plan.layout(), plan.spec
    leaves = [leaf for policy in layout.policies for _, leaf in leaf_spaces(policy.observation_space)]
    if config.model.images == "always" and not any(is_image(leaf, "always") for leaf in leaves):
        raise Refusal(f"model=cnn needs a 2-D or 3-D Box, but agents observe {leaves[0]}. Use model=mlp.")
    _check_burn_in(plan)
    _with_memory(plan, _outline(plan))  # refuses before anything is allocated
    trainer = plan.trainer()
    plan = _with_memory(plan, trainer)
    _require_the_configured_actors(plan, trainer)
    if config.model.last_action and any(type(actor).forward is not Actor.forward for actor in trainer.actors):
        raise Refusal(f"{config.model.policy.target} would not get the last action. Use model.last_action=false.")
    if config.opponents.share and trainer.frozen_opponents:
        raise Refusal(f"algo={config.algo.name} seats frozen opponents of its own. Use opponents=self.")
    blank = Sight([zeros(kind.observation_space, 1, len(kind.slots)) for kind in spec.kinds])
    Player(trainer.actors, 1)(Step.opening(blank, np.ones((1, layout.size), bool)))

    notes = [*plan.notes, *_check_sharing(trainer.actors, config.algo.name)]
    for policy in layout.policies:
        if policy.real_entries is not None:
            notes.append(f"Policy {policy.name}: observations are padded to {policy.observation_space.shape}.")
        if policy.pads_actions:
            notes.append(f"Policy {policy.name}: actions are padded, and an agent's surplus ones are masked.")
    notes += plan.plugin.notes(config, spec)
    if any(codec.bins for codec in layout.codecs):
        notes.append(f"Box actions are discretised: each number takes one of {layout.bins} values (algo.bins).")
    if trainer.uses_state and spec.state_space is None:
        notes.append("The environment has no global state, so a team's observations stand in for it.")
    return replace(plan, notes=notes, uses_state=trainer.uses_state and spec.state_space is not None)


def _with_memory(plan: Plan, networks: Trainer | None) -> Plan:
    run = plan.config, plan.layout(), plan.shares, networks
    plan = replace(plan, memory_bytes=check_memory(*run), gpu_memory_bytes=check_gpu_memory(*run))
    if plan.gpu_memory_bytes is None:
        return plan
    replay = replay_bytes_on_gpu(*run[:3], plan.gpu_memory_bytes)
    return replace(plan, replay_on_device=bool(replay), gpu_memory_bytes=plan.gpu_memory_bytes + replay)


def _outline(plan: Plan) -> Trainer | None:
    """The trainer on the meta device, which has shapes but no memory.

    None if a user's class might need real tensors.
    """
    if not plan.is_built_in:
        return None
    for target in plan.targets:
        locate(target, "_target_")  # import first, or tensors that their modules create would be on the meta device too
    with torch.device("meta"):
        return plan.trainer()


def _check_burn_in(plan: Plan) -> None:
    algo = plan.config.algo
    if not (isinstance(algo, OffPolicyConfig) and algo.burn_in):
        return
    if plan.spec.turn_based:
        raise Refusal("algo.burn_in does not work in a game of turns, whose sequences start from stored memory. Use 0.")
    if plan.shares.steps < (needed := algo.burn_in + algo.sequence_length):
        raise Refusal(
            f"algo.burn_in and algo.sequence_length need {needed} steps of each copy in an iteration, but there are "
            f"{plan.shares.steps}. Raise algo.batch_size, or lower env.copies."
        )


def _require_the_configured_actors(plan: Plan, trainer: Trainer) -> None:
    if type(trainer).__module__.startswith("convoy."):
        return

    def make_up(actors: Actors) -> tuple[object, ...]:
        methods = [getattr(type(actors), name, None) for name in ("unroll", "act", "evaluate_actions")]
        return methods, [type(part) for part in actors.policies.modules()], list(actors.state_dict())

    if make_up(trainer.actors) != make_up(plan.actors()):
        raise Refusal(
            f"{plan.config.algo.target} replaces its actors or a part of them, but sampling, loading and export build "
            "the actors from the config. Name your class in model.policy, model.encoder or algo.head."
        )


def _check_sharing(actors: Actors, algo: str) -> list[str]:
    """Agents hear each other, or act in order, only within a policy. Returns notes if the grouping half lets them."""
    layout, actor, model = actors.layout, next(iter(actors)), actors.model.name
    if getattr(actor.head, "acts_in_order", False):
        if layout.spec.turn_based:
            raise NeedsJointMoves(f"algo={algo} orders agents that act together, but these take turns. Use algo=mappo.")
        if _splits_a_team(layout):
            raise Refusal(
                f"algo={algo} needs one policy for a whole team. Use grouping=shared or grouping=competitive."
            )
    if actor.body.communication is None:
        return []
    notes = []
    if _splits_a_team(layout):
        if len(layout.policies) == layout.size:
            raise Refusal(f"With model={model}, agents hear those that share their policy. Use grouping=shared.")
        notes.append(f"With model={model}, agents hear only the teammates that share their policy.")
    if isinstance(actor.body.communication, MessagePassing) and layout.spec.neighbours is None:
        notes.append("The environment names no neighbours, so all teammates count as neighbours.")
    return notes


def _splits_a_team(layout: Layout) -> bool:
    policies = [set(slots) for slots in layout.grouping.policies.values()]
    return not all(any(set(team) <= own for own in policies) for team in layout.grouping.teams.values())
