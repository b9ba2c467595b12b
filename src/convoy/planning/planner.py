"""Works out a run's plan, and makes every check that comes before a cluster starts."""

from omegaconf import OmegaConf

from convoy.adapters.checks.probe import Findings
from convoy.adapters.checks.shared_rewards import paid_alike
from convoy.cluster.devices import check_gpus
from convoy.cluster.resources import share_out
from convoy.config.algorithms import TrainerConfig
from convoy.config.components import locate
from convoy.config.compose import settled
from convoy.config.differences import differing_keys
from convoy.config.schema import Config, validate
from convoy.config.text import escaped
from convoy.data.grouping import group
from convoy.errors import NeedsJointMoves, Refusal
from convoy.planning.environment import examined
from convoy.planning.logs import require_a_fitting_source, with_dataset_checked
from convoy.planning.plan import Plan, env_factory_of
from convoy.planning.settling import Settle, check_sides, found_values, with_way_of_playing
from convoy.planning.speed import with_compiling, with_runners


def make_plan(config: Config, settle: Settle | None = None) -> Plan:
    """Build and step one environment, and check it against the grouping, the algorithm and the machine."""
    found, asked = examined(config), config
    values, notes = found_values(config, found)
    config = settle(values) if settle else validate(settled(OmegaConf.create(escaped(config.plain())), values))
    if differing_keys(asked.plain(), config.plain(), ["env", "wrappers"], ignoring=["env.copies"]):
        found = examined(config)  # the settings of the grouping that was found have changed the environment
    shares = share_out(config, env_factory_of(config).one_per_process)
    env_factory, spec = env_factory_of(config).at(workers=shares.runners), found.spec
    grouping = group(config.grouping, spec.agents)
    config = with_way_of_playing(config, env_factory, grouping)
    notes = [*found.notes, *notes, *check_sides(config, grouping, found)]
    is_unknown = asked.shared_reward == "auto" and not config.shared_reward
    if is_unknown and paid_alike(found.reward, found.present, list(grouping.teams.values())):
        notes.append(
            "Teammates were all paid the same reward in random play, and the return adds it up for each of them. "
            "If they always share it, add shared_reward=true to count it once. It does not change what is learned."
        )
    if config.env.copies not in (None, shares.num_envs):
        notes.append(f"env.copies is lowered to {shares.num_envs}, which divides algo.batch_size.")
    plan = Plan(config, env_factory, spec, grouping, shares, notes, details=found.details, found_plugin=found.plugin)
    require_a_fitting_source(plan)
    plan = plan if config.dataset else with_runners(plan, found)
    check_gpus(config)
    return _for_a_trainer(plan, found) if isinstance(config.algo, TrainerConfig) else _for_an_engine(plan)


def _for_a_trainer(plan: Plan, found: Findings) -> Plan:
    from convoy.planning.networks import with_networks_checked  # PyTorch loads only once the environment has passed

    try:
        plan = with_networks_checked(plan)
    except NeedsJointMoves as refusal:
        advice = " Or, if a round's moves can be made at once, set env.parallelizable=true."
        raise Refusal(f"{refusal}{advice * found.takes_turns_by_choice}") from None
    return with_compiling(with_dataset_checked(plan), found)


def _for_an_engine(plan: Plan) -> Plan:
    """Such as one of RLlib's own algorithms, which has checks of its own."""
    config = plan.config
    only_ours = {
        "cluster.compile=true": config.cluster.compile is True,
        "env.backend=torch": plan.env_factory.backend == "torch",
        "cluster.precision=bfloat16": config.cluster.precision != "float32",
        "env.schedule": plan.env_factory.schedule.starts,
        "model.layer_norm": config.model.layer_norm,
        "model.last_action": config.model.last_action,
        "model.init=uniform": config.model.init == "uniform",
        f"opponents={config.opponents.name}": config.opponents.share,
        "model.communication": config.model.communication,
    }
    for setting in filter(only_ours.get, only_ours):
        raise Refusal(f"{setting} is for Convoy's own algorithms, and algo={config.algo.name} would ignore it.")
    return locate(config.algo.target, "algo._target_").fit(plan)
