"""What a checkpoint's critics and mixers say of one moment: `policy.values` and `policy.team_value`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from convoy.algorithms.base import Trainer
from convoy.algorithms.off_policy.q_learning import ActionValues
from convoy.config.components import locate
from convoy.config.locations import expose_user_envs
from convoy.data.batches import ObsBatch
from convoy.errors import note
from convoy.models.player import Player
from convoy.models.policies import Actors
from convoy.runs import tensor_files
from convoy.runs.tensor_files import LEARNER_FILE
from convoy_envs.batch_env import Actions, Step
from convoy_envs.refusal import Refusal
from convoy_envs.trees import map_tree

OUR_PARTS = ("convoy.algorithms.", "convoy.models.", "convoy.config.algorithms.")


class Values:
    """`config` is the run's saved one, and `actors` are the checkpoint's."""

    def __init__(self, checkpoint: Path, config: dict[str, Any], actors: Actors, trust: bool) -> None:
        self._trainer = trainer = _trainer(checkpoint, config["algo"], actors, trust)
        self._layout, self._mixers = actors.layout, getattr(trainer, "mixers", None)
        self._is_shared = config["shared_reward"] is True
        critic = getattr(trainer, "critic", None)
        self._values_actions = critic is None or getattr(critic, "sees_own_action", False)
        if trainer.config.standardise_rewards == "centred":
            note("This run centred its rewards, so its values are sums of rewards less their mean.")

    @torch.no_grad()
    def by_slot(self, player: Player, step: Step, state: Any) -> dict[int, Any]:
        """For each agent that acts, a number or an array over its options. The others act greedily."""
        trainer, layout = self._trainer, self._layout
        obs = self._seen(player, step, state)
        greedy = tuple(action[None] for action in player.act(obs.at(0), 0.0, None)[0].action)
        # A sum's terms are in the rewards' units as they are. Without a state, they are all that can be told.
        are_own = isinstance(trainer, ActionValues) and self._mixers and not (self._mixers.view and self._fits(obs))
        found = {}
        for index, policy in enumerate(layout.policies):
            for row, slot in ((row, slot) for row, slot in enumerate(policy.slots) if step.acting[0, slot]):
                team = next(number for number, members in enumerate(layout.teams) if layout.places[slot] in members)
                options = self._own_options(index, row) if self._values_actions else []
                action = [own.repeat(1, max(len(options), 1), 1, 1) for own in greedy]  # a column for each option
                for column, (choice, option, _) in enumerate(options):
                    action[index][0, column, row, choice] = option
                if are_own:
                    scores = trainer.actors.unroll(trainer.normalised(obs))[index].expand(-1, len(options), -1, -1)
                    own = (
                        trainer.reward_scale * list(trainer.actors)[index].head.value(scores, action[index])[0, :, row]
                    )
                    value = own + trainer.value_level / len(layout.teams[team])  # type: ignore[operator]
                else:
                    value = self._value(obs, action)[:, team if self._mixers else layout.places[slot]]
                value = value.double().numpy() / self._times_counted(team)
                legal = obs.action_mask[index][0, 0, row, [place for *_, place in options]].numpy()
                found[slot] = np.where(legal, value, -np.inf) if options else float(value[0])
        return found

    @torch.no_grad()
    def by_team(self, player: Player, step: Step, actions: Actions, state: Any) -> dict[str, float]:
        if not self._values_actions:
            raise Refusal(f"The critic of algo={self._trainer.config.name} values no actions. Use policy.values.")
        layout, obs = self._layout, self._seen(player, step, state)
        (value,) = self._value(obs, [torch.from_numpy(own)[None] for own in layout.policy_actions(actions)])
        found = {}
        for team, (name, members) in enumerate(zip(layout.grouping.teams, layout.teams, strict=True)):
            present = [team] if self._mixers else [it for it in members if obs.acting[0, 0, it]]
            is_one_return = self._trainer.config.reward == "team" or self._is_shared  # which each member estimates
            if present:
                total = value[present].mean() if is_one_return else value[present].sum()
                found[name] = float(total) / self._times_counted(team)
        return found

    def _own_options(self, index: int, row: int) -> list[tuple[int, int, int]]:
        """Each with its choice, its number in that, and its place in the policy's mask."""
        policy = self._layout.policies[index]
        codec = next(part.codec for part in policy.parts if row < part.span.stop)
        starts = np.cumsum((0, *policy.choices))
        return [(k, option, starts[k] + option) for k, size in enumerate(codec.choices) for option in range(size)]

    def _times_counted(self, team: int) -> int:
        """A team's reward is the sum over its members, but the return counts a shared one once."""
        return len(self._layout.teams[team]) if self._is_shared and self._trainer.config.reward == "team" else 1

    def _seen(self, player: Player, step: Step, state: Any) -> ObsBatch:
        """[1, 1]"""
        obs, space, moments = player.see(step), self._layout.spec.state_space, self._trainer.state_moments
        if state is not None and space is not None:
            flat = torch.tensor(np.asarray(state, np.float32).reshape(1, -1))
            if flat.shape[1] != space.shape[0]:
                raise Refusal(f"state has {flat.shape[1]} numbers, but that of training had {space.shape[0]}.")
            obs = obs._replace(state=flat)
        elif moments is not None and moments.count.all() and not moments.varies.any():  # as in a matrix game
            obs = obs._replace(state=moments.centre[None])
        return obs.without_padding(self._layout).at(None)

    def _fits(self, obs: ObsBatch) -> bool:
        return obs.state is not None or self._layout.spec.state_space is None or not self._trainer.uses_state

    def _value(self, obs: ObsBatch, action: list[Tensor]) -> Tensor:
        """[B, X] for actions [1, B, n, K + C] at one moment."""
        if not self._fits(obs):
            raise Refusal(f"algo={self._trainer.config.name} values the global state too. Pass state=env.state().")
        repeated = map_tree(lambda leaf: leaf.repeat_interleave(action[0].shape[1], dim=1), obs)
        return self._trainer.value(repeated, tuple(action))[0]


def _trainer(checkpoint: Path, algo: dict[str, Any], actors: Actors, trust: bool) -> Trainer:
    if not (checkpoint / LEARNER_FILE).exists():
        raise Refusal(f"{checkpoint} holds only what acting needs, since it lacks {LEARNER_FILE}.")
    if trust:
        expose_user_envs()
    for name in (name for name in _classes_in(algo) if not (trust or _is_ours(name))):
        raise Refusal(
            f"{checkpoint} names the class {name}, and importing it runs its code. "
            "If you trust the folder, load it with trust=True."
        )
    config = locate(algo["_schema_"], "algo._schema_").model_validate(algo)
    with torch.random.fork_rng(devices=[]):  # the caller's random stream is not ours to move
        trainer: Trainer = locate(config.target, "algo._target_")(actors.layout, actors.model, config).start()
        trainer.restore(tensor_files.load(checkpoint / LEARNER_FILE))
    return trainer.eval()


def _classes_in(node: Any) -> Iterator[str]:
    for key, branch in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield from [str(branch)] if key in ("_target_", "_schema_") else _classes_in(branch)


def _is_ours(name: str) -> bool:
    """It must be defined there, since a module also has the names that it imports."""
    return name.startswith(OUR_PARTS) and getattr(locate(name, "algo"), "__module__", "") == name.rpartition(".")[0]
