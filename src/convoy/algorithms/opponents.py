"""Lets frozen opponents play some of the seats while sampling."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from convoy.algorithms.league import OPPONENT
from convoy.data.batches import ObsBatch
from convoy.data.episodes import Episode
from convoy.data.layout import Layout
from convoy.data.seats import outcome, seated
from convoy.models.player import Decision, Player
from convoy.models.policies import Actors
from convoy_envs.batch_env import Actions, Controller, Step


class Opponents:
    """`draw_seats(count)` gives the policy ids [count, N] of new episodes: 0 is the learner, k is `actors[k - 1]`."""

    def __init__(self, actors: Sequence[Actors], copies: int, draw_seats: Callable[[int], Tensor]) -> None:
        self._players = [Player(each.eval(), copies, next(iter(each)).head.usual_exploration) for each in actors]
        self._draw_seats = draw_seats
        self.policy_id = draw_seats(copies)  # [E, N]

    def freeze(self) -> None:
        """Call it whenever their weights have changed."""
        for player in self._players:
            player.freeze()

    def overrule(self, step: Step, frames: ObsBatch, decision: Decision) -> Decision:
        """The learner's `decision` on the `frames` of `step`, with the opponents' actions in their seats."""
        if step.episode_end.any():
            self.policy_id[torch.tensor(step.episode_end)] = self._draw_seats(int(step.episode_end.sum()))
        actions, log_prob = [action.clone() for action in decision.action], decision.log_prob.clone()
        for number, player in enumerate(self._players, start=1):
            seats = self.policy_id == number
            if player.actors.model.memory:  # which needs every step of every copy
                copies, own = torch.arange(len(seats) * bool(seats.any())), player.see(step)
            else:
                copies, own = (seats & frames.acting).any(1).nonzero()[:, 0], frames
            if len(copies):
                theirs, seats = player.decide(own.at(copies)), seats[copies]
                for actor, action, new in zip(player.actors, actions, theirs.action, strict=True):
                    action[copies] = torch.where(seats[:, actor.span, None], new, action[copies])
                log_prob[copies] = torch.where(seats, theirs.log_prob, log_prob[copies])
        return Decision(tuple(actions), log_prob)

    def env_actions(self, step: Step, actions: Actions) -> Actions:
        """With those of opponents that are not networks like the learner's."""
        return actions

    def label(self, episodes: dict[int, Episode]) -> None:
        """Add metrics to those that have just ended, by copy."""


class LeagueOpponents(Opponents):
    """The learner takes one side, and one opponent all the others. The `fixed` ones are numbered after the `pool`."""

    def __init__(
        self,
        layout: Layout,
        pool: Sequence[Actors],
        fixed: Sequence[Controller],
        copies: int,
        chances: Callable[[], Tensor],
    ) -> None:
        self._layout, self._fixed, self._chances = layout, fixed, chances
        slots = np.arange(layout.size)[layout.order]
        self._places = slots.argsort()  # of the environment's slots, among the networks'
        self._others = torch.tensor(np.array([~np.isin(slots, it) for it in layout.grouping.learning_teams.values()]))
        super().__init__(pool, copies, self._seats)

    def env_actions(self, step: Step, actions: Actions) -> Actions:
        for number, control in enumerate(self._fixed, start=len(self._players) + 1):
            if (seats := self.policy_id.numpy()[:, self._places] == number).any():
                actions = seated(self._layout.spec, seats, control(step), actions)
        return actions

    def label(self, episodes: dict[int, Episode]) -> None:
        by_slot, teams = self.policy_id.numpy()[:, self._places], self._layout.grouping.teams.values()
        for copy, episode in episodes.items():
            if opponent := by_slot[copy].max():
                result = outcome(episode.returns, np.flatnonzero(by_slot[copy] == 0).tolist(), teams)
                episode.metrics.update({f"versus/{name}": it for name, it in result.items()}, **{OPPONENT: opponent})

    def _seats(self, count: int) -> Tensor:
        opponent = torch.multinomial(self._chances(), count, replacement=True)
        return opponent[:, None] * self._others[torch.randint(len(self._others), (count,))]
