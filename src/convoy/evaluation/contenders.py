"""Whoever can take a seat: a checkpoint, random play, a baseline of the environment, or a function of the user's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from convoy.adapters.random_actions import random_controller
from convoy.config.components import locate
from convoy.config.locations import expose_user_envs
from convoy.data.fit import require_fit
from convoy.planning.engine import SavedPolicy
from convoy.planning.plan import Plan
from convoy.stored import read
from convoy_envs.batch_env import Actions, BatchEnv, Controller, EnvSpec, Step
from convoy_envs.refusal import Refusal, naming
from convoy_envs.trees import choice_sizes, map_tree, zeros


@dataclass(frozen=True)
class Contender:
    """Called with an environment and its copies' seeds, it gives its controller. It can be sent to another process."""

    who: Path | str  # a checkpoint's folder, `random`, a baseline's name, or module.function
    greedy: bool = True
    is_baseline: bool = False  # a baseline's name may have a dot too
    policy: SavedPolicy | None = None  # once it is opened

    def __call__(self, env: BatchEnv, seeds: Sequence[int]) -> Controller:
        if policy := self.opened(env.spec).policy:
            return policy.controller(env.copies, self.greedy)
        if (name := str(self.who)) == "random":
            return random_controller(env.spec, seeds)
        if self.is_baseline or "." not in name:
            return env.baseline(name)
        expose_user_envs()
        return _scripted(locate(name, "opponent"), env.spec)

    @property
    def is_checkpoint(self) -> bool:
        return isinstance(self.who, Path)

    def opened(self, spec: EnvSpec) -> "Contender":
        """With its weights in memory, so that it needs its folder no more."""
        if self.policy or isinstance(self.who, str):
            return self
        from convoy.evaluation.saved import open_policy  # not for baselines, so that their processes start sooner

        return replace(self, policy=open_policy(self.who, trust=True, like=spec))


def opponents_named(plan: Plan, entries: Sequence[str], key: str) -> dict[str, Contender]:
    """The entries of a config key, by name. A run has its folder's, and a checkpoint RUN@ITERATION."""
    found: dict[str, Contender] = {}
    for entry in dict.fromkeys(entries):
        with naming(f"{key}, at {entry}"):
            name, opponent = _from_a_folder(Path(entry), plan) if "/" in entry else (entry, Contender(entry))
        if name in found:
            raise Refusal(f"{key} has two opponents named {name}. Rename the folder of one.")
        found[name] = opponent
    return found


def _from_a_folder(folder: Path, plan: Plan) -> tuple[str, Contender]:
    from convoy.evaluation.saved import acts_greedily, open_policy, require_trust, run_and_checkpoint

    run, checkpoint = run_and_checkpoint(folder)
    require_trust(checkpoint.folder, plan.config.trust)
    policy = open_policy(checkpoint.folder, trust=True)
    require_fit(policy.spec, plan.spec)
    name = run.path.name if run.path == folder else f"{run.path.name}@{checkpoint.progress.iteration}"
    return name, Contender(checkpoint.folder, acts_greedily(read.config(run.path), checkpoint, policy.grouping))


def _scripted(function: Callable[..., Any], spec: EnvSpec) -> Controller:
    """`function(agent, observation, action_mask)` is asked for each agent that acts."""

    def control(step: Step) -> Actions:
        num_envs, masks = len(step.alive), step.sight.action_mask or [None] * len(spec.kinds)
        actions = [zeros(kind.action_space, num_envs, len(kind.slots)) for kind in spec.kinds]
        for kind, obs, mask, chosen in zip(spec.kinds, step.sight.obs, masks, actions, strict=True):
            for place in map(tuple, np.argwhere(step.acting[:, kind.slots])):
                legal = np.ones(sum(choice_sizes(kind.action_space)), bool) if mask is None else mask[place]
                action = function(spec.agents[kind.slots[place[1]]], map_tree(itemgetter(place), obs), legal)
                map_tree(lambda leaf, value, place=place: leaf.__setitem__(place, value), chosen, action)
        return actions

    return control
