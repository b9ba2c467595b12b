"""The model for any junction as an ONNX graph whose sizes are free, so that one file serves any network."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from convoy.export.graph import ExportGraph, fresh_noise
from convoy.export.ports import Ports
from convoy.models.heads import ILLEGAL, ValueHead
from convoy.models.off_policy_heads import DeterministicHead
from convoy.models.policies import Actor

EXAMPLE_MOVEMENTS, EXAMPLE_ACTIONS = 5, 7  # any sizes but 1, which the exporter would take for a constant


class AnyJunctionGraph(ExportGraph):
    """A row may be any junction, padded with zeros to the call's number of movements and actions."""

    def __init__(self, actor: Actor, quantities: int, ports: Ports, exploration: float) -> None:
        columns = f"{quantities} + actions"
        shapes: dict[str, tuple[Any, ...]] = {"obs": ("movements", columns), "action_mask": ("actions",)}
        ports.inputs = [replace(it, shape=shapes.get(it.name, it.shape)) for it in ports.inputs if it.name != "agent"]
        actions = torch.export.Dim("actions")
        free_sizes = {
            "movements": (EXAMPLE_MOVEMENTS, torch.export.Dim("movements")),
            "actions": (EXAMPLE_ACTIONS, actions),
            columns: (EXAMPLE_ACTIONS + quantities, actions + quantities),
        }
        super().__init__(ports, free_sizes, {"any_junction": True})
        self.actor, self.quantities, self.exploration = actor, quantities, exploration

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        table, mask, *memory = inputs  # [B, movements, quantities + actions], [B, actions], and with a GRU [B, width]
        scores, remembered = self.actor(table, memory[0] if memory else table[:, 0, :0])
        exists = table[..., self.quantities :].sum(1) > 0  # [B, actions]
        if self.exploration:  # as the heads do, which know only the number of actions that training had
            noise = fresh_noise(scores.shape[0], scores.shape[1] + 1)
            head = self.actor.head
            if isinstance(head, ValueHead) or (isinstance(head, DeterministicHead) and not head.gumbel):
                scores = torch.where(noise[:, -1:] < self.exploration, noise[:, :-1], scores)
            else:
                scores = scores - (-noise[:, :-1].log()).log()
        action = torch.where(mask & exists, scores, ILLEGAL).argmax(-1)
        return (action, remembered) if memory else (action,)
