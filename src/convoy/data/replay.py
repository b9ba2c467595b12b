"""A preallocated ring of sequences, for off-policy algorithms."""

import torch
from torch import Tensor

from convoy.data.open_decisions import sequences_of_turns
from convoy.data.rollout import NO_LAST, Rollout, with_own_last
from convoy_envs.refusal import Refusal
from convoy_envs.trees import map_tree


class ReplayBuffer:
    """Holds about `capacity` env steps. Its sequences are the columns of one wide rollout."""

    def __init__(
        self, capacity: int, turn_based: bool = False, burn_in: int = 0, device: torch.device | str = "cpu"
    ) -> None:
        self.capacity, self.turn_based, self.burn_in, self.device = capacity, turn_based, burn_in, torch.device(device)
        self.sequences = 0
        self._store: Rollout | None = None
        self._next = 0  # the column to write

    @property
    def env_steps(self) -> int:
        return self.sequences * self._steps_in(self._store) if self._store else 0

    def cut(self, rollout: Rollout, steps: int) -> Rollout:
        """Cut a rollout into sequences of at most `steps` env steps.

        Each decision has its whole reward in one of them.
        """
        return sequences_of_turns(rollout, steps) if self.turn_based else rollout.sequences(steps, self.burn_in)

    def add(self, new: Rollout) -> None:
        """Take in sequences [L, B], in place of the oldest if need be."""
        new = new.to(self.device)
        store = self._store or self._allocate(new)
        if new.steps.extras.keys() != store.steps.extras.keys():
            raise Refusal(
                f"The replay holds the extra fields {list(store.steps.extras)}, but new steps have "
                f"{list(new.steps.extras)}. To resume with an empty replay, remove the checkpoint's replay files."
            )
        if new.length > store.length:  # a resumed run may have rollouts of another length
            new = self.cut(new, self._steps_in(store))
        elif new.length < store.length:
            older, self.sequences, self._next = self.contents(), 0, 0
            store = self._allocate(new)
            self.add(older)  # type: ignore[arg-type]
        if new.num_envs > store.num_envs:
            new = new.columns(torch.arange(new.num_envs - store.num_envs, new.num_envs))
        columns = (self._next + torch.arange(new.num_envs, device=self.device)) % store.num_envs
        new = with_own_last(*new)  # with just the `last` observations that this device keeps
        rows = self._rows_for_last(store, columns, len(new.last.alive))
        steps = new.steps._replace(last_row=torch.cat([rows, rows.new_tensor([NO_LAST])])[new.steps.last_row])

        map_tree(
            lambda ring, leaf: ring.index_copy_(1, columns, leaf), (store.frames, store.steps), (new.frames, steps)
        )
        map_tree(lambda pool, leaf: pool.index_copy_(0, rows, leaf), store.last, new.last)
        self._next = (self._next + new.num_envs) % store.num_envs
        self.sequences = min(self.sequences + new.num_envs, store.num_envs)

    def sample(self, count: int, device: torch.device | None = None) -> Rollout:
        """`count` sequences, drawn uniformly, on `device` or else where the replay is."""
        assert self._store is not None
        drawn = self._store.columns(self._column_of(torch.randint(self.sequences, (count,))))
        if device is None or device.type == self.device.type:
            return drawn
        # Compiled code needs fixed shapes, so on a GPU each step gets a `last` row. Zeros serve if none truncates.
        last = map_tree(lambda leaf: torch.cat([leaf, leaf.new_zeros(1, *leaf.shape[1:])]), drawn.last)
        return with_own_last(*drawn._replace(last=last).to(device))

    def contents(self) -> Rollout | None:
        """All sequences, oldest first: adding them to an empty replay makes an equal one."""
        if self._store is None or not self.sequences:
            return None
        return self._store.to(torch.device("cpu")).columns(self._column_of(torch.arange(self.sequences)))

    def _steps_in(self, sequences: Rollout) -> int:
        open_decisions = self.turn_based * sequences.frames.alive.shape[-1]
        return max(sequences.length - open_decisions - self.burn_in, 1)

    def _column_of(self, ranks_by_age: Tensor) -> Tensor:
        assert self._store is not None
        return (self._next - self.sequences + ranks_by_age) % self._store.num_envs

    def _rows_for_last(self, store: Rollout, columns: Tensor, count: int) -> Tensor:
        """Where the `count` last observations of the sequences in `columns` go."""
        if not columns.is_cpu:  # each step has a row of its own
            return (store.num_envs * torch.arange(store.length, device=self.device)[:, None] + columns).flatten()[
                :count
            ]
        # Truncations are rare, so they take the lowest free rows, and the other rows' memory is never touched.
        freed = store.steps.last_row[:, columns]
        self._last_in_use[freed[freed != NO_LAST]] = False
        rows = (~self._last_in_use).nonzero()[:count, 0]
        self._last_in_use[rows] = True
        return rows

    def _allocate(self, like: Rollout) -> Rollout:
        width = -(-self.capacity // self._steps_in(like))
        obs, steps = map_tree(lambda leaf: leaf.new_empty(len(leaf), width, *leaf.shape[2:]), (like.frames, like.steps))
        steps.last_row.fill_(NO_LAST)
        last = map_tree(lambda leaf: leaf.new_empty(width * like.length, *leaf.shape[1:]), like.last)
        if self.device.type != "cpu":  # there, rows that no step points to go through the networks too
            map_tree(Tensor.zero_, last)
        self._last_in_use = torch.zeros(width * like.length, dtype=torch.bool)
        self._store = Rollout(obs, steps, last)
        return self._store
