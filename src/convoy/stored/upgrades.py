"""What each format changed. A change to what is stored adds a step here."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from pydantic_core import to_jsonable_python

if TYPE_CHECKING:
    from torch import Tensor

Data: TypeAlias = dict[str, Any]
Tensors: TypeAlias = "dict[str, Tensor]"

# The modules and classes that stored configs name, and that have since moved.
RENAMED = {
    "convoy.adapters.vmas_batch": "convoy.adapters.apis.vmas",
    "convoy.algorithms.ppo": "convoy.algorithms.on_policy.ppo",
    "convoy.algorithms.ppo_loss": "convoy.algorithms.on_policy.ppo_loss",
    "convoy.algorithms.q_learning": "convoy.algorithms.off_policy.q_learning",
    "convoy.algorithms.q_loss": "convoy.algorithms.off_policy.q_loss",
    "convoy.config.algorithms.DenseConfig": "convoy.config.algorithms.TrainerConfig",
    "convoy.models.critics.OwnCritic": "convoy.models.critics.LocalCritic",
    "convoy.models.movements": "convoy.traffic.model",
}


class Added(NamedTuple):
    """A new config key, with the value that keeps an older run's behaviour."""

    key: str
    value: Any  # or a function of the run's config
    applies_to: Callable[[Data], bool] = lambda config: True


@dataclass(frozen=True)
class Upgrade:
    """From the format before."""

    added: Sequence[Added] = ()
    removed: Sequence[str] = ()  # config keys
    renamed_tensors: Mapping[str, str] = field(default_factory=dict)  # from the old start of a name to the new
    # Each of these gets the older data, and returns the newer.
    config: Callable[[Data], Data] = lambda config: config
    summary: Callable[[Data], Data] = lambda summary: summary
    progress: Callable[[Data], Data] = lambda progress: progress
    policy: Callable[[Data], Data] = lambda policy: policy
    weights: Callable[[Tensors], Tensors] = lambda tensors: tensors
    replay: Callable[[Tensors, Data], Tensors] = lambda tensors, policy: tensors
    # How the older format changed a config as it wrote it, and the warnings to give if that lost something.
    as_written: Callable[[Data], Data] = lambda config: config
    doubts: Callable[[Data], Iterator[str]] = lambda config: iter(())


def _with_rows_for_open_decisions(tensors: Tensors, policy: Data) -> Tensors:
    """In a game of turns, each sequence starts with a row for each agent. Those of an old one are empty."""
    import torch

    if not policy["spec"]["turn_based"]:
        return tensors
    empty = dict.fromkeys(["frames/acting", "steps/reward", "steps/terminated", "steps/truncated"], 0)
    empty |= {"steps/episode_end": 0, "steps/last_row": -1, "steps/carried": 1, "frames/first": 1}
    agents, longer = len(policy["spec"]["agents"]), {}
    for name, rows in tensors.items():
        if not name.startswith("last/"):
            first = torch.full_like(rows[:1], empty[name]) if name in empty else rows[:1]
            longer[name] = torch.cat([first] * agents + [rows])
    longer["frames/first"][agents] = True
    return tensors | longer


def _keys_that_became_text(node: Any, key: str = "") -> Iterator[str]:
    if isinstance(node, dict):
        if any(re.fullmatch(r"-?\d+(\.\d+)?|true|false", str(name)) for name in node):
            yield (
                f"This run saved the keys of {key} as text. If they were numbers, it now gets another environment "
                "than it trained on. To restore them, repeat the command that trained it."
            )
        for name, branch in node.items():
            yield from _keys_that_became_text(branch, f"{key}.{name}")


def _with_no_cut_of_long_episodes(config: Data) -> Data:
    """The old default also cut episodes that are known to end."""
    is_default = config.get("eval", {}).get("max_steps") == 10_000
    return config | {"eval": config["eval"] | {"max_steps": "auto"}} if is_default else config


def _with_values_around_zero(tensors: Tensors) -> Tensors:
    if (centre := tensors.get("network/reward_moments.centre")) is None:
        return tensors
    return tensors | {"network/value_level": centre.new_zeros(())}


def _without_gumbel(policy: Data) -> Data:
    return policy | {"head": policy["head"] | {"gumbel": False}} if _has_ddpgs_head(policy) else policy


def _has_ddpgs_head(node: Data) -> bool:
    head = node.get("head")
    return isinstance(head, dict) and head["_target_"] == "convoy.models.off_policy_heads.DeterministicHead"


def _has_a_central_q_critic(config: Data) -> bool:
    critic = config["algo"]["critic"]
    return critic.get("_target_") == "convoy.models.counterfactual.CounterfactualCritic" and critic["input"] != "own"


def _is_a_trainer(config: Data) -> bool:
    return "max_bad_updates" in config["algo"]


def _can_be_conservative(config: Data) -> bool:
    return any(keys <= config["algo"].keys() for keys in ({"epsilon", "td_lambda"}, {"target_entropy", "critics"}))


def _is_sumo(config: Data) -> bool:
    return config["env"].get("_target_") == "convoy_envs.sumo.SumoEnv"


def _is_on_policy(config: Data) -> bool:
    return {"gae_lambda", "normalise_values", "critic"} <= config["algo"].keys()


_NO_POOL = {"share": 0.0, "size": 0, "every_env_steps": 100_000}
_NEW_IN_SUMO = dict.fromkeys(["demands", "priority", "lockup_seconds", "max_wait_seconds", "rules_file"])
_NEW_IN_SUMO |= {"detector_faults": 0.0, "whole_stages": False}
_NEW_ON_POLICY: Data = dict.fromkeys(["n_steps", "critic_lr", "target_rate"])
_NEW_ON_POLICY |= {"target_period": 1, "normalise_advantages": True, "standardise_rewards": False}

UPGRADES = {
    2: Upgrade(
        added=[
            Added("shared_reward", False),
            Added("env.infer_state", False, lambda config: ".sources.from_" in config["env"].get("_target_", "")),
            *(Added(f"env.{key}", value, _is_sumo) for key, value in _NEW_IN_SUMO.items()),
            Added("cluster.device", lambda config: "cuda" if config["cluster"].get("gpus_per_learner") else "cpu"),
            Added("model.policy", lambda config: {"_target_": "convoy.models.policies.Actor"}),
            Added("model.layer_norm", False),
            Added("model.communication", None),
            Added("algo.head", None, _is_a_trainer),
            Added("algo.burn_in", 0, lambda config: {"replay_size", "double_q", "mixer"} <= config["algo"].keys()),
            Added("algo.lag", 0, _is_a_trainer),
            Added("env.backend", "numpy", lambda config: config["env"].get("name") in ("cartpole", "drone", "spread")),
            Added("env.scenario", None, lambda config: config["env"].get("_target_", "").endswith(".VmasBatch")),
            Added("cluster.compile", False),
            Added("cluster.precision", "float32"),
            Added("callbacks", lambda config: {}),
            Added("report.labels", lambda config: {}),
            Added("eval.name", None),
            Added("limits.gpu_memory_gb", None),
            Added("wandb.log_checkpoint", False),
        ],
        summary=lambda summary: {"device": None} | summary,
        progress=lambda progress: progress | {"settled_return": progress.get("recent", {}).get("return")},
        replay=_with_rows_for_open_decisions,
        as_written=lambda config: to_jsonable_python(config, inf_nan_mode="null"),
        doubts=lambda config: _keys_that_became_text(config.get("env"), "env"),
    ),
    3: Upgrade(
        added=[
            Added("env.movements", False, _is_sumo),
            Added("env.networks", None, _is_sumo),
            Added("env.generated_signals", lambda config: [1, 9], _is_sumo),
            Added("env.generated_rules", None, _is_sumo),
            Added("opponents", lambda config: {"name": "self", "runs": [], **_NO_POOL}),
            Added("eval.opponents", lambda config: []),
            Added("algo.pull", 0.0, _is_on_policy),
            Added("algo.reference_steps", 200_000, _is_on_policy),
        ],
    ),
    4: Upgrade(
        added=[
            Added("trust", False),
            Added("env.gating", False, _is_sumo),
            Added("env.fallback_seconds", None, _is_sumo),
            Added("env.movement_quantities", 35, _is_sumo),
            Added("model.init", "orthogonal"),
            Added("model.last_action", False),
            Added("eval.at_start", False),
            Added("report.scores", lambda config: []),
            Added("report.width", "two_columns"),
            Added("report.panels", lambda config: ["steps", "seconds"]),
            Added("dataset", None),
            Added("eval.record", False),
            Added("algo.shaping", None, _is_a_trainer),
            Added("algo.conservative", 0.0, _can_be_conservative),
            Added("algo.adam_epsilon", 1e-5, _is_a_trainer),
            Added("algo.whole_episodes", False, _is_a_trainer),
            *(Added(f"algo.{key}", value, _is_on_policy) for key, value in _NEW_ON_POLICY.items()),
            Added("algo.critic.opponents", False, _has_a_central_q_critic),
            Added("algo.head.gumbel", False, lambda config: _has_ddpgs_head(config["algo"])),
        ],
        removed=["tuned_edition", "wandb.trust_pickles"],
        config=_with_no_cut_of_long_episodes,
        policy=_without_gumbel,
        weights=_with_values_around_zero,
    ),
}
FORMAT = max(UPGRADES)


def steps_after(number: int) -> list[Upgrade]:
    return [UPGRADES[later] for later in range(number + 1, FORMAT + 1)]


def upgraded_config(config: Data, number: int) -> Data:
    config = with_todays_names(config)
    for step in steps_after(number):
        for key, value, applies_to in step.added:
            section, name = section_of(config, key)
            if section is not None and name not in section and applies_to(config):
                section[name] = value(config) if callable(value) else value
        for key in step.removed:
            section, name = section_of(config, key)
            (section or {}).pop(name, None)
        config = step.config(config)
    return config


def section_of(config: Data, key: str) -> tuple[Data | None, str]:
    """The dict that would hold a dotted key, if the config has it, and the key's last part."""
    *sections, name = key.split(".")
    node: Any = config
    for section in sections:
        node = node.get(section) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else None, name


def upgraded_tensors(tensors: Tensors, policy: Data, is_replay: bool) -> Tensors:
    for step in steps_after(policy["format"]):
        tensors = step.replay(tensors, policy) if is_replay else step.weights(tensors)
        for old, new in step.renamed_tensors.items():
            tensors = {re.sub(f"^{re.escape(old)}", new, name): tensor for name, tensor in tensors.items()}
    return tensors


def with_todays_names(node: Any) -> Any:
    """A copy, in which each class or function of Convoy's has the name that it has today."""
    if isinstance(node, dict):
        return {key: with_todays_names(branch) for key, branch in node.items()}
    if isinstance(node, list):
        return [with_todays_names(branch) for branch in node]
    for old, new in RENAMED.items():
        if isinstance(node, str) and f"{node}.".startswith(f"{old}."):
            return new + node.removeprefix(old)
    return node
