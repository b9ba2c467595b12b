"""Small environments with known best returns: one for each adapter, life cycle and kind of space."""

from typing import NamedTuple

from toy_envs.factories import SPACES


class Case(NamedTuple):
    name: str
    overrides: list[str]
    best_return: float  # over one episode and all agents
    random_return: float


def _case(name: str, factory: str, decisions: int, *keys: str, unearned: float = 0.0, **kwargs: object) -> Case:
    """A decision is worth 1 at best and 0.5 at random."""
    overrides = ["env=custom", f"env.factory=toy_envs.{factory}", *keys]
    overrides += [f"+env.kwargs.{key}={value}" for key, value in kwargs.items()]
    return Case(name, overrides, decisions + unearned, decisions / 2 + unearned)


# Unless its lives say otherwise, a game has two agents and four steps.
CASES = [
    _case("parallel", "factories.parallel", 8),
    _case("aec_parallelizable", "factories.aec", 8, says_parallelizable=True),
    _case("aec_declared_parallelizable", "factories.aec", 8, "env.parallelizable=true"),
    _case("aec_turns", "factories.aec", 4, turns=True, masks="observation"),
    _case("rllib_config", "rllib_envs.Configured", 6, steps=3),
    _case("rllib_turns", "rllib_envs.Configured", 6, steps=6, turns=True),
    _case("rllib_one_space_and_lists", "rllib_envs.OneSpace", 8),
    _case("rllib_lists_for_dicts", "rllib_envs.Lists", 4, steps=2),
    _case("gymnasium_tuple", "interfaces.Tuples", 8),
    _case("gymnasium_repeated", "interfaces.Solo", 12, "env.n_agents=3"),
    _case("legacy", "interfaces.Legacy", 8, "env.api=legacy"),
    _case("batch_env", "interfaces.Batch", 8),
    _case("batch_env_through_aec_view", "interfaces.Batch", 8, "env.view=aec"),
    _case("dies_early", "factories.parallel", 4 + 2, lives="dies_early"),
    _case("arrives_late", "factories.parallel", 4 + 2, lives="arrives_late"),
    _case("comes_back", "factories.parallel", 5 + 1 + 2, lives="comes_back"),
    _case("mixed_endings", "factories.parallel", 8, lives="mixed_endings"),
    _case("no_last_observation", "factories.parallel", 2 + 4, lives="no_last_observation"),
    _case("empty_last_step", "factories.empty_last_step", 2 * 3),  # the fourth step pays nothing
    _case("reward_after_the_end", "factories.parallel", 4 + 2, unearned=1.0, lives="pension"),
    _case("end_on_every_cut", "factories.parallel", 2, lives="one_step"),
    _case("integer_ids", "factories.parallel", 8, lives="integer_ids"),
    _case("unknown_ids", "factories.unknown_ids", 4 * 2, "env.max_agents=2"),
    _case("endless", "factories.parallel", 2 * 5, "env.max_steps=5", lives="endless"),
    *(_case(f"observing_{space}", "factories.observing", 8, space=space) for space in SPACES),
    *(_case(f"acting_{space}", "factories.acting", 8, space=space) for space in SPACES),
    _case("mask_in_observation", "factories.parallel", 8, masks="observation"),
    _case("mask_in_info", "factories.parallel", 8, masks="info"),
    _case("images", "factories.images", 8),
    _case("unequal_spaces", "factories.unequal", 8),
    _case("unequal_spaces_padded", "factories.unequal", 8, "wrappers=pad"),
    _case("unlike_spaces", "factories.unlike", 8, "grouping=independent"),
    _case("neural_mmo_size", "factories.mmo", sum(range(1, 21))),
]
