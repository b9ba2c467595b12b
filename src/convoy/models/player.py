"""Actors at play in a batch of environments, with the memory that they carry from step to step."""

import inspect
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from convoy.data.batches import ObsBatch, concat, masked, obs_batch
from convoy.models.frozen import FrozenActors, frozen
from convoy.models.policies import Actor, Actors
from convoy_envs.batch_env import Actions, Step
from convoy_envs.refusal import Refusal


class Decision(NamedTuple):
    action: tuple[Tensor, ...]  # by policy, [E, n, K + C]
    log_prob: Tensor  # [E, N]


class Player:
    """Also a `Controller`: called with a step, it returns the environment's next actions."""

    def __init__(self, actors: Actors, num_envs: int, exploration: float = 0.0) -> None:
        self.actors = actors
        self.exploration = exploration
        self.memory = actors.empty_memory(num_envs)
        self.frozen: list[FrozenActors] = []
        actor = next(iter(actors))
        self.takes_noise = type(actor).act is Actor.act and "noise" in inspect.signature(actor.head.act).parameters

    def freeze(self) -> None:
        """Act faster, with the weights as they are now. Call it again whenever they have changed."""
        self.frozen = frozen(self.actors)

    def __call__(self, step: Step) -> Actions:
        return self.env_actions(self.decide(self.see(step)))

    def see(self, step: Step) -> ObsBatch:
        """The moment after `step`."""
        obs = obs_batch(self.actors.layout, step.sight, step.alive, step.acting, step.first, self.memory)
        return self.forgetting(obs)

    def forgetting(self, obs: ObsBatch) -> ObsBatch:
        """`obs` [E], in which newcomers have an empty memory."""
        if not self.actors.model.remembers:
            return obs
        kept = (masked(~obs.first[:, it.span], old) for it, old in zip(self.actors, obs.memory, strict=True))
        return obs._replace(memory=tuple(kept))

    def decide(self, obs: ObsBatch) -> Decision:
        with torch.inference_mode():
            decision, self.memory = self.act(obs, self.exploration, None)
        return decision

    def act(self, obs: ObsBatch, exploration: Any, noise: Tensor | None) -> tuple[Decision, tuple[Tensor, ...]]:
        """`decide` as a pure function, which also returns the new memory. noise: [E, N, any], as heads take it."""
        if self.frozen:
            acts = [run.act(obs.obs, obs.action_mask, exploration, noise) for run in self.frozen]
            chosen = tuple(action for actions, _ in acts for action in actions)
            return Decision(chosen, concat([figure for _, figure in acts])), obs.memory
        actions, log_probs, memories = [], [], []
        if not all(actor.independent for actor in self.actors):  # one agent's padding could reach the others
            obs = obs.without_padding(self.actors.layout)
        for actor, policy_obs, mask, memory in zip(self.actors, obs.obs, obs.action_mask, obs.memory, strict=True):
            acting = obs.acting[:, actor.span]
            own = {"noise": noise[:, actor.span]} if noise is not None and self.takes_noise else {}
            action, log_prob, remembered = actor.act(
                actor.normaliser(policy_obs), memory, mask, acting, exploration, **own
            )
            if self.actors.model.remembers:
                memory = torch.where(acting[..., None], remembered, memory)
            actions.append(action)
            log_probs.append(log_prob)
            memories.append(memory)
        return Decision(tuple(actions), concat(log_probs)), tuple(memories)

    @torch.inference_mode()
    def probabilities(self, step: Step) -> list[NDArray[np.float32]]:
        """By kind, [E, n, its options] the chances that the policies give a Discrete space's actions. Memory stays."""
        layout = self.actors.layout
        sizes = [kind.action_space.n for kind in layout.spec.kinds if isinstance(kind.action_space, spaces.Discrete)]
        if len(sizes) < len(layout.spec.kinds):
            raise Refusal("Only agents whose actions are Discrete have an array of probabilities.")
        obs, by_size = self.see(step).without_padding(layout), zip(layout.spec.kinds, sizes, strict=True)
        by_kind = [np.zeros((len(step.alive), len(kind.slots), int(size)), np.float32) for kind, size in by_size]
        for policy, actor, *inputs in zip(layout.policies, self.actors, *obs[:3], strict=True):
            if getattr(actor.head, "acts_in_order", False):
                raise Refusal("These agents act in order, so the chances of one depend on the choices before it.")
            policy_obs, mask, memory = inputs
            scores, _ = actor(actor.normaliser(policy_obs), memory, obs.acting[:, actor.span])
            chances = actor.head.chances(scores, mask, self.exploration).numpy()
            for part in policy.parts:
                own = by_kind[part.kind_index]
                own[:, part.rows] = chances[:, part.span, : own.shape[-1]]
        return by_kind

    def env_actions(self, decision: Decision) -> Actions:
        return self.actors.layout.env_actions([action.numpy() for action in decision.action])
