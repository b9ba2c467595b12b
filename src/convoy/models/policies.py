"""The networks that act. Sampling, training, `convoy.load` and the export all use these same modules."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from convoy.config.components import build
from convoy.config.schema import ModelConfig
from convoy.data.batches import ObsBatch, concat, may_read
from convoy.data.layout import Layout, PolicyLayout
from convoy.data.rollout import cut
from convoy.models.body import Body
from convoy.models.heads import HEADS
from convoy.models.last_action import LastAction, memory_size
from convoy.models.layers import GRUCell
from convoy.models.normalisers import ObservationNormaliser
from convoy.models.off_policy_heads import DeterministicHead, SquashedHead
from convoy.models.recurrence import packed, stepped, unrolled
from convoy.models.rows import Rows, rows_of, within_the_cache
from convoy.models.stacks import Stack, stackable
from convoy_envs.refusal import Refusal
from convoy_envs.trees import Tree

INDEPENDENT_HEADS = (*HEADS.values(), SquashedHead, DeterministicHead)  # a subclass may look across agents
HeadChoice = str | Mapping[str, Any]  # a name in `HEADS`, or a config node with a `_target_`


class Actor(nn.Module):
    """One policy, for its n agents: from observations [..., n, *shape] through a body and an optional GRU to a head.

    To let the agents see each other, override `scores` and name the subclass in `model.policy`. Its constructor
    takes these three arguments, then its YAML keys.
    """

    _acts_alone = True
    fits_any_shape = False  # whether its weights fit agents with other spaces than those of training

    def __init__(self, policy: PolicyLayout, model: ModelConfig, head: HeadChoice) -> None:
        super().__init__()
        self.span = policy.span
        self.width = model.memory or model.hidden[-1]  # of the features that `scores` gets
        self.normaliser = ObservationNormaliser(policy, model)
        self.body = Body(policy, model, model.hidden)
        self.gru = GRUCell(model.hidden[-1], model.memory) if model.memory else None
        if self.gru is not None:
            nn.init.orthogonal_(self.gru.weight_ih)
            nn.init.orthogonal_(self.gru.weight_hh)
        self.last_action = LastAction(policy, model.hidden[0]) if model.last_action else None
        sizes = self.width, policy
        self.head: Any = HEADS[head](*sizes) if isinstance(head, str) else build(head, "algo.head", *sizes)

    def scores(self, features: Tensor, acting: Tensor) -> Tensor:
        """From `features` [..., n, width] to the parameters of the head's action distribution, [..., n, any].

        acting: bool [..., n]. The features of the other agents are padding, which nobody should attend to.
        """
        return self.head(features, acting) if getattr(self.head, "acts_in_order", False) else self.head(features)

    def fitted(self, saved: dict[str, Tensor]) -> dict[str, Tensor]:
        """Another run's weights as this actor takes them, for `init_from`."""
        return saved

    def forward(self, obs: Tree, memory: Tensor, acting: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """One step: from normalised `obs` and `memory` [..., n, M], the scores and the new memory."""
        features = self.body(obs, self._context(memory), present=acting)
        if self.gru is not None:
            features = self._remember(features, self._of_the_gru(memory))
            memory = features if self.last_action is None else torch.cat([features, memory[..., self.width :]], -1)
        acting = torch.ones_like(features[..., 0]).bool() if acting is None else acting
        return self._scored(obs, features, acting), memory

    def act(
        self, obs: Tree, memory: Tensor, mask: Tensor, acting: Tensor, exploration: float, **noise: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One step: the action [..., n, K + C], its log-probability [..., n] and the new memory."""
        scores, memory = self(obs, memory, acting)
        action, log_prob = self.head.act(scores, self.legal(mask, acting), exploration, **noise)
        if self.last_action is not None:
            memory = self.last_action.noted(memory, action, getattr(self.head, "real_continuous", True))
        return action, log_prob, memory

    def unroll(self, obs: Tree, recorded: Tensor, acting: Tensor, first: Tensor, rows: Rows | None = None) -> Tensor:
        """The scores [L, B, n, any] of sequences, whose memory starts from the `recorded` one [L, B, n, M].

        If `rows` is given, only those rows are computed, and the other scores are meaningless.
        """
        counts = [acting[0].numel()] * len(acting)
        is_packed = self.gru is not None and may_read(acting)
        if rows is not None and is_packed:
            rows, counts = packed(rows)
        features = self.body(obs, self._context(recorded), rows, acting)
        if self.gru is None:
            return self._scored(obs, features, acting, rows)
        inputs = self._of_the_gru(recorded), first, acting
        if rows is not None and is_packed:
            return self._scored(obs, unrolled(self.gru, features, counts, *map(rows.take, inputs)), acting, rows)
        features = features if rows is None else rows.put(features)
        if not acting.is_cpu:
            return self._scored(obs, stepped(self.gru, features, *inputs), acting)
        features, *flat = (each.flatten(0, acting.ndim - 1) for each in (features, *inputs))
        outputs = unrolled(self.gru, features, counts, *flat)
        return self._scored(obs, outputs.unflatten(0, acting.shape), acting)

    def legal(self, mask: Tensor, acting: Tensor) -> Tensor:
        """The mask that the head gets. One that looks across agents can tell from it who is not acting."""
        return mask if self.independent else mask & acting[..., None]

    @property
    def independent(self) -> bool:
        """Whether each agent's action is known to depend on its own observation alone, so that rows can be moved."""
        alone = vars(type(self)).get("_acts_alone", False)  # not inherited, since a subclass may look across agents
        return alone and type(self.head) in INDEPENDENT_HEADS and self.body.communication is None

    @property
    def plain(self) -> bool:
        return self.independent and self.gru is None and self.last_action is None and self.body.plain

    def _scored(self, obs: Tree, features: Tensor, acting: Tensor, rows: Rows | None = None) -> Tensor:
        """With `rows`, the `features` are only theirs."""
        return self.scores(features, acting) if rows is None else rows.put(self.head(features))

    def _context(self, memory: Tensor) -> Tensor | None:
        return None if self.last_action is None else self.last_action(memory)

    def _of_the_gru(self, memory: Tensor) -> Tensor:
        return memory if self.last_action is None else memory[..., : self.width]

    def _remember(self, features: Tensor, memory: Tensor) -> Tensor:
        assert self.gru is not None
        return self.gru(features.flatten(0, -2), memory.flatten(0, -2)).view_as(memory)


class Actors(nn.Module):
    """An `Actor` for each policy. Its methods take normalised sequences [L, B]."""

    values_the_absent = False  # whether the scores of absent agents are needed

    def __init__(self, layout: Layout, model: ModelConfig, head: HeadChoice) -> None:
        super().__init__()
        self.layout, self.model, self.head = layout, model, head
        node = model.policy.model_dump()
        self.policies = nn.ModuleList(build(node, "model.policy", policy, model, head) for policy in layout.policies)
        if not isinstance(self.policies[0], Actor):
            raise Refusal(f"model.policy._target_={model.policy.target} must be a subclass of {__name__}.Actor.")
        self.runs = stackable(layout, self.policies, model.memory)

    def __iter__(self) -> Iterator[Actor]:
        return iter(self.policies)  # type: ignore[arg-type]

    def empty_memory(self, num_envs: int) -> tuple[Tensor, ...]:
        like = next(self.parameters())
        return tuple(
            like.new_zeros(num_envs, policy.size, memory_size(policy, self.model)) for policy in self.layout.policies
        )

    def unroll(self, obs: ObsBatch) -> list[Tensor]:
        """Each policy's scores, [L, B, n, any]."""
        by_run = zip(self.runs, self._scores_by_run(obs), strict=True)
        return [own for (run, _), scores in by_run for own in scores.chunk(run.stop - run.start, dim=-2)]

    def act(self, obs: ObsBatch, exploration: float) -> tuple[tuple[Tensor, ...], Tensor]:
        """Each policy's action [L, B, n, K + C], with gradients if continuous, and the log-probabilities [L, B, N]."""
        by_policy = zip(self, self.unroll(obs), self._masks(obs), strict=True)
        actions, log_probs = zip(
            *(it.head.act(scores, mask, exploration) for it, scores, mask in by_policy), strict=True
        )
        return actions, concat(log_probs)

    def evaluate_actions(self, obs: ObsBatch, action: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        """The log-probability of each policy's `action`, and the entropy. Both are [L, B, N]."""
        results, heads, masks = [], [actor.head for actor in self], self._masks(obs)
        for (run, _), scores in zip(self.runs, self._scores_by_run(obs), strict=True):
            head = heads[run.start].side_by_side(heads[run])
            results.append(head.evaluate_actions(scores, concat(masks[run], axis=-2), concat(action[run], axis=-2)))
        log_probs, entropies = zip(*results, strict=True)
        return concat(log_probs), concat(entropies)

    def log_prob_by_step(self, obs: ObsBatch, action: tuple[Tensor, ...]) -> Tensor:
        """[T, E, N], each step from the memory that it was sampled with."""
        side_by_side = cut((obs, action), len(obs.alive), 1)
        return self.evaluate_actions(*side_by_side)[0].view(obs.alive.shape)

    def _masks(self, obs: ObsBatch) -> list[Tensor]:
        return [it.legal(mask, obs.acting[..., it.span]) for it, mask in zip(self, obs.action_mask, strict=True)]

    def _scores_by_run(self, obs: ObsBatch) -> Iterator[Tensor]:
        for run, agents in self.runs:
            yield within_the_cache(partial(self._scores, run, agents), obs.alive[..., agents], obs)

    def _scores(self, run: slice, agents: slice, obs: ObsBatch) -> Tensor:
        alive, acting, first = (flags[..., agents] for flags in (obs.alive, obs.acting, obs.first))
        members, skip = list(self)[run], not self.values_the_absent
        if len(members) == 1:
            rows = rows_of(alive) if skip and members[0].independent else None
            return members[0].unroll(obs.obs[run.start], obs.memory[run.start], acting, first, rows)
        stack = Stack([actor.body for actor in members], [actor.head.output for actor in members])
        return stack.on_agents(obs.obs[run], alive, None, skip)
