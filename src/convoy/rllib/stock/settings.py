"""A plan as RLlib's `AlgorithmConfig`."""

import logging
from collections.abc import Mapping
from dataclasses import fields
from fnmatch import fnmatchcase
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.policy.policy import PolicySpec

from convoy.cluster.quiet import quieten_libraries
from convoy.config.components import locate
from convoy.rllib.stock.checks import StockPlan
from convoy.rllib.stock.env import TranslatedView
from convoy.rllib.stock.translation import PolicySpaces
from convoy.seeds import Stream, derive
from convoy_envs.refusal import Refusal, suggest

# Settings that Convoy makes itself, and what to set in their place.
OURS = {
    "env": "env=",
    "env_config": "env.kwargs",
    "seed": "seed",
    "train_batch_size": "algo.batch_size",
    "num_env_runners": "cluster.runners",
    "num_envs_per_env_runner": "env.copies",
    "num_learners": "cluster.learners",
    "num_gpus_per_learner": "cluster.gpus_per_learner",
    "policies": "grouping.policies",
    "policy_mapping_fn": "grouping.policies",
    "policies_to_train": "grouping.train",
    "evaluation_*": "the eval section",
    "model": "algo.settings.model_config",
}
SMALLEST_FEATURE_MAP = 7  # convolutions halve an image until no side is longer


def quieten_rllib() -> None:
    quieten_libraries()
    # It logs a runner's error at length before it raises it.
    logging.getLogger("ray.rllib.utils.actor_manager").setLevel(logging.CRITICAL)


def check_settings(plan: StockPlan) -> None:
    """Build the config and its networks, so that RLlib's own objections come before any cluster starts."""
    config = algorithm_config(plan)
    try:
        config.validate()
        config.get_multi_rl_module_spec().build()
    except (ValueError, TypeError, AssertionError, NotImplementedError) as error:
        reason = str(error).split("\nTo suppress")[0]
        raise Refusal(f"RLlib rejects the settings of algo={plan.algo.name}: {reason} See algo.settings.") from None


def algorithm_config(plan: StockPlan) -> AlgorithmConfig:
    algo, shares, cluster = plan.algo, plan.shares, plan.config.cluster
    config = locate(algo.config_class, "algo.config_class")
    if not (isinstance(config, type) and issubclass(config, AlgorithmConfig)):
        raise Refusal(f"algo.config_class={algo.config_class} must be an AlgorithmConfig, such as PPOConfig.")
    config = config()
    _check_names_and_types(algo.settings, config)

    config.environment(TranslatedView, env_config={"plan": plan}, disable_env_checking=True)  # the plan has checked
    config.environment(normalize_actions=False, clip_actions=False)  # the translation scales and clips
    config.env_runners(
        num_env_runners=shares.runners,
        num_envs_per_env_runner=shares.num_envs // max(shares.runners, 1),
        rollout_fragment_length=shares.steps,
        create_local_env_runner=True,
        sample_timeout_s=None,  # limits.hang_seconds is the limit
    )
    config.learners(num_learners=cluster.learners, num_gpus_per_learner=cluster.gpus_per_learner)
    config.training(train_batch_size_per_learner=algo.batch_size // max(cluster.learners, 1))
    config.reporting(min_sample_timesteps_per_iteration=algo.batch_size, min_time_s_per_iteration=0)
    config.fault_tolerance(restart_failed_env_runners=False)  # or an error in the environment is never raised
    config.debugging(seed=derive(plan.config.seed, Stream.WEIGHTS), log_sys_usage=False)

    translation = plan.translation()
    policies, module_ids = translation.policies, [policy.module_id for policy in translation.by_agent]
    config.multi_agent(
        policies={it.module_id: PolicySpec(None, it.observation_space, it.action_space) for it in policies},
        policy_mapping_fn=lambda agent, *_, **__: module_ids[agent],
        policies_to_train=[policy.module_id for policy in policies if policy.layout.name in plan.grouping.trained],
    )
    modules = {policy.module_id: _module_spec(plan, policy) for policy in policies}
    config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=modules), model_config=_model_config(plan))
    config.update_from_dict(
        {name: value for name, value in plan.algo.model_dump()["settings"].items() if name != "model_config"}
    )
    if not isinstance(config.minibatch_size, int | None):
        raise Refusal(f"algo.settings.minibatch_size={config.minibatch_size} must be a whole number, or null.")
    if config.minibatch_size:
        config.minibatch_size = min(config.minibatch_size, config.train_batch_size_per_learner)
    return config


def _check_names_and_types(settings: Mapping[str, Any], config: AlgorithmConfig) -> None:
    """RLlib itself accepts any name."""
    defaults = {name: value for name, value in vars(config).items() if not name.startswith("_")}
    defaults |= {"model_config": {}, "train_batch_size_per_learner": 1}  # properties
    for name, value in settings.items():
        if ours := next((key for pattern, key in OURS.items() if fnmatchcase(name, pattern)), None):
            raise Refusal(f"algo.settings.{name} is Convoy's to set. Use {ours}.")
        if name not in defaults and name not in vars(config):
            raise Refusal(f"Unknown key algo.settings.{name}. {suggest(name, defaults)}")
        default = defaults.get(name)
        if isinstance(default, dict) and not isinstance(value, dict):
            raise Refusal(f"algo.settings.{name}={value!r} is not valid. Set its keys: algo.settings.{name}.KEY=VALUE.")
        if isinstance(default, int | float) and isinstance(value, str | dict) and value != "auto":
            raise Refusal(f"algo.settings.{name}={value!r} is not valid. RLlib's default is {default}.")
    known = [field.name for field in fields(DefaultModelConfig)]
    for name in settings.get("model_config", ()):
        if name not in known:
            raise Refusal(f"Unknown key algo.settings.model_config.{name}. {suggest(name, known)}")


def _model_config(plan: StockPlan) -> dict[str, Any]:
    model = plan.config.model
    layers = {"fcnet_hiddens": list(model.hidden), "fcnet_activation": model.activation}
    return layers | plan.algo.settings.get("model_config", {})


def _module_spec(plan: StockPlan, policy: PolicySpaces) -> RLModuleSpec:
    module_class = None
    own: dict[str, Any] = {}
    if policy.masked_options and plan.algo.masked_module:
        module_class = locate(plan.algo.masked_module, "algo.masked_module")
        own["masked_options"] = policy.masked_options
    if policy.sees_image:
        own["conv_filters"] = _filters(max(policy.observation_space.shape[:2]))
        own["head_fcnet_hiddens"] = plan.config.model.hidden
    return RLModuleSpec(
        module_class, policy.observation_space, policy.action_space, model_config=own | _model_config(plan)
    )


def _filters(side: int) -> list[list[int]]:
    """Channels, kernel and stride of each layer. RLlib has defaults for a few sizes of image only."""
    filters = [[16, 3, 2 if side > SMALLEST_FEATURE_MAP else 1]]
    while (side := -(-side // 2)) > SMALLEST_FEATURE_MAP:
        filters.append([32, 3, 2])
    return filters
