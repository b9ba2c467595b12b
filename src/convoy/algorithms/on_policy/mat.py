"""The Multi-Agent Transformer (Wen et al. 2022): PPO whose values come from the actor's own encoder."""

from typing import Any, Literal

from torch import Tensor, nn

from convoy.algorithms.losses import LossInputs
from convoy.algorithms.on_policy.ppo import PPO, loss_inputs
from convoy.config.algorithms import PPOConfig
from convoy.config.components import checked_arguments
from convoy.config.schema import ModelConfig
from convoy.data.batches import ObsBatch, TrainBatch, concat
from convoy.data.layout import Layout
from convoy.models.critics import CentralCritic
from convoy.models.layers import linear
from convoy.models.policies import Actor
from convoy.models.transformer_head import QUIET_GAIN, OrderedHead, projection
from convoy_envs.refusal import Refusal

INSTEAD = "Use algo.critic.input=state."


class EncoderCritic(nn.Module):
    """An MLP on what each policy's `OrderedHead` has encoded."""

    uses_state = False

    def __init__(self, layout: Layout, model: ModelConfig) -> None:
        super().__init__()
        width = model.memory or model.hidden[-1]
        self.hidden = nn.ModuleList(projection(width, width) for _ in layout.policies)
        self.outputs = nn.ModuleList(linear(width, 1, QUIET_GAIN) for _ in layout.policies)
        self.actors: list[Actor] = []  # the trainer lends them; in a plain list, their weights are not ours

    def output_layers(self) -> list[nn.Module]:
        return list(self.outputs)

    def forward(self, obs: ObsBatch, action: tuple[Tensor, ...]) -> Tensor:
        if not self.actors:
            raise Refusal(f"algo.critic.input=encoder needs a trainer that builds on {__name__}.MAT. {INSTEAD}")
        by_policy = zip(self.actors, obs.obs, obs.memory, strict=True)
        return self.values([actor(own, memory, obs.acting[..., actor.span])[0] for actor, own, memory in by_policy])

    def values(self, scores: list[Tensor]) -> Tensor:
        """From each policy's scores to [..., N]."""
        by_policy = zip(self.outputs, self.hidden, scores, strict=True)
        return concat([output(hidden(own[..., :-1])).squeeze(-1) for output, hidden, own in by_policy])


def critic(
    layout: Layout, model: ModelConfig, *, input: Literal["encoder", "state", "observations"], **keys: Any
) -> nn.Module:
    """The paper's critic, or a `CentralCritic`, which takes the other `keys`."""
    keys = checked_arguments(CentralCritic, keys | {"input": "state"}, "algo.critic", skip=2)
    if input != "encoder":
        keys["input"] = input
        return CentralCritic(layout, model, **keys)
    if keys["other_actions"]:
        raise Refusal(f"algo.critic.other_actions: the encoder sees no actions. {INSTEAD}")
    return EncoderCritic(layout, model)


class MAT(PPO):
    def __init__(self, layout: Layout, model: ModelConfig, config: PPOConfig) -> None:
        super().__init__(layout, model, config)
        for module in self.children():  # the critic, and any target of it
            if isinstance(module, EncoderCritic):
                module.actors = list(self.actors)
                if not isinstance(module.actors[0].head, OrderedHead):
                    raise Refusal(f"algo.critic.input=encoder needs a head that has one, such as MATHead. {INSTEAD}")

    def _loss_inputs(self, batch: TrainBatch) -> LossInputs:
        """One pass of the encoder serves the actions and the values."""
        if not isinstance(self.critic, EncoderCritic):
            return super()._loss_inputs(batch)
        obs, scores = batch.frames, self.actors.unroll(batch.frames)
        evaluated = (
            actor.head.evaluate_actions(own, actor.legal(mask, obs.acting[..., actor.span]), action)
            for actor, own, mask, action in zip(self.actors, scores, obs.action_mask, batch.action, strict=True)
        )
        log_prob, entropy = map(concat, zip(*evaluated, strict=True))
        return loss_inputs(batch, log_prob, entropy, self.critic.values(scores))
