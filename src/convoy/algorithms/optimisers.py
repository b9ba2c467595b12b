"""Adam with gradient clipping, which keeps data-parallel learners equal and never applies a non-finite step."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from convoy.algorithms.process_group import ProcessGroup
from convoy.config.algorithms import TrainerConfig
from convoy.errors import Diverged


class Optimiser:
    """Trains the weights of `network` that have these `names`, or all. A step moves no others."""

    def __init__(
        self,
        network: nn.Module,
        config: TrainerConfig,
        process_group: ProcessGroup,
        names: Collection[str] | None = None,
    ) -> None:
        self.config, self.process_group = config, process_group
        self.parameters = {
            name: weights
            for name, weights in network.named_parameters()
            if weights.requires_grad and (names is None or name in names)
        }
        tensors = list(self.parameters.values())
        self.adam = torch.optim.Adam(
            [{"params": tensors}], eps=config.adam_epsilon, fused=True, capturable=any(t.is_cuda for t in tensors)
        )
        # All gradients live in one tensor, so summing over learners and clipping are one operation each.
        # Its last entry is the loss, so that all learners skip a step if one of them must.
        self._flat = next(network.parameters()).new_zeros(sum(map(torch.numel, tensors)) + 1)
        self.gradient = self._flat[:-1]
        for weights, gradient in zip(tensors, self.gradient.split(list(map(torch.numel, tensors))), strict=True):
            weights.grad = gradient.view_as(weights)
        self._bad_in_a_row, self._most_bad_in_a_row = self._flat.new_zeros(2)
        self._arguments: Any = None  # of Adam's kernel, once it has a state
        self._latest_terms: dict[str, Tensor] = {}

    def step(self, terms: Mapping[str, Tensor], lr: float) -> dict[str, Tensor]:
        """Descend on `terms["loss"]`, and return what to log. With no terms, this learner adds no gradient."""
        backward(terms, [self])
        return self.apply(terms, lr)

    def apply(self, terms: Mapping[str, Tensor], lr: float) -> dict[str, Tensor]:
        """The rest of a step, after `backward`.

        One that is not finite is skipped, and its metrics are NaN. On a GPU, nothing is read back to decide that.
        """
        if not self.parameters:  # they all belong to policies that do not learn
            return {}
        self._flat[-1] = terms["loss"].detach() if terms else 0.0
        if self.process_group.count > 1:
            self.process_group.total(self._flat).div_(self.process_group.count)
        norm = self.gradient.norm()
        logged = {name: torch.as_tensor(term).detach() for name, term in terms.items()} | {"grad_norm": norm}
        self._latest_terms, self.adam.param_groups[0]["lr"] = logged, lr
        if norm.is_cpu and math.isfinite(float(norm) + float(self._flat[-1])):  # there, reading costs next to nothing
            if (factor := self.config.max_grad_norm / (float(norm) + 1e-6)) < 1:
                self.gradient.mul_(factor)
            self._descend(lr)
            self._bad_in_a_row.zero_()
            return logged | {"skipped_updates": torch.zeros_like(norm)}
        skipped = ~(norm + self._flat[-1]).isfinite()
        self.gradient.mul_((self.config.max_grad_norm / (norm + 1e-6)).clamp(max=1))
        self._descend(lr, skipped.float())
        self._most_bad_in_a_row.clamp_(min=self._bad_in_a_row.add_(1).mul_(skipped))
        if skipped.is_cpu:
            self.raise_if_diverged()
        hidden = {name: torch.where(skipped, torch.nan, term.to(norm.device)) for name, term in logged.items()}
        return hidden | {"skipped_updates": skipped.float()}

    @torch.no_grad()
    def _descend(self, lr: float, skipped: Tensor | None = None) -> None:
        """Adam's step. With `skipped` set, its fused kernel changes nothing."""
        if self._arguments is None or skipped is not None:
            self.adam.found_inf = skipped  # type: ignore[attr-defined]
            self.adam.step()
            weights = list(self.parameters.values())
            states = ([self.adam.state[it][part] for it in weights] for part in ("exp_avg", "exp_avg_sq", "step"))
            self._arguments = weights, [it.grad for it in weights], next(states), next(states), [], next(states)
            return
        # `Adam.step` takes several times as long to gather and check these as the kernel does on a small network.
        first, second = self.adam.defaults["betas"]
        settings: Any = {"eps": self.config.adam_epsilon, "weight_decay": 0.0, "amsgrad": False, "maximize": False}
        torch._foreach_add_(self._arguments[-1], 1)
        torch._fused_adam_(*self._arguments, lr=lr, beta1=first, beta2=second, **settings)

    def raise_if_diverged(self) -> None:
        """Raise if `max_bad_updates` steps in a row were skipped."""
        if (count := int(self._most_bad_in_a_row)) < self.config.max_bad_updates:
            return
        bad = [name for name, term in self._latest_terms.items() if name != "grad_norm" and not term.isfinite().all()]
        bad = [name for name in bad if name != "loss"] or bad or ["the gradient"]
        raise Diverged(
            f"{', '.join(bad)} was not finite in {count} updates in a row, none of which was applied. "
            "Lower algo.lr, or check the size of the environment's rewards and observations."
        )

    def state_dict(self) -> dict[str, Tensor]:
        """Adam's state by parameter name."""
        return {
            f"{name}/{part}": value
            for name, weights in self.parameters.items()
            for part, value in self.adam.state.get(weights, {}).items()
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.adam.state.clear()
        self._arguments = None
        for key, value in state.items():
            name, _, part = key.rpartition("/")
            if (weights := self.parameters.get(name)) is not None:  # else it is another optimiser's, or is frozen
                self.adam.state[weights][part] = value.to(weights.device, copy=True)


def backward(terms: Mapping[str, Tensor], optimisers: Sequence[Optimiser]) -> None:
    """Give the weights of all `optimisers` their gradient of `terms["loss"]`, in one pass."""
    for optimiser in optimisers:
        optimiser.gradient.zero_()
    if terms and (weights := [each for optimiser in optimisers for each in optimiser.parameters.values()]):
        terms["loss"].backward(inputs=weights)
