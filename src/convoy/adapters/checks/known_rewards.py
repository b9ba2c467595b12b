"""How environments pay their agents, as far as their own source or a declaration says."""

from collections.abc import Callable
from inspect import getclosurevars
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from convoy.adapters.layers import layers, own_attribute
from convoy_envs.batch_env import BatchEnv

Teams: TypeAlias = dict[str, list[int]]  # the slots of each, by name


class Known(NamedTuple):
    shared: bool = False  # teammates are each paid their team's whole reward
    opposed: bool | None = False  # there are opposing sides; None leaves that to be found out
    teams: Teams | None = None  # those sides, if the agents' names do not give them


OWN, SHARED = Known(), Known(shared=True)


def known_rewards(env: Any) -> Known:
    """The outermost layer that is a library's own class, or declares `shared_reward` or `opposing_sides`, decides."""
    for layer in layers(env):
        module = _module(layer)
        while module and module not in _MODULES:
            module = module.rpartition(".")[0]
        if (rule := _MODULES.get(module)) is not None:
            return rule if isinstance(rule, Known) else rule(layer)
        shared, sides = own_attribute(layer, "shared_reward"), _declared_sides(layer)
        if isinstance(sides, dict):
            return Known(shared is True, True, sides)
        if isinstance(shared, bool) or sides is not None:
            return Known(shared is True, sides)
    return Known(opposed=None)


def _declared_sides(layer: Any) -> bool | Teams | None:
    """`BatchEnv.opposing_sides`. A base class's does not count, since a subclass may pay otherwise."""
    if not isinstance(layer, BatchEnv):
        return None
    return {**vars(type(layer)), **vars(layer)}.get("opposing_sides")


def _module(layer: Any) -> str:
    module = type(layer).__module__
    if module or not hasattr(layer, "make_world"):
        return module
    # VMAS loads its scenarios as modules without a name.
    file = ".".join(Path(layer.make_world.__globals__["__file__"]).with_suffix("").parts)
    return "".join(file.partition("vmas.scenarios.")[1:])


def _mpe(shares: Callable[[int, int], bool]) -> Callable[[Any], Known]:
    """For a game of MPE's with adversaries. `shares` takes their number, and that of the other agents."""

    def rule(env: Any) -> Known:
        if not hasattr(env, "world"):  # JaxMARL's
            return Known(shares(env.num_adversaries, env.num_good_agents), True)
        adversaries = sum(agent.adversary for agent in env.world.agents)
        return Known(shares(adversaries, len(env.world.agents) - adversaries), True)

    return rule


def _vmas_tag(scenario: Any) -> Known:
    hunters = scenario.adversaries_share_rew or len(scenario.adversaries()) == 1
    return Known(hunters and (scenario.agents_share_rew or len(scenario.good_agents()) == 1), True)


def _give_way(scenario: Any) -> Known:
    collisions = (getattr(scenario, f"{what}_collision_penalty") for what in ("agent", "passage", "obstacle"))
    return Known(not (any(collisions) or scenario.energy_reward_coeff))


def _coin_game(env: Any) -> Known:
    return Known(getclosurevars(env.step_env).nonlocals["shared_rewards"])  # it keeps the argument nowhere else


def _without_local_part(env: Any) -> Known:
    return Known(env.local_ratio == 0)


_ADVERSARIES_SHARE = _mpe(lambda adversaries, others: others == 1)
_OTHERS_SHARE = _mpe(lambda adversaries, others: adversaries == 1)
_CONTEST, _CONTEST_OF_TEAMS = Known(opposed=True), Known(True, True)

# By package, and then by the names of its modules. The longest name that fits counts. A reward is not shared if each
# agent's own costs are added to it. A function reads the environment, so it sees the arguments however they were given.
_PACKAGES: dict[str, dict[str, Known | Callable[[Any], Known]]] = {
    "gymnasium_robotics.envs": {"multiagent_mujoco": SHARED},
    "jaxmarl.environments": {
        "hanabi mabrax overcooked overcooked_v2 smax.heuristic_enemy_smax_env switch_riddle": SHARED,
        "mpe storm": OWN,
        "coin_game": _coin_game,
        "jaxnav": lambda env: Known(env.rew_lambda == 0),
        "smax.smax_env mpe.simple_crypto": _CONTEST_OF_TEAMS,
        "mpe.simple_adversary": _OTHERS_SHARE,
        "mpe.simple_facmac mpe.simple_tag": _ADVERSARIES_SHARE,
        "mpe.simple_push mpe.simple_world_comm": _CONTEST,
        "mpe.simple_reference mpe.simple_spread": _without_local_part,
        "mpe.simple_speaker_listener": SHARED,
    },
    "lbforaging": {"foraging": OWN},
    "magent2.environments": {"adversarial_pursuit battle battlefield combined_arms tiger_deer": _CONTEST},
    "mpe2": {
        "collect_treasure": OWN,
        "simple_adversary": _OTHERS_SHARE,
        "simple_crypto": _CONTEST_OF_TEAMS,
        "simple_formation simple_line simple_reference simple_spread": _without_local_part,
        "simple_push simple_world_comm": _CONTEST,
        "simple_speaker_listener": SHARED,
        "simple_tag": _ADVERSARIES_SHARE,
    },
    "pettingzoo": {
        "butterfly.cooperative_pong butterfly.pistonball classic.hanabi": SHARED,
        "butterfly.knights_archers_zombies": OWN,
        "classic": _CONTEST,
        "sisl": lambda env: _without_local_part(env.env),
    },
    "rware": {"warehouse": lambda env: Known(env.reward_type.name == "GLOBAL")},
    "sumo_rl": {"environment": OWN},
    "vmas": {"scenarios": OWN},
    "vmas.scenarios": {
        "balance ball_passage buzz_wire dropout joint_passage joint_passage_size": SHARED,
        "reverse_transport transport wheel wind_flocking debug.asym_joint debug.het_mass debug.vel_control": SHARED,
        "discovery": lambda it: Known(it.shared_reward and not it.agent_collision_penalty),
        "dispersion": lambda it: Known(it.share_reward),
        "football": lambda it: Known(True, not (it.ai_red_agents or it.ai_blue_agents)),
        "give_way": _give_way,
        "multi_give_way": lambda it: Known(it.shared_rew and not it.agent_collision_penalty),
        "navigation": lambda it: Known(it.shared_rew and not (it.collisions and it.agent_collision_penalty)),
        "sampling": lambda it: Known(it.shared_rew),
        "mpe.simple_adversary": _OTHERS_SHARE,
        "mpe.simple_crypto": _CONTEST_OF_TEAMS,
        "mpe.simple_push": _CONTEST,
        "mpe.simple_reference mpe.simple_speaker_listener mpe.simple_spread": SHARED,
        "mpe.simple_tag": _vmas_tag,
        "mpe.simple_world_comm": _ADVERSARIES_SHARE,
    },
}
_MODULES = {
    f"{package}.{name}": rule
    for package, rules in _PACKAGES.items()
    for names, rule in rules.items()
    for name in names.split()
}
