"""What every algorithm has: actors, normalisers, optimisers, and a state that can be saved."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from convoy.algorithms.afterlife import LR as AFTERLIFE_LR
from convoy.algorithms.afterlife import Afterlife, paid_when_absent
from convoy.algorithms.compiling import Compiler
from convoy.algorithms.optimisers import Optimiser, backward
from convoy.algorithms.process_group import ProcessGroup
from convoy.config.components import build
from convoy.config.schema import ModelConfig
from convoy.config.section import Component, Schedule
from convoy.data.batches import ObsBatch, may_read
from convoy.data.layout import Layout
from convoy.data.rollout import POLICY_ID, Rollout
from convoy.data.teams import Teams
from convoy.data.timeline import Timeline, member_timeline, own_timeline
from convoy.models.body import Body
from convoy.models.normalisers import INPUT_LIMIT, RunningMeanStd
from convoy.models.policies import Actors, HeadChoice
from convoy.models.products import products_of
from convoy.models.rows import skipping_if_many_are_absent
from convoy_envs.refusal import Refusal

MAIN = "main"  # the optimiser of all weights that no other has
AFTERLIFE, SHAPING = "afterlife", "shaping"
SHAPING_LR = 3e-3
UPDATES_FOR_A_READ = 8  # which makes a GPU wait

Network = TypeVar("Network", bound=nn.Module)


class Trainer(nn.Module):
    """Learns from rollouts [T, E]. A subclass adds its networks and writes `learn`.

    Most algorithms are shorter on `OnPolicy` or `OffPolicy`. Any module in a trainer can log metrics by keeping
    them in a dict named `scalars`.
    """

    head: ClassVar[str] = "stochastic"  # or "value"; `algo.head` replaces it
    learns_from_sources: ClassVar[Sequence[str]] = ("env",)  # and "dataset", if it can do without its own actions
    compiled = Compiler()  # `self.compiled(function)` is compiled if the run's `cluster.compile` says so
    trains: Tensor

    def __init__(self, layout: Layout, model: ModelConfig, config: Any) -> None:
        super().__init__()
        self.layout, self.config = layout, config
        self.actors = Actors(layout, model, self.head_for(config))
        self.teams = Teams(layout.teams)
        state_space = layout.spec.state_space
        self.state_moments = RunningMeanStd(state_space.shape) if state_space and model.normalise_observations else None

        self.register_buffer("trains", torch.zeros(layout.size, dtype=torch.bool), persistent=False)  # [N]
        for policy, actor in zip(layout.policies, self.actors, strict=True):
            self.trains[policy.span] = policy.name in layout.grouping.trained
            if policy.name not in layout.grouping.trained:
                actor.requires_grad_(False)
        opponents = (copy.deepcopy(self.actors) for _ in range(self.opponent_count(config)))
        self.frozen_opponents = nn.ModuleList(opponents).requires_grad_(False)
        self.afterlife: Afterlife | None = None  # from when an agent is first paid after its end
        self._paid_when_absent: list[Tensor] = []  # in each update since the device was last read
        self._added_optimisers: dict[str, tuple[Any, set[str]]] = {}  # each one's settings, and its weights' names
        self._steps_with: dict[str, list[str]] = {}  # by optimiser, the others that descend on its losses too
        self._targets: list[tuple[nn.Module, nn.Module]] = []  # each with the network that it follows
        self.shaping = config.shaping and build(config.shaping.model_dump(), "algo.shaping", layout, model)
        if self.shaping is not None and list(self.shaping.parameters()):
            self.add_optimiser(SHAPING, self.shaping, lr=SHAPING_LR)

    def target_of(self, network: Network) -> Network:
        """A copy that follows `network` at each `move_targets`. Assign it to the trainer, so that it is saved."""
        target = copy.deepcopy(network).requires_grad_(False)
        self._targets.append((target, network))
        return target

    @torch.no_grad()
    def move_targets(self, rate: float, only: nn.Module | None = None) -> None:
        for target, online in self._targets:
            if only not in (None, target):
                continue
            weights: list[Tensor] = list(target.parameters())
            if weights:
                torch._foreach_lerp_(weights, list(online.parameters()), rate)
            for old, new in zip(target.buffers(), online.buffers(), strict=True):
                old.copy_(new)

    def add_optimiser(
        self,
        name: str,
        *parts: nn.Module | nn.Parameter,
        lr: Schedule | float | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        """Give some of the trainer's modules or parameters an optimiser of their own. Call it in the constructor.

        `lr` and `max_grad_norm` default to the config's. All other weights belong to the optimiser `main`.
        Optimisers named `actor:0`, `actor:1` and so on are logged together, as `actor`.
        """
        wanted = {
            weights for part in parts for weights in (part.parameters() if isinstance(part, nn.Module) else [part])
        }
        names = {key for key, weights in self.named_parameters() if weights in wanted}
        if len(names) < len(wanted):
            raise Refusal(f"Optimiser {name!r} has weights that would not be saved. Assign them to the trainer first.")
        if name in (MAIN, *self._added_optimisers):
            raise Refusal(f"There is already an optimiser named {name!r}. Choose another name.")
        for other, (_, taken) in self._added_optimisers.items():
            if shared := names & taken:
                raise Refusal(f"The optimisers {other!r} and {name!r} both have {min(shared)}. Give it to one of them.")
        schedule = lr if lr is None or isinstance(lr, Schedule) else Schedule.model_validate(lr)
        settings = {"lr": schedule, "max_grad_norm": max_grad_norm}
        config = self.config.model_copy(update={key: value for key, value in settings.items() if value is not None})
        self._added_optimisers[name] = config, names

    def start(self, device: torch.device | str = "cpu", process_group: ProcessGroup = ProcessGroup()) -> "Trainer":  # noqa: B008
        """Move to `device` and set up what learning needs."""
        self.device, self.peers = torch.device(device), process_group
        self.to(device)
        added = self._added_optimisers
        rest = dict(self.named_parameters()).keys() - {key for _, names in added.values() for key in names}
        by_name = {MAIN: (self.config, rest), **added}
        self.named_optimisers = {
            name: Optimiser(self, config, process_group, own) for name, (config, own) in by_name.items()
        }
        self.optimiser = self.named_optimisers[MAIN]
        return self

    def use_uniform_weights(self) -> None:
        """Draw the layers' first weights anew, as PyTorch does by default."""
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Conv2d | nn.GRUCell):
                module.reset_parameters()
        self.move_targets(1.0)
        for opponent in self.frozen_opponents:
            opponent.load_state_dict(self.actors.state_dict())

    def use_bfloat16(self) -> None:
        """In encoders and hidden layers. Weights, heads and losses stay in float32."""
        for module in self.modules():
            if isinstance(module, Body):
                module.in_bfloat16 = True

    def optimise(self, terms: Mapping[str, Tensor], env_steps: int, optimiser: str = MAIN) -> dict[str, Tensor]:
        """One gradient step on `terms["loss"]`. Returns the metrics to log, as NAME/KEY for an added optimiser."""
        names = [optimiser, *self._steps_with.get(optimiser, ())]
        chosen = [self.named_optimisers[name] for name in names]
        metrics: dict[str, Tensor] = {}
        backward(terms, chosen)
        for name, each in zip(names, chosen, strict=True):
            own = each.apply(terms, each.config.lr(env_steps))
            metrics |= {_prefix(optimiser if key in terms else name) + key: value for key, value in own.items()}
        self.compiled.next_step()
        return metrics

    @property
    def on_policy(self) -> bool:
        return self.head == "stochastic"

    @property
    def uses_state(self) -> bool:
        """Whether the environment must supply its global state, which can be costly."""
        return True

    @property
    def actors_to_save(self) -> Actors:
        """Those that evaluations and `convoy.load` act with."""
        return self.actors

    # Runners have no trainer, so what they need to know is asked of the class.

    @classmethod
    def head_for(cls, config: Any) -> HeadChoice:
        return config.head.model_dump() if isinstance(config.head, Component) else cls.head

    @staticmethod
    def learns_in_turn(config: Any) -> bool:
        """Whether the agents are updated one after another. By default each then has a policy of its own."""
        return False

    @staticmethod
    def opponent_count(config: Any) -> int:
        """How many `frozen_opponents` there are. Each starts as a copy of the actors, and can load other weights."""
        return 0

    @staticmethod
    def draw_seats(config: Any, layout: Layout, env_steps: int) -> Tensor:
        """long [N] who plays each seat in a new episode: 0 is the learner, and k is `frozen_opponents[k - 1]`."""
        return torch.zeros(layout.size, dtype=torch.long)

    @staticmethod
    def exploration(config: Any, env_steps: int) -> float:
        """What the actors' heads get while sampling."""
        return 1.0

    def learn(self, rollout: Rollout, env_steps: int) -> dict[str, float]:
        """Update the networks from a rollout without padding, and return metrics to log."""
        raise NotImplementedError

    def value(self, obs: ObsBatch, action: tuple[Tensor, ...]) -> Tensor:
        """[L, B, N] the learned value of `obs` [L, B], in the rewards' own units. With a mixer it is [L, B, teams].

        `obs` is not normalised. A V critic ignores each agent's own `action`.
        """
        raise Refusal(f"algo={self.config.name} gives no values, since its trainer has no method `value`.")

    def update(self, rollout: Rollout, env_steps: int) -> dict[str, float]:
        """One iteration's learning. `env_steps` were taken before `rollout`."""
        self.train()
        rollout = rollout.to(self.device).without_padding(self.layout)
        # A policy gradient needs the inputs that sampling had, so its normalisers are updated afterwards.
        if not self.on_policy:
            self._update_normalisers(rollout)
        rollout, of_shaping = self._shaped(rollout, env_steps)
        self._notice_rewards_for_the_dead(rollout)
        rows = self.config.minibatch_steps(rollout.length, rollout.num_envs) * self.layout.size
        with skipping_if_many_are_absent(rollout.frames.alive), products_of(rows * max(self.actors.model.hidden) ** 2):
            metrics = self.learn(rollout, env_steps) | of_shaping
        if self.on_policy:
            self._update_normalisers(rollout)
        for name, optimiser in self.named_optimisers.items():
            if optimiser.parameters and metrics.get(f"{_prefix(name)}skipped_updates", 1):
                optimiser.raise_if_diverged()
        scalars = (getattr(module, "scalars", {}) for module in reversed(list(self.modules())))
        metrics |= _read({name: x for own in scalars for name, x in own.items()})  # of two alike, the actors' is kept
        return metrics | {f"{_prefix(name)}lr": it.config.lr(env_steps) for name, it in self.named_optimisers.items()}

    def learning_seats(self, rollout: Rollout) -> Tensor:
        """bool [T, E, N] the seats that were played by a policy that learns."""
        policy_id = rollout.steps.extras.get(POLICY_ID)
        return self.trains.expand_as(rollout.steps.reward) if policy_id is None else self.trains & (policy_id == 0)

    def timeline(self, rollout: Rollout) -> Timeline:
        """Each agent's decisions and the rewards that it learns from."""
        return member_timeline(rollout, self.teams) if self.config.reward == "team" else own_timeline(rollout)

    def with_afterlife(self, rollout: Rollout, env_steps: int, steps: int = 1) -> Rollout:
        """`rollout` with what the dead are still owed in its rewards. Their critic first takes `steps` on it."""
        if self.afterlife is None:
            return rollout
        seen = self._as_seen(rollout)
        target, valued = self.afterlife.targets(seen, self.peers)
        for _ in range(steps):
            self.optimise({"loss": self.afterlife.loss(seen, target, valued, self.peers)}, env_steps, AFTERLIFE)
        reward = rollout.steps.reward + self.afterlife.to_come(seen)
        return rollout._replace(steps=rollout.steps._replace(reward=reward))

    def _as_seen(self, rollout: Rollout) -> Rollout:
        return rollout._replace(frames=self.normalised(rollout.frames), last=self.normalised(rollout.last))

    def _shaped(self, rollout: Rollout, env_steps: int) -> tuple[Rollout, dict[str, float]]:
        """With the rewards of `algo.shaping`, and its metrics."""
        if self.shaping is None:
            return rollout, {}
        terms, paid = dict(self.shaping(self._as_seen(rollout), env_steps)), rollout.steps.reward
        if getattr(reward := terms.pop("reward", None), "shape", None) != paid.shape:
            raise Refusal(f"algo.shaping must return a dict whose reward has the rollout's shape, {list(paid.shape)}.")
        logged = {f"{SHAPING}/{name}": it for name, it in (terms | {"change": (reward - paid).mean()}).items()}
        if "loss" in terms and SHAPING in self.named_optimisers:
            logged |= self.optimise(terms, env_steps, SHAPING)
        return rollout._replace(steps=rollout.steps._replace(reward=reward.detach().float())), averaged([logged])

    def _notice_rewards_for_the_dead(self, rollout: Rollout) -> None:
        if self.afterlife is not None or self.config.reward != "own":  # a team's value includes them anyway
            return
        self._paid_when_absent.append(paid := self.peers.total(paid_when_absent(rollout)))
        if may_read(paid) or len(self._paid_when_absent) == UPDATES_FOR_A_READ:
            if sum(self._paid_when_absent):
                self._value_the_dead()
            self._paid_when_absent.clear()

    def _value_the_dead(self) -> None:
        if self.afterlife is None:
            self.afterlife = Afterlife(self.layout, self.actors.model, self.config.gamma).to(self.device)
            self.add_optimiser(AFTERLIFE, self.afterlife, lr=AFTERLIFE_LR)
            config, names = self._added_optimisers[AFTERLIFE]
            self.named_optimisers[AFTERLIFE] = Optimiser(self, config, self.peers, names)

    def normalised(self, obs: ObsBatch) -> ObsBatch:
        policy_obs = tuple(actor.normaliser(policy_obs) for actor, policy_obs in zip(self.actors, obs.obs, strict=True))
        if obs.state is None or self.state_moments is None:
            return obs._replace(obs=policy_obs)
        return obs._replace(obs=policy_obs, state=self.state_moments(obs.state).clamp(-INPUT_LIMIT, INPUT_LIMIT))

    def _update_normalisers(self, rollout: Rollout) -> None:
        obs, fresh = rollout.frames.at(slice(-1)), ~rollout.steps.carried[..., None]  # [T, E], [T, E, 1]
        present = obs.alive & fresh & self.learning_seats(rollout)
        for actor, policy_obs in zip(self.actors, obs.obs, strict=True):
            actor.normaliser.update(policy_obs, present[..., actor.span], self.peers.total)
        if obs.state is not None and self.state_moments is not None:
            self.state_moments.update(obs.state.flatten(0, 1), fresh.flatten(0, 1), self.peers.total)

    def adopt(self, weights: Mapping[str, Tensor]) -> None:
        """Start from some or all of the weights of another run's actors."""
        self.actors.load_state_dict(weights, strict=False)
        self.move_targets(1.0)

    def snapshot(self) -> dict[str, Tensor]:
        """A copy on the CPU of everything that learning has changed, except the replay."""
        adam = {key: value for each in self.named_optimisers.values() for key, value in each.state_dict().items()}
        parts = {"network": self.state_dict(), "optimiser": adam}
        return {
            f"{part}/{name}": tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
            for part, tensors in parts.items()
            for name, tensor in tensors.items()
        }

    def restore(self, snapshot: Mapping[str, Tensor]) -> None:
        def part(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): tensor for name, tensor in snapshot.items() if name.startswith(prefix)}

        if part(f"network/{AFTERLIFE}."):
            self._value_the_dead()
        try:
            self.load_state_dict(part("network/"))
        except RuntimeError as error:
            raise Refusal(
                f"The checkpoint is of other networks than this config's. Use a new run_dir. {error}"
            ) from None
        for optimiser in self.named_optimisers.values():
            optimiser.load_state_dict(part("optimiser/"))


def _prefix(optimiser: str) -> str:
    return "" if optimiser == MAIN else f"{optimiser.partition(':')[0]}/"


def averaged(logs: Iterable[Mapping[str, Tensor]]) -> dict[str, float]:
    """The mean of each metric over an iteration's gradient steps, in one read. NaN counts as missing."""
    by_name = defaultdict(list)
    for log in logs:
        for name, value in log.items():
            by_name[name].append(torch.as_tensor(value))
    means = _read({name: torch.stack(values).float().nanmean() for name, values in by_name.items()})
    return {name: mean for name, mean in means.items() if not math.isnan(mean)}


def _read(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Those that are on a GPU come back together."""
    there = {name: x.detach().double().reshape(()) for name, x in metrics.items() if not getattr(x, "is_cpu", True)}
    values = dict(zip(there, torch.stack(list(there.values())).tolist(), strict=True)) if there else {}
    return {name: values[name] if name in values else float(torch.as_tensor(x).detach()) for name, x in metrics.items()}
