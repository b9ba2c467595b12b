"""DDPG (Lillicrap et al. 2016): IDDPG, MADDPG (Lowe et al. 2017), MATD3, and FACMAC (Peng et al. 2021) with a mixer."""

import torch
from torch import Tensor

from convoy.algorithms.off_policy.actor_critic import ActorCritic, lowest, q_values
from convoy.config.algorithms import DDPGConfig
from convoy.config.schema import ModelConfig
from convoy.data.batches import ObsBatch, concat
from convoy.data.layout import Layout
from convoy_envs.refusal import Refusal

MOST_TARGET_NOISE = 2.5  # deviations; 0.5 for the usual 0.2 (Fujimoto et al. 2018)


class DDPG(ActorCritic):
    config: DDPGConfig
    takes_exact_means = False

    def __init__(self, layout: Layout, model: ModelConfig, config: DDPGConfig) -> None:
        super().__init__(layout, model, config)
        self.mix_with(config.mixer, "algo=maddpg")
        if self.mixers and self.mixers.sees_actions:
            raise Refusal(f"algo.mixer needs each agent's best value, which algo={config.name} lacks. Use QMIX's.")
        self.target_actors = self.target_of(self.actors)
        self.target_mixers = self.target_of(self.mixers) if self.mixers else None
        self.add_optimiser("actor", self.actors, lr=config.actor_lr)

    @staticmethod
    def exploration(config: DDPGConfig, env_steps: int) -> float:
        return config.noise(env_steps)

    def next_value(self, obs: ObsBatch, env_steps: int | Tensor) -> Tensor:
        action, _ = self.target_actors.act(obs, exploration=0.0)
        if self.config.target_noise:  # so that the actors cannot profit from a narrow peak of the critics
            action = tuple(
                self._blurred(it, len(p.choices)) for it, p in zip(action, self.layout.policies, strict=True)
            )
        return lowest(q_values(self.target_critics, self.target_mixers, obs, action))

    def actor_terms(self, obs: ObsBatch, taken: tuple[Tensor, ...], env_steps: int | Tensor) -> dict[str, Tensor]:
        scores = self.actors.unroll(obs)
        by_policy = zip(self.actors, scores, obs.action_mask, strict=True)
        action, probabilities, _ = zip(*(it.head.draw(own, mask, None) for it, own, mask in by_policy), strict=True)
        if not getattr(next(iter(self.actors)).head, "replayed_others", True):
            taken = tuple(each.detach() for each in action)
        # Without a mixer, each agent improves its own action while the others keep theirs.
        (value,) = q_values([self.critics[0]], self.mixers, obs, taken, action, probabilities)
        value = self.teams.spread(value) if self.mixers else value
        size = concat([own.square().mean(-1) for own in scores])  # large scores saturate tanh and softmax
        return {"loss": self.config.score_penalty * size - value}

    def _blurred(self, action: Tensor, choices: int) -> Tensor:
        continuous = action[..., choices:]
        noise = self.config.target_noise * torch.randn_like(continuous).clamp(-MOST_TARGET_NOISE, MOST_TARGET_NOISE)
        return torch.cat([action[..., :choices], (continuous + noise).clamp(-1, 1)], dim=-1)
