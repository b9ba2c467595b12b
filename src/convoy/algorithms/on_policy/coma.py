"""COMA (Foerster et al. 2018): a policy gradient whose baseline averages the agent's own action out of a Q critic."""

from torch import Tensor

from convoy.algorithms.on_policy.ppo import PPO
from convoy.config.algorithms import A2CConfig
from convoy.config.schema import ModelConfig
from convoy.data.batches import ObsBatch
from convoy.data.layout import Layout
from convoy.data.rollout import cut
from convoy.models.counterfactual import require_counterfactual
from convoy_envs.refusal import Refusal


class COMA(PPO):
    """The critic values the actions that were taken, so its lambda-returns are those of SARSA."""

    needs_q_critic = True

    def __init__(self, layout: Layout, model: ModelConfig, config: A2CConfig) -> None:
        if any(policy.continuous for policy in layout.policies):
            raise Refusal(f"algo={config.name} sums over an agent's actions, so they must be discrete. Use algo=maa2c.")
        if config.lag:
            raise Refusal(f"algo={config.name} values the actions of the policy that sampled them. Use algo.lag=0.")
        super().__init__(layout, model, config)
        require_counterfactual(self.critic)

    def advantages(self, obs: ObsBatch, action: tuple[Tensor, ...], gae: Tensor) -> Tensor:
        return self.in_parts(self._counterfactual_advantages, obs, action)

    def _counterfactual_advantages(self, obs: ObsBatch, action: tuple[Tensor, ...]) -> Tensor:
        shape = obs.alive.shape
        obs, action = cut((obs, action), len(obs.alive), 1)  # each step from its own recorded memory
        by_policy = zip(self.actors, self.actors.unroll(obs), obs.action_mask, strict=True)
        probabilities = [actor.head.probabilities(scores, mask) for actor, scores, mask in by_policy]
        taken, baseline = self.critic(obs, action), self.critic(obs, action, probabilities=probabilities)
        return (self.in_rewards_units(taken) - self.in_rewards_units(baseline)).view(shape)
