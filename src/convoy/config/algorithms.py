"""Schemas of the `algo` group. An algorithm's YAML file names its own in `_schema_`."""

from typing import Annotated, ClassVar, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from convoy.config.section import Component, Count, Natural, NonNegative, Positive, Schedule, Section, Share

TargetRate: TypeAlias = Annotated[float, Field(gt=0, le=1)]


class AlgoConfig(Section):
    """What every algorithm has."""

    name: str
    target: str = Field(alias="_target_")
    schema_name: str = Field(alias="_schema_")
    batch_size: Count
    family: str | None = Field(None, exclude=True)  # it only selects tuned settings, and a run stores those instead


class TrainerConfig(AlgoConfig):
    """What every `Trainer` has."""

    reward: Literal["own", "team"]
    sequence_length: Count
    gamma: Share
    lr: Schedule
    max_grad_norm: Positive
    max_bad_updates: Count
    adam_epsilon: Positive = 1e-5
    whole_episodes: bool = False
    standardise_rewards: bool | Literal["centred"] = False
    lag: Annotated[int, Field(ge=0, le=1)] = 0
    shaping: Component | None = None
    head: Component | None = None
    loss: Component | None = None

    def sequence_steps(self, steps: int) -> int:
        """The length of the sequences that a rollout of so many `steps` is cut into."""
        return steps if self.whole_episodes else min(self.sequence_length, steps)

    def minibatch_steps(self, steps: int, copies: int) -> int:
        """The env steps of one gradient step, if a rollout has so many `steps` of each of `copies`."""
        return steps * copies


class MinibatchConfig(TrainerConfig):
    """Of a trainer that goes through its latest rollout in minibatches."""

    epochs: Count
    minibatches: Count

    def minibatch_steps(self, steps: int, copies: int) -> int:
        return steps * copies // self.minibatches

    @model_validator(mode="after")
    def _minibatches_hold_something(self) -> Self:
        if self.minibatches > self.batch_size:
            raise ValueError(f"algo.minibatches={self.minibatches} must be at most algo.batch_size={self.batch_size}.")
        return self


class CloningConfig(MinibatchConfig):
    """It reads no reward."""

    reward: Literal["own", "team"] = "team"
    gamma: Share = 1.0


class OnPolicyConfig(MinibatchConfig):
    gae_lambda: Share
    normalise_values: bool
    critic: Component
    pull: Schedule = Schedule.model_validate(0)
    reference_steps: Count = 200_000
    n_steps: Annotated[int, Field(ge=1, le=1000)] | None = None
    normalise_advantages: bool = True
    critic_lr: Schedule | None = None
    target_rate: TargetRate | None = None
    target_period: Count = 1


class A2CConfig(OnPolicyConfig):
    entropy: Schedule
    value_weight: NonNegative
    huber_delta: Positive
    loss: Component


class PPOConfig(A2CConfig):
    clip: Schedule


class TDConfig(TrainerConfig):
    """Of a trainer that learns action values from temporal differences."""

    without_mixer: ClassVar[str] = "algo.mixer=null"

    standardise_rewards: bool | Literal["centred"]

    @model_validator(mode="after")
    def _a_mixer_has_the_teams_reward(self) -> Self:
        if getattr(self, "mixer", None) and self.reward != "team":
            raise ValueError(
                f"A mixer learns the team's reward. Use algo.reward=team, or {self.without_mixer} for own rewards."
            )
        return self


class OffPolicyConfig(TDConfig):
    updates: Count
    minibatch_size: Count
    replay_size: Count
    warmup: Natural
    burn_in: Natural = 0
    target_period: Count
    target_rate: TargetRate

    def minibatch_steps(self, steps: int, copies: int) -> int:
        return self.minibatch_size * self.sequence_steps(steps)

    @model_validator(mode="after")
    def _replay_is_large_enough(self) -> Self:
        if self.replay_size < (least := max(self.batch_size, self.warmup)):
            raise ValueError(f"algo.replay_size must hold algo.batch_size and algo.warmup: make it {least} or more.")
        return self


class ActionValueConfig(TDConfig):
    bins: Annotated[int, Field(ge=2, le=1000)]
    td_lambda: Share
    epsilon: Schedule
    conservative: NonNegative = 0.0
    mixer: Component | None
    loss: Component

    @model_validator(mode="after")
    def _epsilon_is_a_probability(self) -> Self:
        if any(value > 1 for _, value in self.epsilon.root):
            raise ValueError("algo.epsilon is a probability: it must be at most 1.")
        return self


class QLearningConfig(ActionValueConfig, OffPolicyConfig):
    without_mixer = "algo=iql"

    double_q: bool


class PQNConfig(ActionValueConfig, MinibatchConfig):
    layer_norm: bool


class ActorCriticConfig(OffPolicyConfig):
    actor_lr: Schedule
    critic: Component
    critics: Annotated[int, Field(ge=1, le=16)]
    policy_delay: Count
    loss: Component


class SACConfig(ActorCriticConfig):
    temperature: Literal["auto"] | Schedule
    target_entropy: Share
    sequential: bool
    conservative: NonNegative = 0.0


class DDPGConfig(ActorCriticConfig):
    noise: Schedule
    target_noise: NonNegative
    score_penalty: NonNegative
    mixer: Component | None
