"""The frozen opponents of `opponents=pool` and `opponents=fixed`, and how often each is met."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from convoy.config.schema import OpponentsConfig
from convoy.data.episodes import Episode
from convoy.data.layout import Layout
from convoy.data.seats import outcome
from convoy.sampling.opponents import SENT_AT, prefix_of

CHANCES = "opponent_chances"  # `League.chances`, among the weights
MEMORY_EPISODES = 500  # over which an opponent's score is a running mean
LEAST_CHANCE = 0.01  # beside the square of a score, so that a beaten opponent can show that it wins again


class League:
    """Prioritised fictitious self-play (Vinyals et al. 2019): an opponent's chance is the square of its score.

    It seats opponents through the same two hooks as a `Trainer`. The driver's league keeps the pool, and sends the
    members and their chances with the weights. A worker's league only draws.
    """

    chances: Tensor  # [1 + opponents] of self-play, of each place in the pool, and of each fixed opponent

    def __init__(self, config: OpponentsConfig, layout: Layout) -> None:
        self._config, self._teams = config, list(layout.grouping.teams.values())
        agents, sides = np.arange(layout.size), layout.grouping.learning_teams.values()
        self._other_sides = [torch.from_numpy(~np.isin(agents, layout.places[side])) for side in sides]  # each bool [N]
        self.members: list[dict[str, Tensor]] = []
        self.joined: list[int] = []  # the env steps of each
        self.scores: list[float] = []  # the share of games that each wins, with a half for a draw

    def opponent_count(self, config: Any) -> int:
        return self._config.size + len(self._config.runs)

    def draw_seats(self, config: Any, layout: Layout, env_steps: int) -> Tensor:
        """The learner takes one side, and one opponent all the others."""
        return torch.multinomial(self.chances, 1) * self._other_sides[torch.randint(len(self._other_sides), ())]

    def with_opponents(self, weights: dict[str, Tensor], env_steps: int) -> dict[str, Tensor]:
        """The learner's `weights`, which join the pool if it is time, and what the runners need to seat opponents."""
        config = self._config
        if not config.share:
            return weights
        if config.size and env_steps // config.every_env_steps > max(self.joined, default=-1) // config.every_env_steps:
            self._admit({name: tensor.detach().to("cpu", copy=True) for name, tensor in weights.items()}, env_steps)
        pool = torch.tensor(self.scores).square() + LEAST_CHANCE
        chances = torch.cat([pool / pool.mean(), torch.zeros(config.size - len(pool)), torch.ones(len(config.runs))])
        chances = torch.cat([torch.tensor([1 - config.share]), config.share * chances / chances.sum()])
        return weights | self._named_members() | {CHANCES: chances, SENT_AT: torch.tensor(env_steps)}

    def record(self, episodes: Sequence[Episode]) -> dict[str, float]:
        """Add each game's outcome to its metrics and to the opponent's score. Returns metrics of the pool."""
        for episode in episodes if self._config.share else ():
            if episode.seats is None or not (opponent := episode.seats.max()):
                continue
            result = outcome(episode.returns, np.flatnonzero(episode.seats == 0).tolist(), self._teams)
            episode.metrics.update({f"versus/{name}": value for name, value in result.items()})
            # A place in the pool changes hands, and a former member's games count for nobody.
            if (place := opponent - 1) < len(self.joined) and self.joined[place] <= episode.seated_at:
                self.scores[place] += (result["loss"] + result["draw"] / 2 - self.scores[place]) / MEMORY_EPISODES
        return {"pool/size": len(self.scores), "pool/best_score": max(self.scores)} if self.scores else {}

    def state(self) -> dict[str, Tensor]:
        counters = {"joined": torch.tensor(self.joined), "scores": torch.tensor(self.scores, dtype=torch.float64)}
        return self._named_members() | counters

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.joined, self.scores = (state[name][: self._config.size].tolist() for name in ("joined", "scores"))
        self.members = [
            {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}
            for prefix in map(prefix_of, range(1, len(self.joined) + 1))
        ]

    def _admit(self, weights: dict[str, Tensor], env_steps: int) -> None:
        """In a full pool it takes the place of the one that wins least."""
        place = len(self.members) if len(self.members) < self._config.size else self.scores.index(min(self.scores))
        slot = slice(place, place + 1)
        self.members[slot], self.joined[slot], self.scores[slot] = [weights], [env_steps], [0.5]

    def _named_members(self) -> dict[str, Tensor]:
        numbered = enumerate(self.members, start=1)
        return {prefix_of(number) + name: tensor for number, member in numbered for name, tensor in member.items()}
