"""The typed form of a whole config."""

import os.path
import re
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

import pydantic
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BeforeValidator, Field, SerializeAsAny, field_validator, model_validator
from pydantic_core import to_jsonable_python

from convoy.config.algorithms import AlgoConfig
from convoy.config.cluster import ClusterConfig
from convoy.config.components import locate, with_absolute_files
from convoy.config.locations import SHIPPED_SCHEME, expose_user_envs, lasting
from convoy.config.messages import explain
from convoy.config.search import SearchConfig
from convoy.config.section import Component, Count, Natural, NonNegative, Positive, Section, Share
from convoy.stored.read import CONFIG, StoredConfig
from convoy_envs.refusal import Refusal

Mode: TypeAlias = Literal["train", "check", "eval", "diagnose", "export", "report", "tournament", "tune"]
Width: TypeAlias = Annotated[int, Field(ge=1, le=16_384)]

ARTIFACT_SCHEME = "wandb://"


class EnvConfig(Component):
    name: str
    copies: Count | None
    baselines: list[str]
    view: Literal["parallel", "aec"] | None

    @model_validator(mode="before")
    @classmethod
    def _anchor_files(cls, given: Any) -> Any:
        return with_absolute_files(given) if isinstance(given, dict) else given


class WrappersConfig(Section):
    name: str
    stack: list[Any]


class GroupingConfig(Section):
    name: str
    policies: Any  # convoy.data.grouping checks these three against the environment's agents
    teams: Any
    train: Any


class ModelConfig(Section):
    name: str
    hidden: Annotated[list[Width], Field(min_length=1, max_length=64)]
    activation: Literal["tanh", "relu", "elu", "silu"]
    memory: Annotated[int, Field(ge=0, le=16_384)]
    images: Literal["auto", "never", "always"]
    agent_id: bool
    normalise_observations: bool
    encoder: Component
    policy: Component = Component(_target_="convoy.models.policies.Actor")  # also for model files without the key
    layer_norm: bool = False
    init: Literal["orthogonal", "uniform"] = "orthogonal"
    last_action: bool = False
    communication: Component | None = None

    @property
    def remembers(self) -> bool:
        """Whether an agent carries anything from one step to the next."""
        return bool(self.memory) or self.last_action


def _as_contenders(given: Any) -> Any:
    """A list, in which folders are absolute so that the run opens from anywhere. One entry may stand alone."""
    entries = [given] if isinstance(given, str | int) else given
    if not isinstance(entries, list):
        return entries
    paths = (os.path.expanduser(str(entry)) for entry in entries)  # noqa: PTH111  (Path's raises for an unknown user)
    return [str(Path(it).absolute()) if os.path.isfile(f"{it}/{CONFIG}") or "/" in it else it for it in paths]  # noqa: PTH113


Contenders: TypeAlias = Annotated[list[str], Field(max_length=64), BeforeValidator(_as_contenders)]


class OpponentsConfig(Section):
    name: str = "self"
    runs: Contenders = []  # noqa: RUF012 - pydantic copies it
    share: Share = 0.0
    size: Annotated[int, Field(ge=0, le=256)] = 0
    every_env_steps: Count = 100_000

    @model_validator(mode="after")
    def _they_get_to_play(self) -> Self:
        if (self.runs or self.size) and not self.share:
            raise ValueError("With opponents.share=0 they would never play. Use opponents=fixed or opponents=pool.")
        return self


class StopConfig(Section):
    env_steps: Natural | None
    seconds: NonNegative | None
    iterations: Natural | None
    mean_return: float | None = Field(alias="return")


class EvalConfig(Section):
    name: str | None = None
    episodes: Annotated[int, Field(ge=0, le=1_000_000)]
    greedy: bool | Literal["auto"]
    opponents: Contenders | None = None
    every_env_steps: Count | None
    at_start: bool = False
    selection_episodes: Annotated[int, Field(ge=1, le=1_000_000)]
    max_steps: Count | Literal["auto"]
    checkpoint: str
    record: bool = False
    video: bool
    video_format: Literal["gif", "mp4"]
    video_fps: Annotated[int, Field(ge=1, le=50)]  # browsers slow a faster GIF down
    video_frames: Annotated[int, Field(ge=2)]

    @field_validator("name")
    @classmethod
    def _names_a_folder(cls, name: str | None) -> str | None:
        if name is not None and not (re.fullmatch(r"[^./\\\0][^/\\\0]*", name) and len(name.encode()) <= 200):
            raise ValueError("it names a folder, so it has no slash, no dot at its start, and at most 200 bytes")
        return name

    @property
    def folder(self) -> Path:
        """Within the run's."""
        return Path("eval") if self.name is None else Path("evals", self.name)


class ReportConfig(Section):
    metric: str | None
    goal: Literal["max", "min"] | None
    labels: dict[str, str] = Field(default_factory=dict)
    scores: list[str] = Field(default_factory=list)
    width: Literal["one_column", "two_columns"] | Annotated[float, Field(ge=2.5, le=20)] = "two_columns"
    panels: Annotated[list[Literal["steps", "seconds"]], Field(min_length=1, max_length=2)] = ["steps", "seconds"]  # noqa: RUF012

    @field_validator("scores", "panels", mode="before")
    @classmethod
    def _as_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given


class CheckpointConfig(Section):
    seconds: NonNegative
    keep: Count
    keep_every: Count | None
    metric: str
    goal: Literal["max", "min"]
    replay: bool


class LimitsConfig(Section):
    memory_gb: Positive | None
    gpu_memory_gb: Positive | None = None
    hang_seconds: Annotated[float, Field(gt=0, le=4e9)] | None  # twice that is the most that a timer takes


class WandbConfig(Section):
    mode: Literal["auto", "online", "offline", "disabled"]
    project: str
    entity: str | None
    group: str | None
    tags: list[str]
    log_checkpoint: bool = False


class Config(Section):
    mode: Mode
    seed: Natural
    run_dir: Path | None
    init_from: Path | str | None  # a folder, or the address of a shipped policy or a W&B artifact
    dataset: Path | None = None
    force: bool
    trust: bool = False
    shared_reward: bool | Literal["auto"] = "auto"
    use_tuned: bool
    runs: Path | None
    group_by: list[str] | None
    env: EnvConfig
    wrappers: WrappersConfig
    grouping: GroupingConfig
    algo: SerializeAsAny[AlgoConfig]
    model: ModelConfig
    opponents: OpponentsConfig = OpponentsConfig()
    cluster: ClusterConfig
    search: SearchConfig
    stop: StopConfig
    eval: EvalConfig
    report: ReportConfig
    checkpoint: CheckpointConfig
    limits: LimitsConfig
    wandb: WandbConfig
    callbacks: dict[str, Component | None] = Field(default_factory=dict)

    @field_validator("run_dir", "runs", mode="before")
    @classmethod
    def _as_path(cls, given: Any) -> Any:
        if given is not None and (not str(given).strip() or "\0" in str(given)):
            raise ValueError("it must be a folder's path, or null")
        return None if given is None else Path(str(given)).expanduser()  # run_dir=7 arrives as a number

    @field_validator("run_dir", "runs")
    @classmethod
    def _outlasting_a_ray_job(cls, folder: Path | None) -> Path | None:
        return folder and lasting(folder)

    @field_validator("dataset", mode="before")
    @classmethod
    def _opening_from_anywhere(cls, given: Any) -> Any:
        return (path := cls._as_path(given)) and path.absolute()

    @field_validator("init_from", mode="before")
    @classmethod
    def _as_path_or_artifact(cls, given: Any) -> Any:
        if str(given).startswith(SHIPPED_SCHEME):
            return given
        if not str(given).startswith(ARTIFACT_SCHEME):
            return cls._as_path(given)
        if not re.fullmatch(r"([^/:]+/){1,2}[^/:]+:[^/:]+", given.removeprefix(ARTIFACT_SCHEME)):
            raise ValueError(f"a W&B artifact is written {ARTIFACT_SCHEME}ENTITY/PROJECT/NAME:ALIAS")
        return given

    @field_validator("group_by", mode="before")
    @classmethod
    def _as_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @field_validator("algo", mode="before")
    @classmethod
    def _by_its_own_schema(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and "_schema_" in given):
            return given
        schema = locate(str(given["_schema_"]), "algo._schema_")
        if not (isinstance(schema, type) and issubclass(schema, AlgoConfig)):
            raise Refusal(f"algo._schema_={given['_schema_']} must be a subclass of {AlgoConfig.__name__}.")
        return schema.model_validate(given)

    def plain(self) -> dict[str, Any]:
        """As data that YAML holds. A dump for JSON would turn keys into text, and infinity into null."""
        return _with_paths_as_text(self.model_dump())


def _with_paths_as_text(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _with_paths_as_text(branch) for key, branch in node.items()}
    if isinstance(node, list | tuple):
        return [_with_paths_as_text(branch) for branch in node]
    return (
        node if isinstance(node, str | bytes | int | float) and not isinstance(node, Enum) else to_jsonable_python(node)
    )


def resolved(config: DictConfig) -> dict[str, Any]:
    """`config` as plain data, with its interpolations filled in."""
    try:
        return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)  # type: ignore[return-value]
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise Refusal(f"{error.full_key} has no value: {cause}. Add {error.full_key}=VALUE.") from None


def validate(config: DictConfig) -> Config:
    """Check every key's name, type and range."""
    expose_user_envs()
    try:
        values = resolved(config)
        # A program may load a run's config.yaml, which says which format it has, and train from that.
        return Config.model_validate(StoredConfig.of(values, values).values if "format" in values else values)
    except pydantic.ValidationError as error:
        raise Refusal(explain(error)) from None
