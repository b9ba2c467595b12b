"""A policy for any junction. No weight depends on the number or the order of its movements or phases.

An observation is a table [M, Q + A]: for each of M movements, Q quantities, and its colour under each of A actions.
The first quantity is its colour now. Colours are 1 to stop, 2 to give way and 3 to go; 0 is padding.
"""

from typing import TYPE_CHECKING, Any

import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from convoy.config.schema import ModelConfig
from convoy.config.section import Count
from convoy.data.layout import PolicyLayout
from convoy.models.heads import ValueHead
from convoy.models.layers import ReLU, linear
from convoy.models.policies import INDEPENDENT_HEADS, Actor, HeadChoice
from convoy.models.rows import Rows, rows_of
from convoy_envs.refusal import Refusal

if TYPE_CHECKING:
    from convoy.export.graph import ExportGraph
    from convoy.export.ports import Ports

STOP, GIVE_WAY, GO = 1, 2, 3
USUAL_MOVEMENTS = 4  # sums over movements are divided by it


class MovementFeatures(nn.Module):
    """The same two layers on each movement."""

    def __init__(self, quantities: int, width: int) -> None:
        super().__init__()
        self.quantities = quantities
        self.layers = nn.Sequential(linear(quantities + 2, width), ReLU(), linear(width, width), ReLU())

    def forward(self, table: Tensor) -> Tensor:
        """[B, M, Q + A] to [B, M, width], with zeros for padding."""
        real = table[..., 0] > 0
        if (rows := rows_of(real)) is None:
            return self._of(table) * real[..., None]
        return rows.put(self._of(rows.take(table)))

    def _of(self, movements: Tensor) -> Tensor:
        colour, continuous = movements[..., :1], movements[..., 1 : self.quantities]
        colours = [(colour == it).float() for it in (STOP, GIVE_WAY, GO)]
        # Running means would be those of one network. The logarithm keeps a jam's numbers near those of training.
        return self.layers(torch.cat([*colours, 2 * continuous.sign() * continuous.abs().log1p()], dim=-1))


class MovementEncoder(nn.Module):
    """The junction as one vector, from the sum over the movements that stop and that over the others."""

    loads_without_trust = True
    ends_with_project = True  # so `init_from` can add a lone agent's embedding to that layer's bias

    def __init__(self, space: Space[Any], width: int, model: ModelConfig, *, quantities: Count, units: Count) -> None:
        super().__init__()
        if not (isinstance(space, spaces.Box) and len(space.shape) == 2 and space.shape[1] > quantities):
            raise Refusal(
                f"model={model.name} needs a table of movements, but agents observe {space}. "
                "Use env=sumo with env.movements=true, and no wrapper that changes the observation."
            )
        self.quantities = quantities
        self.movements = MovementFeatures(quantities, units)
        self.project = linear(2 * units, width, gain=1.0)

    def forward(self, table: Tensor) -> Tensor:
        """[B, M, Q + A] to [B, width]."""
        sides = torch.stack([table[..., 0] == STOP, table[..., 0] > STOP], dim=1).float()  # [B, 2, M]
        return self.project((sides @ self.movements(table)).flatten(1) / USUAL_MOVEMENTS)


class PhaseScorer(Actor):
    """Scores each action by the movements that it lets go, lets give way and stops, beside the whole junction's state.

    Max-pressure is one such rule: the sum of one quantity over the first two.
    """

    _acts_alone = True
    fits_any_shape = True
    loads_without_trust = True

    def __init__(self, policy: PolicyLayout, model: ModelConfig, head: HeadChoice) -> None:
        super().__init__(policy, model, head)
        encoder, width = self.body.encoder.network, self.width
        if not isinstance(encoder, MovementEncoder) or model.normalise_observations:
            raise Refusal("PhaseScorer needs model=any_junction's encoder, and model.normalise_observations=false.")
        self.quantities = encoder.quantities
        actions = (policy.observation_space.shape or ())[1] - self.quantities
        if len(policy.choices) == 1 and policy.choices != (actions,):
            raise Refusal(
                f"The policy reads {self.quantities} quantities of each movement, and this table has "
                f"{self.quantities + actions - policy.choices[0]}. Set env.movement_quantities={self.quantities}, "
                "and use no wrapper that changes the spaces."
            )
        if policy.choices != (actions,) or type(self.head) not in INDEPENDENT_HEADS:
            raise Refusal(
                f"model={model.name} lets each signal choose by itself among the {actions} actions of its table. "
                "Use algo=ppo or another whose agents do not act in order, and no wrapper that changes the spaces."
            )
        self.movements = MovementFeatures(self.quantities, width)
        self.effects = linear(3 * width + 1, width, gain=1.0)
        self.situation = linear(width, width, gain=0.5)
        self.layers = nn.Sequential(ReLU(), linear(width, width), ReLU())
        self.head.output = linear(width, 1, gain=0.1 if isinstance(self.head, ValueHead) else 0.01)

    def action_space_for(self, agent: str, shape: tuple[int, ...]) -> Space[Any]:
        """The actions of a signal that is known only by the shape of its observation."""
        if len(shape) != 2 or shape[1] <= self.quantities:
            raise Refusal(f"Signal {agent!r} observes the shape {shape}, which is no table. Set env.movements=true.")
        return spaces.Discrete(shape[1] - self.quantities)

    def fitted(self, saved: dict[str, Tensor]) -> dict[str, Tensor]:
        """A policy with fewer quantities or units starts as it was, since the new inputs have weights of 0.

        The encoder's new units keep their first weights, so that they can learn.
        """
        fresh, fitted = self.state_dict(), dict(saved)
        for name in (it for it in saved.keys() & fresh.keys() if "movements." in it or it.endswith("project.weight")):
            old, new = saved[name], fresh[name].clone()
            if is_project := name.endswith("project.weight"):  # its inputs are two sums over the units
                old, new = old.unflatten(1, (2, -1)), new.unflatten(1, (2, -1))
            if all(size <= room for size, room in zip(old.shape, new.shape, strict=True)):
                new[: len(old)] = 0
                new[tuple(map(slice, old.shape))] = old
                fitted[name] = new.flatten(1) if is_project else new
        return fitted

    def export_graph(self, ports: "Ports", exploration: float) -> "ExportGraph | None":
        """A policy that hears its neighbours gets the usual graph, with the sizes of training."""
        from convoy.traffic.export import AnyJunctionGraph

        return AnyJunctionGraph(self, self.quantities, ports, exploration) if self.independent else None

    def _scored(self, obs: Tensor, features: Tensor, acting: Tensor, rows: Rows | None = None) -> Tensor:
        table = obs.flatten(0, -3) if rows is None else rows.take(obs)  # [B, M, Q + A]
        now, then = table[..., :1].mT, table[..., self.quantities :].mT  # [B, 1, M] and [B, A, M]
        effects = torch.stack([then == GO, then == GIVE_WAY, (then < now) & (then > 0)], dim=2).float()  # [B, A, 3, M]
        sums = (effects.flatten(1, 2) @ self.movements(table)).unflatten(1, (-1, 3)).flatten(2) / USUAL_MOVEMENTS
        stays = (then - now).abs().sum(-1, keepdim=True) == 0  # [B, A, 1]
        hidden = (
            self.effects(torch.cat([sums, stays.float()], dim=-1)) + self.situation(features.flatten(0, -2))[:, None]
        )
        scores = self.head(self.layers(hidden))[..., 0]  # [B, A]
        return scores.unflatten(0, obs.shape[:-2]) if rows is None else rows.put(scores)
