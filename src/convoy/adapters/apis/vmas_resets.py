"""Starts one copy of a VMAS scenario as its full reset would, and leaves the other copies alone.

VMAS's own `reset_world_at(index)` does neither in some scenarios. Random numbers are drawn here in the order of the
full reset, so a seed gives the episode that it gives in plain VMAS. Axes: E copies, L landmarks.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Spill(NamedTuple):
    """An attribute, [E, *shape], that the reset of one copy overwrites for all."""

    owner: Any
    name: str
    shape: tuple[int, ...]


class Resets:
    """What every scenario needs: placing one end of a joint moves and turns that joint in all copies."""

    def __init__(self, scenario: Any) -> None:
        self.scenario, self.world = scenario, scenario.world
        rods = [landmark.state for landmark in self.world.landmarks if landmark.is_joint]
        stiff = [joint for joint in self.world.joints if isinstance(joint.fixed_rotation, Tensor)]
        self.spills = [Spill(rod, name, shape) for rod in rods for name, shape in (("pos", (2,)), ("rot", (1,)))]
        self.spills += [Spill(joint, "fixed_rotation", (1,)) for joint in stiff]

    def start(self, index: int) -> None:
        kept = [self._by_copy(spill).clone() for spill in self.spills]
        self.scenario.reset_world_at(index)
        for spill, values in zip(self.spills, kept, strict=True):
            values[index] = self._by_copy(spill)[index]
            setattr(spill.owner, spill.name, values)

    def start_all(self) -> None:
        self.scenario.reset_world_at(None)

    def finish(self, started: Sequence[int]) -> None:
        """Called once these copies have started, before all copies are observed again."""

    def _by_copy(self, spill: Spill) -> Tensor:
        values = torch.as_tensor(getattr(spill.owner, spill.name), dtype=torch.float32, device=self.world.device)
        return values.expand(self.world.batch_dim, *spill.shape)


class BallTrajectory(Resets):
    def __init__(self, scenario: Any) -> None:
        super().__init__(scenario)
        self.spills.append(Spill(scenario, "pos_shaping", ()))


class Masses(Resets):
    def __init__(self, scenario: Any) -> None:
        super().__init__(scenario)
        self.spills += [Spill(agent, "mass", (1,)) for agent in self.world.agents]


class Crypto(Resets):
    """The scenario draws a key for each copy and keeps one, so the key depends on the copy's place in the batch."""

    def start(self, index: int) -> None:
        agents, device = self.world.agents, self.world.device
        key, secret = (torch.randint(0, 2, (self.world.dim_c,), device=device) for _ in range(2))
        places = [torch.empty(2, device=device).uniform_(-1, 1) for _ in agents]
        super().start(index)
        for agent, place in zip(agents, places, strict=True):
            agent.secret[index] = secret
            agent.set_pos(place, batch_index=index)
            if agent.speaker:
                agent.key[index] = key


class RoadTraffic(Resets):
    """Each observation is added to a history, from which the next reward takes the change in steering."""

    def finish(self, started: Sequence[int]) -> None:
        history = self.scenario.observations.past_action_steering.buffer  # a ring, [time, E, N]
        going_on = sorted(set(range(self.world.batch_dim)) - set(started))
        history[:, going_on] = history[:, going_on].roll(1, 0)  # so the new entry replaces its twin


class BatchedColour(Tensor):
    """[E, 3], in place of the one colour that a scenario repeats for its copies. VMAS can draw these."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]  # results are plain tensors

    def repeat(self, *sizes: Any) -> Tensor:
        return self.clone()


class Goal:
    """Stands in for a landmark, and is another one in each copy."""

    def __init__(self, world: Any) -> None:
        self._world, self._copies = world, torch.arange(world.batch_dim, device=world.device)
        self.chosen = torch.zeros_like(self._copies)  # [E]

    @property
    def state(self) -> SimpleNamespace:
        places = torch.stack([landmark.state.pos for landmark in self._world.landmarks])  # [L, E, 2]
        return SimpleNamespace(pos=places[self.chosen, self._copies])

    @property
    def color(self) -> BatchedColour:
        return torch.stack([landmark.color for landmark in self._world.landmarks])[self.chosen].as_subclass(
            BatchedColour
        )


class Goals(Resets):
    """MPE's scenarios hold a goal as one landmark for all copies, and draw it only when all are reset."""

    def __init__(self, scenario: Any, count: int, assign: Callable[..., None]) -> None:
        super().__init__(scenario)
        self._goals, self._assign = [Goal(self.world) for _ in range(count)], assign
        assign(self.world, *self._goals)

    def start(self, index: int) -> None:
        for goal in self._goals:
            goal.chosen[index] = int(torch.randint(len(self.world.landmarks), (1,)))
        super().start(index)

    def start_all(self) -> None:
        super().start_all()
        for goal in self._goals:
            goal.chosen.random_(len(self.world.landmarks))

    def finish(self, started: Sequence[int]) -> None:
        self._assign(self.world, *self._goals)


def _adversary(world: Any, goal: Goal) -> None:
    for agent in world.agents:
        agent.goal = goal
    grey, green = torch.tensor([[0.15, 0.15, 0.15], [0.25, 0.75, 0.25]], device=world.device)
    for number, landmark in enumerate(world.landmarks):
        landmark.color = torch.where(goal.chosen[:, None] == number, green, grey)


def _push(world: Any, goal: Goal) -> None:
    for agent in world.agents:
        agent.goal = goal
        if not agent.adversary:  # it observes its own colour, which tells the goal
            agent.color = (0.25 + 0.5 * torch.nn.functional.one_hot(goal.chosen + 1, 3)).as_subclass(BatchedColour)


def _reference(world: Any, *goals: Goal) -> None:
    for agent, goal in zip(world.agents, goals, strict=True):
        agent.goal_b, agent.goal_a.color = goal, goal.color


def _speaker_listener(world: Any, goal: Goal) -> None:
    speaker, listener = world.agents
    speaker.goal_b, listener.color = goal, goal.color + 0.45


_BY_MODULE: dict[str, Callable[[Any], Resets]] = {
    "vmas.scenarios.ball_trajectory": BallTrajectory,
    "vmas.scenarios.debug.het_mass": Masses,
    "vmas.scenarios.mpe.simple_adversary": lambda scenario: Goals(scenario, 1, _adversary),
    "vmas.scenarios.mpe.simple_crypto": Crypto,
    "vmas.scenarios.mpe.simple_push": lambda scenario: Goals(scenario, 1, _push),
    "vmas.scenarios.mpe.simple_reference": lambda scenario: Goals(scenario, 2, _reference),
    "vmas.scenarios.mpe.simple_speaker_listener": lambda scenario: Goals(scenario, 1, _speaker_listener),
    "vmas.scenarios.road_traffic": RoadTraffic,
}


def resets_for(scenario: Any) -> Resets:
    """A subclass of one of VMAS's scenarios is treated as that one is."""
    modules = (base.__module__ for base in type(scenario).__mro__)
    return next((_BY_MODULE[module] for module in modules if module in _BY_MODULE), Resets)(scenario)


def goals_for_all(scenario: Any) -> list[str]:
    """The agents' attributes that a reset points at one entity or another. They cannot differ between copies."""
    if isinstance(resets_for(scenario), Goals):
        return []
    entities, seen = scenario.world.entities, set()
    for _ in range(12):
        scenario.env_reset_world_at(None)
        for agent in scenario.world.agents:
            held = ((name, it) for name, it in vars(agent).items() if any(it is entity for entity in entities))
            seen |= {(agent.name, name.lstrip("_"), it.name) for name, it in held}
    counts = Counter((agent, name) for agent, name, _ in seen)
    return sorted({name for (_, name), count in counts.items() if count > 1})
