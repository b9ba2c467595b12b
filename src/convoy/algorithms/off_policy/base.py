"""What algorithms with a replay buffer share: the buffer, and the loop over updates."""

from collections.abc import Iterator

import torch
from torch import Tensor

from convoy.algorithms.base import Trainer, averaged
from convoy.algorithms.off_policy.temporal_difference import TDTrainer
from convoy.algorithms.process_group import ProcessGroup
from convoy.config.algorithms import OffPolicyConfig
from convoy.config.schema import ModelConfig
from convoy.data.layout import Layout
from convoy.data.replay import ReplayBuffer
from convoy.data.rollout import Rollout


class OffPolicy(TDTrainer):
    """Replays sequences [L, B], and moves target networks at `algo.target_rate`. A subclass writes `learn_from`."""

    config: OffPolicyConfig
    replay_on_device = True  # else in main memory; the plan decides by its size
    gradient_steps: Tensor

    def __init__(self, layout: Layout, model: ModelConfig, config: OffPolicyConfig) -> None:
        super().__init__(layout, model, config)
        self.register_buffer("gradient_steps", torch.zeros((), dtype=torch.long))

    def learn_from(self, sequences: Rollout, env_steps: int) -> Iterator[dict[str, Tensor]]:
        """One update on replayed `sequences` [L, B]. Yield the metrics of each gradient step."""
        raise NotImplementedError

    def extras(self, rollout: Rollout) -> dict[str, Tensor]:
        """Fields [T, E, ...] to store with a new rollout. They come back in `sequences.steps.extras`."""
        return {}

    def start(self, device: torch.device | str = "cpu", process_group: ProcessGroup = ProcessGroup()) -> Trainer:  # noqa: B008
        capacity = -(-self.config.replay_size // process_group.count)
        place = device if self.replay_on_device else "cpu"
        self.replay = ReplayBuffer(capacity, self.layout.spec.turn_based, self.config.burn_in, place)
        count = self.gradient_steps
        super().start(device, process_group)
        self.gradient_steps = count  # it stays on the CPU, since it is read at every step
        return self

    def learn(self, rollout: Rollout, env_steps: int) -> dict[str, float]:
        config = self.config
        # As in EPyMARL. Statistics of new play rise sooner when a team begins to succeed, and it then learns less.
        follows_the_replay = self.reward_moments.is_centred
        if not follows_the_replay:
            self.update_reward_scale(rollout)
        with torch.no_grad():
            rollout = rollout.with_extras(**self.extras(rollout))
        self.replay.add(self.replay.cut(rollout, config.sequence_steps(rollout.length)))
        _, stored = self.peers.share_of(self.replay.env_steps, self.device)

        logs: list[dict[str, Tensor]] = []
        for _ in range(config.updates if stored >= config.warmup else 0):
            sequences = self.replay.sample(-(-config.minibatch_size // self.peers.count), self.device)
            if follows_the_replay:
                self.update_reward_scale(sequences)
            logs += self.learn_from(self.with_afterlife(sequences, env_steps), env_steps)
            self.gradient_steps += 1
            if self.gradient_steps % config.target_period == 0:
                self.move_targets(config.target_rate)
        return averaged(logs) | {"replay_steps": stored}
