"""Lets frozen opponents play some of the seats while sampling."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from convoy.data.batches import ObsBatch
from convoy.data.episodes import Episode
from convoy.data.seats import seated
from convoy.models.player import Decision, Player
from convoy.models.policies import Actors
from convoy_envs.batch_env import Actions, Controller, Flags, Step

SENT_AT = "sent_at"  # among the weights: the env steps at which they were sent


def prefix_of(opponent: int) -> str:
    """Of its tensors, among the weights that a worker gets."""
    return f"opponent_{opponent}."


class _Version(NamedTuple):
    """An opponent with the weights that it had at one time."""

    number: int  # its policy id
    player: Player
    plays: Tensor  # bool [E] the environments whose episodes began while it was the newest


class Opponents:
    """`draw_seats()` gives a new episode's policy ids [N]: 0 is the learner, and 1 to `count` are opponents.

    The last of them are the `fixed` controllers. The others are copies of `actors` with weights of their own, and an
    episode ends against the weights that it began with.
    """

    def __init__(
        self, actors: Actors, count: int, fixed: Sequence[Controller], num_envs: int, draw_seats: Callable[[], Tensor]
    ) -> None:
        self._actors, self._count, self._fixed, self._draw_seats = actors, count, fixed, draw_seats
        self._places = actors.layout.places
        self._versions: list[_Version] = []
        self._newest: dict[int, Player] = {}  # by policy id
        self.policy_id = torch.zeros(num_envs, actors.layout.size, dtype=torch.long)  # [E, N]
        self._sent_at, self._seated_at = 0, np.zeros(num_envs, np.int64)
        self._unseated = np.arange(num_envs)  # the environments whose episodes are about to begin
        self._ended: list[dict[str, Any]] = []

    def load(self, weights: Mapping[str, Tensor]) -> None:
        """The episodes that begin from now on meet these. A pool that is still filling up leaves some out."""
        self._sent_at = int(weights.get(SENT_AT, 0))
        for number in range(1, self._count + 1):
            prefix, newest = prefix_of(number), self._newest.get(number)
            own = {name.removeprefix(prefix): it for name, it in weights.items() if name.startswith(prefix)}
            if own and not (
                newest and all(own[name].cpu().equal(it) for name, it in newest.actors.state_dict().items())
            ):
                self._add_version(number, own)
        self._versions = [it for it in self._versions if it.player is self._newest[it.number] or it.plays.any()]

    def overrule(self, step: Step, obs: ObsBatch, decision: Decision) -> Decision:
        """The learner's `decision` on the `obs` of `step`, with the networks' actions in their seats."""
        if len(self._unseated):
            self._seat(self._unseated)
        actions, log_prob = [action.clone() for action in decision.action], decision.log_prob.clone()
        for number, player, plays in self._versions:
            seats = (self.policy_id == number) & plays[:, None]
            if player.actors.model.remembers:  # which needs every step of every environment
                envs, own = torch.arange(len(seats) * bool(seats.any())), player.see(step)
            else:
                envs, own = (seats & obs.acting).any(1).nonzero()[:, 0], obs
            if len(envs):
                theirs, seats = player.decide(own.at(envs)), seats[envs]
                for actor, action, new in zip(player.actors, actions, theirs.action, strict=True):
                    action[envs] = torch.where(seats[:, actor.span, None], new, action[envs])
                log_prob[envs] = torch.where(seats, theirs.log_prob, log_prob[envs])
        return Decision(tuple(actions), log_prob)

    def env_actions(self, step: Step, actions: Actions) -> Actions:
        """With the fixed controllers' actions in their seats."""
        for number, control in enumerate(self._fixed, start=self._count - len(self._fixed) + 1):
            if (seats := self.policy_id.numpy()[:, self._places] == number).any():
                actions = seated(self._actors.layout.spec, seats, control(step), actions)
        return actions

    def note_endings(self, episode_end: Flags) -> None:
        self._unseated = episode_end.nonzero()[0]
        for env in self._unseated:
            self._ended.append({"seats": self.policy_id.numpy()[env, self._places], "seated_at": self._seated_at[env]})

    def with_seats(self, episodes: Sequence[Episode]) -> list[Episode]:
        """`episodes` are those that have ended since the last call, in their order."""
        ended, self._ended = self._ended, []
        return [episode._replace(**seating) for episode, seating in zip(episodes, ended, strict=True)]

    def _add_version(self, number: int, weights: Mapping[str, Tensor]) -> None:
        actors, num_envs = deepcopy(self._actors).eval(), len(self.policy_id)
        actors.load_state_dict(weights)
        player = self._newest[number] = Player(actors, num_envs, next(iter(actors)).head.usual_exploration)
        player.freeze()
        self._versions.append(_Version(number, player, torch.zeros(num_envs, dtype=torch.bool)))

    def _seat(self, envs: np.ndarray) -> None:
        seats = torch.stack([self._draw_seats() for _ in envs])
        if seats.min() < 0 or seats.max() > self._count:
            raise ValueError(f"draw_seats must give ids from 0 to {self._count}, but gave {seats.tolist()}.")
        self.policy_id[envs], self._seated_at[envs] = seats, self._sent_at
        for number, player, plays in self._versions:
            plays.numpy()[envs] = player is self._newest[number]
