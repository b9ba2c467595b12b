"""The rules of mpe2's simple_spread (Lowe et al. 2017) in PyTorch. There are N agents and N landmarks."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from convoy_envs.batch_env import Actions, EnvSpec, Sight
from convoy_envs.noise import uniform
from convoy_envs.refusal import Refusal
from convoy_envs.tensor_env import TensorGame

SECONDS_A_STEP = 0.1
DAMPING = 0.25
THRUST = 5.0
TOUCHING = 0.3  # the distance between two agents' middles
CONTACT_FORCE = 100.0
CONTACT_MARGIN = 1e-3
DEFAULTS = {"N": 3, "local_ratio": 0.5, "max_cycles": 25, "continuous_actions": False}


class SpreadWorld(NamedTuple):
    """Each is [E, N, 2]."""

    position: Tensor
    velocity: Tensor
    landmarks: Tensor


class TensorSpread(TensorGame):
    def __init__(
        self, copies: int, spec: EnvSpec, *, kwargs: dict[str, Any] | None, max_steps: int | None, **keys: Any
    ) -> None:
        lacking = [f"env.kwargs.{key}" for key in kwargs or () if key not in DEFAULTS]
        lacking += [f"env.{key}" for key in ("max_agents", "metrics") if keys[key]]
        lacking += ["env.parallelizable=false"] * spec.turn_based
        if lacking:
            raise Refusal(f"env.backend=torch does not have {lacking[0]}. Remove it, or use env.backend=numpy.")
        settings = DEFAULTS | (kwargs or {})
        super().__init__(copies, spec, min(int(settings["max_cycles"]), max_steps or 2**62))
        self._agents, self._local_ratio = len(spec.agents), settings["local_ratio"]
        self._continuous = settings["continuous_actions"]
        everyone = torch.arange(self._agents)
        self._others = everyone[:-1] + (everyone[:-1] >= everyone[:, None])  # [N, N - 1]

    def begin(self, keys: Tensor) -> SpreadWorld:
        position, landmarks = (2 * uniform(keys, 2, self._agents, 2) - 1).unbind(1)
        return SpreadWorld(position, torch.zeros_like(position), landmarks)

    def advance(
        self, world: SpreadWorld, actions: Actions, alive: Tensor, keys: Tensor
    ) -> tuple[SpreadWorld, Tensor, Tensor]:
        # The actions are nothing, left, right, down and up.
        pushes = actions[0] if self._continuous else actions[0][..., None] == torch.arange(5, device=self.device)
        steering = pushes[..., 2::2].float() - pushes[..., 1::2].float()  # [E, N, 2]
        towards = self._to_others(world.position)  # [E, N, N - 1, 2]
        distance = _length(towards)[..., None].clamp(min=1e-12)
        overlap = torch.nn.functional.softplus(TOUCHING - distance, beta=1 / CONTACT_MARGIN)
        force = THRUST * steering - CONTACT_FORCE * (overlap * towards / distance).sum(2)
        position = world.position + SECONDS_A_STEP * world.velocity
        velocity = (1 - DAMPING) * world.velocity + SECONDS_A_STEP * force

        uncovered = _length(world.landmarks[:, None] - position[:, :, None]).amin(1).sum(1, keepdim=True)  # [E, 1]
        collisions = (_length(self._to_others(position)) < TOUCHING).sum(2)  # [E, N]
        reward = -(1 - self._local_ratio) * uncovered - self._local_ratio * collisions
        return SpreadWorld(position, velocity, world.landmarks), reward, torch.zeros_like(alive)

    def look(self, world: SpreadWorld) -> Sight:
        to_landmarks = (world.landmarks[:, None] - world.position[:, :, None]).flatten(2)
        to_others = self._to_others(world.position).flatten(2)
        silence = torch.zeros_like(to_others)  # in place of their messages
        obs: Any = torch.cat([world.velocity, world.position, to_landmarks, to_others, silence], dim=2)
        return Sight([obs], state=obs.flatten(1))

    def _to_others(self, position: Tensor) -> Tensor:
        return position[:, self._others] - position[:, :, None]


def _length(offsets: Tensor) -> Tensor:
    return offsets.square().sum(-1).sqrt()
