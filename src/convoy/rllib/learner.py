"""The RLModule and the Learner: thin shells around a `Trainer`, which is plain PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.torch import TorchRLModule

from convoy.algorithms.base import Trainer
from convoy.algorithms.process_group import ProcessGroup
from convoy.cluster import devices
from convoy.cluster.heap import keep_freed_memory
from convoy.cluster.quiet import quieten_libraries
from convoy.data.rollout import Rollout
from convoy.planning.plan import Plan
from convoy.rllib.transfers import RolloutRef, fetch_share
from convoy.sampling.opponents import prefix_of
from convoy.seeds import Stream, derive


class ConvoyModule(TorchRLModule):
    """All policies, critics and mixers of a run."""

    def setup(self) -> None:
        plan: Plan = self.model_config["plan"]
        self.trainer = plan.trainer()

    def get_state(self, *_: Any, **__: Any) -> dict[str, Any]:
        return {}  # RLlib's conversion would round float64 statistics; `Trainer.snapshot` is exact


class ConvoyLearner(TorchLearner):
    def __init__(self, **arguments: Any) -> None:
        quieten_libraries()  # it may be in a process of its own
        super().__init__(**arguments)

    @property
    def trainer(self) -> Trainer:
        return self.module[DEFAULT_MODULE_ID].trainer

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        keep_freed_memory()
        torch.set_num_threads(self.config.plan.config.cluster.threads)
        count = max(self.config.num_learners, 1)
        self.trainer.start(self._device, ProcessGroup(count, torch.distributed.get_rank() if count > 1 else 0))
        for name, optimiser in self.trainer.named_optimisers.items():
            weights = list(optimiser.parameters.values())
            self.register_optimizer(module_id=module_id, optimizer_name=name, optimizer=optimiser.adam, params=weights)

    def _make_modules_ddp_if_necessary(self) -> None:
        """Not DDP: the trainer sums gradients and statistics itself, so a loss can call any network in any way."""

    def update(self, rollout: Rollout, env_steps: int) -> dict[str, float]:
        trainer = self.trainer
        seed = derive(self.config.plan.config.seed, Stream.UPDATES, trainer.peers.rank, env_steps)
        torch.default_generator.manual_seed(seed)
        if trainer.device.type != "cuda":
            return trainer.update(rollout, env_steps)
        torch.cuda.manual_seed_all(seed)
        return trainer.update(rollout, env_steps) | {devices.PEAK_MEMORY: devices.peak_memory(trainer.device)}

    def update_from(self, refs: Sequence[RolloutRef], env_steps: int) -> dict[str, float] | None:
        """`update` on this learner's share of the runners' rollouts. None, for all learners, if one is lost."""
        process_group = self.trainer.peers
        rollout = fetch_share(refs, process_group.rank, process_group.count)
        lost = rollout is None
        if process_group.count > 1:
            lost = bool(process_group.total(torch.tensor(int(lost), device=self.trainer.device)))
        return None if lost or rollout is None else self.update(rollout, env_steps)

    def compute_loss_for_module(self, **_: Any) -> torch.Tensor:
        raise TypeError("RLlib requires this method, but `update` hands the whole step to the trainer.")

    def actor_weights(self) -> dict[str, torch.Tensor]:
        return {name: tensor.cpu() for name, tensor in self.trainer.actors_to_save.state_dict().items()}

    def sampling_weights(self) -> dict[str, torch.Tensor]:
        """The actors' weights, and those of each frozen opponent. They stay on the device unless they travel."""
        weights = dict(self.trainer.actors.state_dict())
        for number, actors in enumerate(self.trainer.frozen_opponents, start=1):
            weights |= actors.state_dict(prefix=prefix_of(number))
        return {name: tensor.cpu() for name, tensor in weights.items()} if self.config.num_learners else weights

    def snapshot(self) -> dict[str, torch.Tensor]:
        return self.trainer.snapshot()

    def restore(self, snapshot: dict[str, torch.Tensor]) -> None:
        self.trainer.restore(snapshot)

    def replay_contents(self) -> Rollout | None:
        replay = getattr(self.trainer, "replay", None)
        return None if replay is None else replay.contents()

    def remember(self, sequences: Rollout) -> None:
        if (replay := getattr(self.trainer, "replay", None)) is not None:
            replay.add(sequences)
