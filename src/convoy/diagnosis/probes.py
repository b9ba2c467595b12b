"""Small networks that predict an action's worth from the observation alone, and with one thing more each.

Axes: P probes, E copies, n agents of one kind, D decisions, X inputs, A features of an action.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice, pairwise
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from convoy.adapters.random_actions import actions_from, draws_needed, random_controller
from convoy.data.observations import flat_features, stored
from convoy.data.seats import seated
from convoy.diagnosis.trials import Maker, Trials
from convoy_envs.batch_env import Actions, BatchEnv, Controller, EnvSpec, Step
from convoy_envs.trees import Tree, leaf_at, leaf_spaces, map_tree

ALONE, HISTORY, IDENTITY, TEAMMATES = "alone", "history", "identity", "teammates"
_WAY = "way of playing"
MOST_FEATURES = 48  # of an observation; more are projected at random
LAGS = 4
DISCOUNT, EXPLORATION, CANDIDATES = 0.9, 0.3, 8
ENV_STEPS, MOST_DECISIONS = 16_000, 64_000
WIDTH, UPDATES, MINIBATCH, LR = 64, 400, 256, 1e-2
HELD_OUT = 4  # each so-manieth copy


class Senses:
    """One kind's inputs [E, n, any] by what they tell, with the memory that its history needs."""

    def __init__(self, spec: EnvSpec, kind: int, copies: int) -> None:
        self._spec, self._kind = spec, spec.kinds[kind]
        self._index, self._shape = kind, (copies, len(self._kind.slots))
        self._past: Any = None
        self._action = torch.zeros(*self._shape, min(spaces.flatdim(self._kind.action_space), MOST_FEATURES))

    def __call__(self, step: Step) -> dict[str, Tensor]:
        alive, acting, first = (
            torch.tensor(it[:, self._kind.slots, None]) for it in (step.alive, step.acting, step.first)
        )
        by_kind = zip(self._spec.kinds, step.sight.obs, strict=True)
        seen = [
            features(obs, it.observation_space) * torch.tensor(step.alive[:, it.slots, None]) for it, obs in by_kind
        ]
        now = seen[self._index]
        fresh = torch.stack([now] * (LAGS + 3))  # the latest few, and the first, highest and lowest
        self._past = past = fresh if self._past is None else torch.where(first, fresh, self._past)
        action = self._action * ~first
        later = torch.stack([now, *past[: LAGS - 1], past[LAGS], past[-2].maximum(now), past[-1].minimum(now)])
        self._past = torch.where(acting, later, past)
        others = [(own.sum(1, keepdim=True) - now * alive if own is now else own.sum(1, keepdim=True)) for own in seen]
        return {
            ALONE: now,
            HISTORY: torch.cat([now - past[0], *past[1:], action], -1),
            IDENTITY: _projected(torch.eye(self._shape[1])).expand(*self._shape, -1),
            TEAMMATES: torch.cat([it.expand(*self._shape, -1) for it in others], -1),
        }

    def note(self, step: Step, action: Tree) -> Tensor:
        taken = features(action, self._kind.action_space)
        self._action = torch.where(torch.tensor(step.acting[:, self._kind.slots, None]), taken, self._action)
        return taken


class Probe(nn.Module):
    """The P networks of one kind, fitted side by side. Each gets only the inputs of its own senses."""

    def __init__(self, senses: Sequence[Sequence[str]], inputs: dict[str, Tensor], action: Tensor) -> None:
        super().__init__()
        every = torch.cat([*inputs.values(), action], -1)
        self.centre, self.scale = every.mean(0), every.std(0).clamp(min=1e-6)
        sizes = [it.shape[-1] for it in (*inputs.values(), action)]
        shown = torch.tensor([[it in (*own, _WAY) for it in inputs] + [True] for own in senses])
        self.shown = shown.repeat_interleave(torch.tensor(sizes), dim=1)[:, :, None]  # [P, X + A, 1]
        # A wide input must not drown a narrow one.
        self.scale = self.scale * torch.cat([torch.full((size,), max(size / 4, 1) ** 0.5) for size in sizes])
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for before, after in pairwise([every.shape[-1], WIDTH, WIDTH, 1]):
            self.weights.append((torch.randn(before, after) / min(before, WIDTH) ** 0.5).repeat(len(senses), 1, 1))
            self.biases.append(torch.zeros(len(senses), 1, after))

    def forward(self, inputs: Tensor, which: slice = slice(None)) -> Tensor:
        """[D, X + A] to [P, D]"""
        values = ((inputs - self.centre) / self.scale).clamp(-8, 8)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = (values.relu() @ weight[which] if depth else values @ (weight * self.shown)[which]) + bias[which]
        return values.squeeze(-1)

    def fit(self, inputs: Tensor, target: Tensor) -> None:
        adam = torch.optim.Adam(self.parameters(), fused=True)
        for update, rows in enumerate(torch.randint(len(target), (UPDATES, MINIBATCH))):
            adam.param_groups[0]["lr"] = LR * (1 - update / UPDATES)
            adam.zero_grad()
            (self(inputs[rows]) - target[rows]).square().mean(1).sum().backward()
            adam.step()


class Probes:
    """Fitted to the next few rewards of play that strays from `guide`. `senses` has what each one sees."""

    def __init__(self, trials: Trials, senses: dict[str, Sequence[str]], guide: Maker) -> None:
        self._names, self._probes = list(senses), []
        explored = list(_explore(trials, guide))
        unexplained, total = torch.zeros(len(senses)), 0.0
        for inputs, action, target, is_held_out in explored:
            probe, every = Probe(list(senses.values()), inputs, action), torch.cat([*inputs.values(), action], -1)
            probe.fit(every[~is_held_out], target[~is_held_out])
            with torch.no_grad():
                unexplained += (probe(every[is_held_out]) - target[is_held_out]).square().sum(1)
            total += float(target[is_held_out].square().sum())
            self._probes.append(probe)
        # On episodes that they were not fitted to, the share of the variance that each explains.
        self.explained = dict(zip(senses, (1 - unexplained / max(total, 1e-9)).tolist(), strict=True))
        self._policy = trials.policy

    def relative_error(self, name: str) -> float:
        """Its squared error, over that of the probe with the observation alone."""
        return (1 - self.explained[name]) / max(1 - max(self.explained[ALONE], 0), 1e-9)

    def player(self, name: str) -> Maker:
        """Takes whichever that probe likes best, of the policy's action and a few others."""
        which = slice(place := self._names.index(name), place + 1)

        def make(env: BatchEnv, seeds: Sequence[int]) -> Controller:
            senses, policy = _senses_of(env), self._policy(env, seeds)
            generator = np.random.default_rng(list(seeds))

            @torch.no_grad()
            def control(step: Step) -> Actions:
                chosen, masks = [], step.sight.action_mask or [None] * len(senses)
                for kind, sense, probe, own, mask in zip(
                    env.spec.kinds, senses, self._probes, policy(step), masks, strict=True
                ):
                    draws = generator.random((CANDIDATES, env.copies, len(kind.slots), draws_needed(kind.action_space)))
                    draws[..., 0] = (np.arange(CANDIDATES)[:, None, None] + draws[:1, ..., 0]) / CANDIDATES
                    drawn = actions_from(kind.action_space, draws, mask)
                    options = map_tree(lambda others, ours: np.concatenate([ours[None], others]), drawn, own)
                    inputs = torch.cat([*sense(step).values(), torch.zeros(*draws.shape[1:3], 1)], -1)
                    action = features(options, kind.action_space)  # [candidates, E, n, A]
                    every = torch.cat([inputs.expand(len(action), -1, -1, -1), action], -1)
                    best = probe(every.flatten(0, 2), which).view(action.shape[:3]).argmax(0).numpy()
                    chosen.append(map_tree(lambda leaf, best=best: leaf[(best, *np.indices(best.shape))], options))
                    sense.note(step, chosen[-1])
                return chosen

            return control

        return make


class _Explorer:
    """Half of the copies play at random, and half follow a guide most of the time. `rows` keeps it all."""

    def __init__(self, guide: Maker, env: BatchEnv, seeds: Sequence[int]) -> None:
        self._spec, self._senses, self._generator = env.spec, _senses_of(env), np.random.default_rng(list(seeds))
        self._guide, self._random = guide(env, seeds), random_controller(env.spec, seeds)
        self._is_random = np.arange(env.copies)[:, None] < env.copies / 2
        self.rows: list[Any] = []

    def __call__(self, step: Step) -> Actions:
        explores = self._is_random | (self._generator.random(step.alive.shape) < EXPLORATION)
        actions, by_kind = seated(self._spec, explores, self._random(step), self._guide(step)), []
        for sense, action in zip(self._senses, actions, strict=True):
            inputs = sense(step)
            # Every probe is told how its copy plays, which a history would give away.
            inputs[_WAY] = torch.tensor(self._is_random[..., None]).float().expand_as(inputs[ALONE][..., :1])
            by_kind.append((inputs, sense.note(step, action)))
        self.rows.append((tuple(by_kind), torch.tensor(step.acting)))
        return actions


def _explore(trials: Trials, guide: Maker) -> Any:
    """By kind: the inputs [D, any], the actions [D, A], the standardised targets [D], and which to hold out."""
    env, outcomes = trials.env, []
    length = min(ENV_STEPS, MOST_DECISIONS // len(env.spec.agents)) // env.copies + 1
    control: Any = None
    for step, control in islice(trials.steps(lambda *it: _Explorer(guide, *it), fresh=1), length):  # noqa: B007
        reward = step.reward.astype(np.float32)
        if getattr(trials.plan.config.algo, "reward", "own") == "team":
            reward = reward.sum(1, keepdims=True).repeat(reward.shape[1], 1)
        outcomes.append((reward, step.episode_end[:, None].copy()))
    by_kind, acting = map_tree(lambda *rows: torch.stack(rows), *control.rows)  # [T, E, ...]
    target, weight = np.zeros((2, length + 1, *acting.shape[1:]), np.float32)
    weight[-1] = 1  # of what lies beyond the last step, and is missing from the target
    for time, (reward, ends) in reversed(list(enumerate(outcomes))):
        target[time], weight[time] = reward + DISCOUNT * ~ends * target[time + 1], DISCOUNT * ~ends * weight[time + 1]
    counts = acting & torch.tensor(weight[:-1] < 0.1)
    for kind, (inputs, action) in zip(env.spec.kinds, by_kind, strict=True):
        own = counts[..., kind.slots]
        values = torch.tensor(target[:-1, :, kind.slots])[own]
        values = (values - values.mean()) / (values.std() + 1e-9)
        yield {name: it[own] for name, it in inputs.items()}, action[own], values, own.nonzero()[:, 1] % HELD_OUT == 0


def features(values: Tree, space: Any) -> Tensor:
    """Leaves [..., *shape] as [..., at most MOST_FEATURES]."""
    parts = []
    for path, leaf in leaf_spaces(space):
        array = torch.tensor(stored(np.ascontiguousarray(leaf_at(values, path))))
        leading = array.shape[: array.ndim - len(leaf.shape or ())]
        parts.append(flat_features(array.flatten(0, len(leading) - 1), leaf).view(*leading, -1))
    return _projected(torch.cat(parts, -1).nan_to_num(0, 0, 0))


def _projected(values: Tensor) -> Tensor:
    return values if values.shape[-1] <= MOST_FEATURES else values @ _projection(values.shape[-1])


@lru_cache(maxsize=8)
def _projection(size: int) -> Tensor:
    return torch.randn(size, MOST_FEATURES, generator=torch.Generator().manual_seed(0))


def _senses_of(env: BatchEnv) -> list[Senses]:
    return [Senses(env.spec, kind, env.copies) for kind in range(len(env.spec.kinds))]
