"""Moves arrays between an environment, which has them by kind, and the networks, which have them by policy.

Axes: E copies, N agents, n agents of one policy, F options of all its choices, K discrete and C continuous actions.
On the networks' side the N agents are in the order of their policies, so a policy is a slice.
It works on NumPy's arrays and, after `Layout.to`, on the tensors of a `TensorEnv`.
"""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate, zip_longest
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from convoy.data.actions import ActionCodec, Array
from convoy.data.grouping import Grouping
from convoy.data.observations import CommonSpace
from convoy_envs.batch_env import Actions, EnvSpec, Flags, Kind, Sight
from convoy_envs.trees import Tree, map_tree


@dataclass(frozen=True)
class _Part:
    """A policy's agents of one kind."""

    kind_index: int
    kind: Kind
    codec: ActionCodec
    rows: NDArray[np.int64] | slice  # in the kind's arrays
    span: slice  # in the policy's arrays


class PolicyLayout:
    """The spaces of one policy: wide enough for each of its n agents, with masks for what an agent lacks.

    Its actions are [..., n, K + C]. `choices` has the sizes of the K discrete ones, and `continuous` is C.
    """

    def __init__(
        self,
        name: str,
        slots: list[int],
        start: int,
        spec: EnvSpec,
        codecs: list[ActionCodec],
        teams: Collection[list[int]] = (),
    ) -> None:
        self.name, self._teams, self._neighbours = name, teams, spec.neighbours
        self.slots: list[int] = []
        self.parts: list[_Part] = []
        wanted = set(slots)
        for index, kind in enumerate(spec.kinds):
            if rows := [row for row, slot in enumerate(kind.slots) if slot in wanted]:
                span = slice(len(self.slots), len(self.slots) + len(rows))
                self.parts.append(_Part(index, kind, codecs[index], _indexer(rows), span))
                self.slots += [kind.slots[row] for row in rows]
        self.size = len(slots)
        self.span = slice(start, start + self.size)  # among all N agents
        self.anonymous = spec.anonymous

        self.common = CommonSpace([part.kind.observation_space for part in self.parts])
        self.observation_space = self.common.space
        self.real_entries: Flags | None = None  # [n, *shape] if observations are padded
        if self.common.padded:
            self.real_entries = self._by_agent([self.common.real_entries(p.kind.observation_space) for p in self.parts])

        self.choices = tuple(map(max, zip_longest(*(part.codec.choices for part in self.parts), fillvalue=1)))
        self.continuous = max(part.codec.continuous for part in self.parts)
        self.real_continuous = self._by_agent(
            [np.arange(self.continuous) < part.codec.continuous for part in self.parts]
        )
        # An agent that lacks a choice may take only its first option, so that choice has no entropy and no gradient.
        self.legal = self._by_agent(
            [self._options((*part.codec.choices, *[1] * len(self.choices))) for part in self.parts]
        )  # [n, F]
        self.masked_columns = [self._options(part.codec.own_choices).nonzero()[0] for part in self.parts]
        self.pads_actions = not (self.legal.all() and self.real_continuous.all())

    def teammates(self) -> Flags:
        """[n, n] which of its agents are in one team. Each is its own teammate."""
        team_of = {slot: team for team, slots in enumerate(self._teams) for slot in slots}
        teams = np.array([team_of.get(slot, 0) for slot in self.slots])
        return teams[:, None] == teams

    def neighbours(self) -> Flags:
        """[n, n] the other teammates that each row's agent hears from: all, if the environment names none."""
        heard = self.teammates() & ~np.eye(self.size, dtype=bool)
        if self._neighbours is None:
            return heard
        return heard & np.array([np.isin(self.slots, self._neighbours[slot]) for slot in self.slots])

    def observations(self, sight: Sight) -> Tree:
        """Leaves [E, n, ...] in `observation_space`."""
        parts = [
            self.common.fit(_rows(sight.obs[part.kind_index], part.rows), member)
            for member, part in enumerate(self.parts)
        ]
        return parts[0] if len(parts) == 1 else map_tree(_side_by_side, *parts)

    def action_mask(self, sight: Sight, num_envs: int) -> Array:
        """bool [E, n, F]"""
        legal: Array = self.legal[None]
        mask = legal.repeat(num_envs, axis=0) if isinstance(legal, np.ndarray) else legal.repeat(num_envs, 1, 1)
        for part, columns in zip(self.parts, self.masked_columns, strict=True):
            if sight.action_mask is not None and (given := sight.action_mask[part.kind_index]) is not None:
                mask[:, part.span, columns] = given[:, part.rows]
        return mask

    def _options(self, sizes: Sequence[int]) -> Flags:
        """[F] the first `sizes[k]` options of each choice k."""
        padded = zip(self.choices, (*sizes, *[0] * len(self.choices)), strict=False)
        return np.array([option < size for room, size in padded for option in range(room)], bool)

    def _by_agent(self, by_part: Sequence[Flags]) -> Flags:
        return np.repeat(by_part, [part.span.stop - part.span.start for part in self.parts], axis=0)


class Layout:
    """All policies and teams of a run. `bins` discretises Box actions."""

    def __init__(self, spec: EnvSpec, grouping: Grouping, bins: int | None = None) -> None:
        self.spec, self.grouping, self.bins = spec, grouping, bins
        self.codecs = [ActionCodec(kind.action_space, bins) for kind in spec.kinds]
        starts = accumulate(map(len, grouping.policies.values()), initial=0)
        self.policies = [
            PolicyLayout(name, slots, start, spec, self.codecs, list(grouping.teams.values()))
            for (name, slots), start in zip(grouping.policies.items(), starts, strict=False)
        ]
        slots = [slot for policy in self.policies for slot in policy.slots]
        self.size = len(slots)
        self.order = _indexer(slots)  # flags[:, order] takes the environment's [E, N] to the networks' side
        self.places = places = np.argsort(slots)  # and flags[:, places] takes them back
        self.teams = [sorted(places[members].tolist()) for members in grouping.teams.values()]
        # By kind: from its agents in the order of their policies, to its own order.
        self._unsorting = [_indexer(places[kind.slots].argsort().argsort().tolist()) for kind in spec.kinds]

    def to(self, device: torch.device) -> "Layout":
        """A copy whose constants are tensors on `device`, since moving one at each step would make a GPU wait."""

        def moved(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                return torch.tensor(value, dtype=torch.float32 if value.dtype == float else None, device=device)
            return list(map(moved, value)) if isinstance(value, list) else value

        layout = copy.deepcopy(self, {id(shared): shared for shared in (self.spec, *self.spec.kinds)})
        parts = [part for policy in layout.policies for part in policy.parts]
        for holder in (layout, *layout.codecs, *layout.policies, *parts):
            vars(holder).update({name: moved(value) for name, value in vars(holder).items()})
        return layout

    def env_actions(self, actions: Sequence[Array]) -> Actions:
        """Each policy's [E, n, K + C] as what `BatchEnv.step` takes."""
        if len(self.codecs) == len(self.policies) == 1 and isinstance(self.order, slice):  # nothing to sort
            choices = len(self.policies[0].choices)
            return [self.codecs[0].decode(actions[0][..., :choices], actions[0][..., choices:])]
        by_kind: list[list[tuple[Array, Array]]] = [[] for _ in self.codecs]
        for policy, action in zip(self.policies, actions, strict=True):
            for part in policy.parts:
                own, start, codec = action[:, part.span], len(policy.choices), part.codec
                by_kind[part.kind_index].append(
                    (own[..., : len(codec.choices)], own[..., start : start + codec.continuous])
                )
        return [
            codec.decode(*(_side_by_side(*each)[:, unsorting] for each in zip(*parts, strict=True)))
            for codec, parts, unsorting in zip(self.codecs, by_kind, self._unsorting, strict=True)
        ]

    def policy_actions(self, actions: Actions) -> list[NDArray[np.float32]]:
        """The reverse of `env_actions`, in NumPy."""
        by_kind, by_policy = [codec.encode(own) for codec, own in zip(self.codecs, actions, strict=True)], []
        for policy in self.policies:
            start = len(policy.choices)
            action = np.zeros((len(by_kind[0][0]), policy.size, start + policy.continuous), np.float32)
            for part in policy.parts:
                discrete, continuous = (each[:, part.rows] for each in by_kind[part.kind_index])
                action[:, part.span, : discrete.shape[-1]] = discrete
                action[:, part.span, start : start + continuous.shape[-1]] = continuous
            by_policy.append(action)
        return by_policy


def _side_by_side(*parts: Array) -> Array:
    """Along the agents' axis."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts, axis=1) if isinstance(parts[0], np.ndarray) else torch.cat(parts, dim=1)


def _indexer(indices: list[int]) -> NDArray[np.int64] | slice:
    """A slice where one will do, since it copies nothing."""
    run = range(indices[0], indices[0] + len(indices))
    return slice(run.start, run.stop) if indices == list(run) else np.array(indices)


def _rows(tree: Tree, rows: Any) -> Tree:
    return map_tree(lambda leaf: leaf[:, rows], tree)
