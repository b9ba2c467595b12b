"""`DroneRescue` in PyTorch. The axes are the original's, and a point is a last axis of x and y."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from convoy_envs import drone as rules
from convoy_envs.batch_env import Actions, EnvSpec, Sight
from convoy_envs.noise import uniform
from convoy_envs.tensor_env import TensorGame


class DroneWorld(NamedTuple):
    place: Tensor  # [E, N, 2]
    height: Tensor  # [E, N]
    targets: Tensor  # [E, T, 2]
    hidden: Tensor  # bool [E, T]
    waiting: Tensor  # bool [E, T] found, and not yet picked up
    unsearched: Tensor  # bool [E, C]


class TensorDroneRescue(TensorGame):
    def __init__(self, copies: int, spec: EnvSpec, **keys: Any) -> None:
        super().__init__(copies, spec, keys["max_cycles"])
        self._area_size, self._time_factor = float(keys["area_size"]), float(keys["time_factor"])
        self._drones, self._agents, self._targets = keys["n_drones"], len(spec.agents), keys["n_targets"]
        self._is_drone = torch.arange(self._agents) < self._drones  # [N]
        self._ceiling = torch.where(self._is_drone, rules.DRONE_CEILING, rules.OBSERVER_CEILING)
        self._other_drone = ~torch.eye(self._drones, dtype=torch.bool)
        self._cell_size, cells = rules.ground_cells(self._area_size)
        self._cells = torch.from_numpy(np.stack([cells.real, cells.imag], axis=-1)).float()  # [C, 2]

    def begin(self, keys: Tensor) -> DroneWorld:
        points = self._area_size * uniform(keys, self._agents + self._targets, 2)
        place, targets = points.split([self._agents, self._targets], dim=1)
        hidden, unsearched = (keys.new_ones(len(keys), n, dtype=torch.bool) for n in (self._targets, len(self._cells)))
        height = (rules.DRONE_CEILING * self._is_drone).expand(len(keys), -1)
        return DroneWorld(place, height, targets, hidden, ~hidden, unsearched)

    def advance(
        self, world: DroneWorld, actions: Actions, alive: Tensor, keys: Tensor
    ) -> tuple[DroneWorld, Tensor, Tensor]:
        drones = self._drones
        place, height, progress = self._fly(world, torch.where(alive[..., None], torch.cat(list(actions), dim=1), 0.0))
        crashed, flying = alive & self._is_drone & (height == 0), alive & (height > 0)  # [E, N]
        sight = torch.where(self._is_drone, rules.DRONE_SIGHT, rules.SIGHT_PER_HEIGHT * height)[..., None]  # [E, N, 1]

        distance = _length(world.targets[:, None] - place[:, :, None])  # [E, N, T]
        hidden, finds = _claim(world.hidden, flying[..., None] & (distance <= sight))
        to_cells = _length(self._cells - place[:, drones:, None])  # [E, O, C]
        unsearched, searches = _claim(world.unsearched, to_cells <= sight[:, drones:] - self._cell_size / math.sqrt(2))
        in_reach = flying[..., None] & (distance.square() + height[..., None].square() <= rules.REACH**2)
        waiting, pick_ups = _claim(world.waiting | (world.hidden & ~hidden), in_reach[:, :drones])

        reward = rules.PROGRESS_REWARD * progress + rules.CRASH_REWARD * crashed + rules.DISCOVERY_REWARD * finds
        reward = reward + torch.cat([rules.PICK_UP_REWARD * pick_ups, rules.CELL_REWARD * searches], dim=1)
        going_on = (hidden | waiting).any(1, keepdim=True) & flying[:, :drones].any(1, keepdim=True)
        world = DroneWorld(place, height, world.targets, hidden, waiting, unsearched & hidden.any(1, keepdim=True))
        return world, reward, crashed | ~going_on

    def _fly(self, world: DroneWorld, velocity: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The new places and heights, and the metres gained on the waypoint and on the ceiling."""
        move = self._time_factor * velocity.clamp(-rules.TOP_SPEED, rules.TOP_SPEED)  # [E, N, 3]
        place = (world.place + move[..., :2]).clamp(0, self._area_size)
        height = (world.height + move[..., 2]).clamp(min=0).minimum(self._ceiling)
        to_waypoint = self._to_waypoints(world)
        nearer = _length(to_waypoint) - _length(to_waypoint - (place - world.place))
        return place, height, nearer * (_length(to_waypoint) > 0) + height - world.height

    def _to_waypoints(self, world: DroneWorld) -> Tensor:
        """[E, N, 2], and 0 for an agent that has none."""
        drones, observers = world.place[:, : self._drones, None], world.place[:, self._drones :, None]
        to_targets = _shortest(world.targets[:, None] - drones, world.waiting[:, None])
        return torch.cat([to_targets, _shortest(self._cells - observers, world.unsearched[:, None])], dim=1)

    def look(self, world: DroneWorld) -> Sight:
        drones, place, to_waypoint = self._drones, world.place / self._area_size, self._to_waypoints(world)
        distance, height = _length(to_waypoint)[..., None], (world.height / self._ceiling)[..., None]  # [E, N, 1]
        remoteness = distance / (self._area_size * math.sqrt(2))
        own = torch.cat([2 * place - 1, height, to_waypoint / distance.clamp(min=1e-9), remoteness], dim=2)
        rescued = ~(world.hidden | world.waiting)
        mission = torch.stack([flags.float().mean(1) for flags in (world.waiting, rescued, world.unsearched)], dim=1)
        told = mission[:, None].expand(-1, self._agents, -1)  # [E, N, 3]

        flying = world.height[:, :drones] > 0  # [E, D]
        to_drones = (place[:, None, :drones] - place[:, :, None]) * flying[:, None, :, None]  # [E, N, D, 2]
        to_mate = _shortest(to_drones[:, :drones], flying[:, None] & self._other_drone)
        obs = [torch.cat([own[:, :drones], told[:, :drones, :2], to_mate], dim=2)]
        if self._agents > drones:
            obs.append(torch.cat([own, told, to_drones.flatten(2)], dim=2)[:, drones:])
        parts = (own, flying, world.targets / self._area_size, world.waiting, rescued, mission)
        state: Any = torch.cat([part.flatten(1).float() for part in parts], dim=1)
        return Sight(obs, state=state)

    def episode_metrics(self, world: DroneWorld) -> dict[str, Tensor]:
        flags = {"rescued": ~(world.hidden | world.waiting), "found": ~world.hidden}
        flags["crashed"] = world.height[:, : self._drones] == 0
        return {name: each.float().mean(1) for name, each in flags.items()}


def _length(offsets: Tensor) -> Tensor:
    return offsets.square().sum(-1).sqrt()


def _claim(unclaimed: Tensor, in_reach: Tensor) -> tuple[Tensor, Tensor]:
    """What stays `unclaimed` [E, X] after all take what is `in_reach` [E, n, X], and each one's share [E, n]."""
    claims = in_reach & unclaimed[:, None]
    claimants = claims.sum(1)
    return unclaimed & (claimants == 0), (claims / claimants.clamp(min=1)[:, None]).sum(2)


def _shortest(offsets: Tensor, wanted: Tensor) -> Tensor:
    """The shortest of the `wanted` offsets, [E, n, X, 2] to [E, n, 2], or 0 if none is wanted."""
    choice = torch.where(wanted, _length(offsets), math.inf).argmin(2)[..., None, None].expand(-1, -1, 1, 2)
    return offsets.gather(2, choice).squeeze(2) * wanted.any(2, keepdim=True)
