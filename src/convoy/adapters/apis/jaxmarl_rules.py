"""A JaxMARL environment as two compiled functions that keep Convoy's contract.

JaxMARL's own `step` hides an episode's last observation, and reports a time limit as a termination.
"""

import re
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jaxmarl
import numpy as np
from gymnasium import Space, spaces
from jaxmarl.environments import SMAX, InTheGrid, InTheGrid_2p, InTheMatrix, JaxNav, SwitchRiddle, overcooked_layouts
from jaxmarl.environments.smax.heuristic_enemy_smax_env import EnemySMAX
from jaxmarl.environments.smax.smax_env import MAP_NAME_TO_SCENARIO

from convoy_envs.batch_env import EnvSpec
from convoy_envs.refusal import Refusal, suggest

BRAX_IDS = ("ant_4x2", "halfcheetah_6x1", "hopper_3x1", "humanoid_9|8", "walker2d_2x3")
STORM = (InTheGrid, InTheGrid_2p, InTheMatrix)


class CopyState(NamedTuple):
    """Of one copy."""

    state: Any  # JaxMARL's
    alive: jax.Array  # bool [N]
    time: jax.Array
    key: jax.Array


class JaxRules:
    """`reset(seeds)` and `step(states, actions)` take all copies. The private methods are written for one."""

    def __init__(self, id: str | None, kwargs: dict[str, Any], shaping: float) -> None:
        self.env = env = _make(id, kwargs)
        self._game, self._shaping = Storm(env) if isinstance(env, STORM) else env, shaping
        # Some declare other shapes than they give, so the spaces of observations are taken from a trace.
        obs, _ = jax.eval_shape(self._game.reset, jax.random.PRNGKey(0))
        observed = {name: _space_of(value) for name, value in obs.items()}
        actions = [_space(env.action_space(agent)) for agent in env.agents]
        self.spec = EnvSpec(env.agents, [observed[it] for it in env.agents], actions, observed.get("world_state"))
        self.reset = jax.jit(jax.vmap(lambda seed: self._begin(jax.random.PRNGKey(seed))))
        self.step = jax.jit(self._step_all)

    def _step_all(self, before: CopyState, actions: Any) -> tuple[CopyState, Any]:
        after, last, fields = jax.vmap(self._advance)(before, actions)
        ended = fields["episode_end"]

        def chosen(new: jax.Array, old: jax.Array) -> jax.Array:
            return jnp.where(ended.reshape(-1, *[1] * (old.ndim - 1)), new, old).astype(old.dtype)

        def restarted() -> Any:
            return jax.tree.map(chosen, jax.vmap(self._begin)(after.key), (after, last))

        going_on, sight = jax.lax.cond(ended.any(), restarted, lambda: (after, last))
        return going_on, (sight, last, fields | {"alive": going_on.alive})

    def _begin(self, key: jax.Array) -> tuple[CopyState, Any]:
        key, drawn = jax.random.split(key)
        obs, state = self._game.reset(drawn)
        return CopyState(state, jnp.ones(len(self.spec.agents), bool), jnp.int32(0), key), self._sight(obs, state)

    def _advance(self, before: CopyState, actions: Any) -> tuple[CopyState, Any, dict[str, Any]]:
        env, agents = self.env, self.env.agents
        by_kind = zip(self.spec.kinds, actions, strict=True)
        by_agent = {agents[slot]: values[row] for kind, values in by_kind for row, slot in enumerate(kind.slots)}
        key, drawn = jax.random.split(before.key)
        obs, state, rewards, dones, info = self._game.step_env(drawn, before.state, by_agent)

        def by_slot(values: dict[str, Any], dtype: Any) -> jax.Array:
            return jnp.stack([jnp.asarray(values[agent], dtype).reshape(()) for agent in agents])

        ended, time = dones["__all__"].reshape(()), before.time + 1
        out_of_time = ended & (time >= _time_limit(env))
        finished = _have_finished(env, before.state, by_agent, state)
        terminated = before.alive & (finished | ((by_slot(dones, bool) | ended) & ~out_of_time))
        survivors, reward = before.alive & ~terminated, by_slot(rewards, jnp.float32)
        fields = {"reward": reward, "terminated": terminated, "truncated": survivors & ended, "episode_end": ended}
        fields |= {"first": jnp.full_like(survivors, ended), "dense_metrics": _metrics(env, state)}
        if self._shaping:
            if "shaped_reward" not in info:
                raise Refusal(f"{env.name} reports no shaped_reward. Use env.shaping=0.")
            shaped = reward + self._shaping * by_slot(info["shaped_reward"], jnp.float32)
            fields |= {"reward": shaped, "unwrapped_reward": reward}
        return CopyState(state, survivors, time, key), self._sight(obs, state), fields

    def _sight(self, obs: dict[str, jax.Array], state: Any) -> tuple[Any, Any, Any]:
        """The fields of a `Sight`."""

        def by_kind(values: dict[str, jax.Array], dtype: Any) -> tuple[jax.Array, ...]:
            rows = ([values[self.env.agents[slot]] for slot in kind.slots] for kind in self.spec.kinds)
            return tuple(jax.tree.map(lambda *leaves: jnp.stack(leaves).astype(dtype), *own) for own in rows)

        are_discrete = all(isinstance(space, spaces.Discrete) for space in self.spec.action_spaces)
        legal = _legal_moves(self.env, state) if are_discrete else None
        masks = None if legal is None else by_kind(legal, bool)
        return by_kind(obs, jnp.float32), masks, obs.get("world_state")


def _make(id: str | None, kwargs: dict[str, Any]) -> Any:
    """`id` is JaxMARL's, or the name of a SMAX map, which is then played against the scripted enemy."""
    if not id:
        raise Refusal("env=jaxmarl needs env.id, such as 3m, overcooked or hanabi.")
    if (name := re.sub(r"(?i)^smax[-_/]", "", id)) in MAP_NAME_TO_SCENARIO:
        id, kwargs = "HeuristicEnemySMAX", {"scenario": name} | kwargs
    if id not in jaxmarl.registered_envs:
        known = [*jaxmarl.registered_envs, *MAP_NAME_TO_SCENARIO]
        raise Refusal(f"env.id={id} is not in JaxMARL's registry, nor a SMAX map. {suggest(id, known)}")
    key, named = ("layout", overcooked_layouts) if id == "overcooked" else ("scenario", MAP_NAME_TO_SCENARIO)
    if isinstance(choice := kwargs.get(key), str):
        if choice not in named:
            raise Refusal(f"env.kwargs.{key}={choice} is unknown. {suggest(choice, named)}")
        kwargs[key] = named[choice]
    fixed = {"auto_reset": False} if id in BRAX_IDS else {}  # Brax's own reset hides an episode's last observation
    try:
        return jaxmarl.make(id, **kwargs | fixed)
    except (TypeError, ValueError, ImportError) as error:
        raise Refusal(f"JaxMARL cannot make {id} with env.kwargs={list(kwargs)}: {error}") from None


def _space_of(obs: Any) -> Any:
    if isinstance(obs, dict):
        return spaces.Dict({name: _space_of(part) for name, part in obs.items()})
    return spaces.Box(-np.inf, np.inf, obs.shape, np.float32)


def _space(space: Any) -> Space[Any]:
    match type(space).__name__:
        case "Discrete":
            return spaces.Discrete(int(space.n))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(np.asarray(space.num_categories))
        case "Box":
            low, high = (np.full(space.shape, bound, np.float32) for bound in (space.low, space.high))
            return spaces.Box(low, high)
    raise Refusal(f"JaxMARL's {type(space).__name__} action spaces are not supported: use Discrete or Box actions.")


# What JaxMARL's interface does not say, or says otherwise, in some of its environments. All is for one copy.


def _time_limit(env: Any) -> float:
    if hasattr(env, "num_outer_steps"):  # the coin game and STORM, which play several rounds
        return env.num_inner_steps * env.num_outer_steps
    if _is_brax(env):
        return env.episode_length / env.action_repeat
    return getattr(env, "max_steps", jnp.inf)


def _have_finished(env: Any, before: Any, actions: dict[Any, jax.Array], after: Any) -> jax.Array:
    """Whose task is over even if time is up too, bool [N] or []. `before` and `after` are JaxMARL's states."""
    if isinstance(env, SMAX | EnemySMAX):
        alive, allies, enemies = _survivors(env, after)
        return ~alive[: len(env.agents)] | ~(allies & enemies)
    if isinstance(env, SwitchRiddle):
        return jnp.stack([actions[agent] for agent in env.agents])[before.agent_in_room] == env.game_actions["TELL"]
    if isinstance(env, JaxNav):  # without `evaporating`, those who have finished stay until all have
        return (after.goal_reached | after.move_term) & after.done
    if _is_brax(env):
        return after.done > after.info["truncation"]
    return jnp.array(False)


def _metrics(env: Any, state: Any) -> dict[str, jax.Array]:
    if not isinstance(env, SMAX | EnemySMAX):
        return {}
    _, allies, enemies = _survivors(env, state)
    return {"win_rate": allies & ~enemies}


def _legal_moves(env: Any, state: Any) -> dict[Any, jax.Array] | None:
    if isinstance(env, JaxNav):  # it gives two ones, whatever its actions are
        return None
    try:
        return getattr(env, "get_legal_moves", env.get_avail_actions)(state)
    except NotImplementedError:
        return None


class Storm:
    """STORM's environments give and take arrays or tuples, where all others have dicts by agent."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, key: jax.Array) -> tuple[dict[Any, Any], Any]:
        obs, state = self.env.reset(key)
        return self._observations(obs), state

    def step_env(self, key: jax.Array, state: Any, actions: dict[Any, jax.Array]) -> tuple[Any, ...]:
        agents = self.env.agents
        obs, state, rewards, dones, info = self.env.step_env(key, state, tuple(actions[agent] for agent in agents))
        dones = dict.fromkeys([*agents, "__all__"], dones["__all__"])
        return self._observations(obs), state, dict(zip(agents, rewards, strict=True)), dones, info

    def _observations(self, obs: Any) -> dict[Any, Any]:
        if isinstance(obs, dict):  # the grids are [N, ...], and the inventories [5, N]
            pairs = zip(obs["observations"], obs["inventory"].T, strict=True)
            obs = [{"observation": grid, "inventory": inventory} for grid, inventory in pairs]
        return dict(zip(self.env.agents, obs, strict=True))


def _survivors(env: Any, state: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Which of SMAX's units are alive, whether any ally is, and whether any enemy is."""
    alive = getattr(state, "state", state).unit_alive
    return alive, alive[: env.num_allies].any(), alive[env.num_allies :].any()


def _is_brax(env: Any) -> bool:
    return ".mabrax." in type(env).__module__  # whose classes exist only if Brax is installed
