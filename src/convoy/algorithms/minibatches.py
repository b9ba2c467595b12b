"""Going through the latest rollout in shuffled minibatches, which several learners take shares of."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import repeat

import torch
from torch import nn

from convoy.algorithms.base import Trainer
from convoy.config.algorithms import MinibatchConfig
from convoy.config.schema import ModelConfig
from convoy.data.batches import TrainBatch, may_read
from convoy.data.layout import Layout
from convoy.data.rollout import cut
from convoy.models.rows import filled_up
from convoy_envs.trees import map_tree


class MinibatchTrainer(Trainer):
    config: MinibatchConfig

    def __init__(self, layout: Layout, model: ModelConfig, config: MinibatchConfig) -> None:
        super().__init__(layout, model, config)
        self.shuffling = torch.Generator()

    def seed_shuffling(self) -> None:
        """All learners shuffle alike, so that their parts add up to the minibatches of a single learner."""
        seed = torch.randint(2**62, ()) * (self.peers.rank == 0)
        self.shuffling.manual_seed(int(self.peers.total(seed.to(self.device)) if self.peers.count > 1 else seed))

    def minibatches(self, batch: TrainBatch) -> Iterator[TrainBatch]:
        """This learner's part of each minibatch of each epoch, as sequences [L, B]."""
        steps, own_envs = batch.valued.shape[:2]
        ours, num_envs = self.peers.share_of(own_envs, self.device)
        batch = cut(batch, steps, self.config.sequence_steps(steps) if self.actors.model.memory else 1)
        if self.config.minibatches == self.peers.count == 1:  # there is nothing to shuffle
            yield from repeat(self._without_padding(batch), self.config.epochs)
            return
        sequences, count = batch.valued.shape[1] // own_envs * num_envs, self.config.minibatches
        orders = (torch.randperm(max(sequences, count), generator=self.shuffling) for _ in range(self.config.epochs))
        indices = [index % sequences for order in orders for index in order.tensor_split(count)]  # repeats, if too few
        width = 1  # networks cannot run on nothing, and other learners may hold a whole minibatch
        if self.compiled.enabled:  # one width for all, which this learner's share exceeds less than once in 30,000
            size, share = len(indices[0]), own_envs / num_envs
            width = min(size, math.ceil(size * share + 4 * math.sqrt(size * share * (1 - share))))
        if num_envs > own_envs:
            places = ((index // num_envs, index % num_envs - ours.start) for index in indices)
            indices = [(start * own_envs + env_id)[(env_id >= 0) & (env_id < own_envs)] for start, env_id in places]
        padded = [nn.functional.pad(index, (0, max(width - len(index), 0))) for index in indices]
        for index, columns in zip(
            indices, torch.cat(padded).to(self.device).split(list(map(len, padded))), strict=True
        ):
            part = map_tree(partial(torch.index_select, dim=1, index=columns), batch)
            if len(index) < len(columns):
                part.valued[:, len(index) :] = False
            yield part

    def _without_padding(self, batch: TrainBatch) -> TrainBatch:
        """The sequences [L, B] that have something to learn from and a few more, where their number may vary."""
        if not self.config.whole_episodes or not may_read(batch.valued):
            return batch
        columns = filled_up(batch.valued.any(-1).any(0)).nonzero()[:, 0]
        if not len(columns):
            return batch
        return map_tree(lambda leaf: self.compiled.varying(leaf.index_select(1, columns), 1), batch)
