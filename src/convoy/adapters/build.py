"""Reads the `env` and `wrappers` groups, and builds the environment that they describe."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from convoy.adapters.adapt import adapt, instances_of
from convoy.adapters.apis.contexts import Place, numbering
from convoy.adapters.checks.checked_batch import CheckedBatch
from convoy.adapters.checks.faults import describe
from convoy.adapters.schedule import EnvSchedule, has_schedule
from convoy.adapters.single import single_view
from convoy.adapters.sources import Source, find_factory
from convoy.adapters.wrappers import wrapped_batch
from convoy.config.components import build, locate
from convoy_envs.batch_env import BatchEnv, EnvSpec
from convoy_envs.refusal import Refusal
from convoy_envs.torch_backends import BACKENDS

# Keys that every environment has. The others are the arguments of its `_target_`.
COMMON_KEYS = ("name", "copies", "baselines", "view")


@dataclass(frozen=True)
class EnvFactory:
    """Plain data from which any process can build the environment."""

    env: Mapping[str, Any]  # the `env` group
    wrappers: Sequence[Any] = ()  # `wrappers.stack`
    place: Place = field(default_factory=Place, repr=False)
    infers_state: bool = True  # false overrules `env.infer_state`

    @property
    def name(self) -> str:
        """What messages call the environment."""
        return str(self.env.get("factory") or self.env.get("id") or self.env.get("name") or self.env["_target_"])

    @property
    def one_per_process(self) -> bool:
        return self.trait("one_per_process")

    def trait(self, name: str) -> bool:
        """One of `BatchEnv`'s class attributes, which a factory can have too."""
        factory = self.env.get("factory")
        maker = find_factory(factory) if factory else locate(self.env["_target_"], "env._target_")
        return bool(getattr(maker, name, False))

    @property
    def can_tell_exploitability(self) -> bool:
        method = getattr(locate(self.env["_target_"], "env._target_"), "exploitability", BatchEnv.exploitability)
        return method is not BatchEnv.exploitability and not self._is_wrapped

    def batch(self, num_envs: int, state: bool = True) -> BatchEnv:
        """`num_envs` copies, wrapped, for training. Without `state`, a Sight may lack the global state."""
        with numbering(self.place, n_agents if isinstance(n_agents := self.env.get("n_agents"), int) else 1):
            if self._is_wrapped:
                view = self.env.get("view")
                return wrapped_batch(self.name, lambda: self._target(1), num_envs, self.wrappers, view, state)
            made = self._target(num_envs)
            return made if isinstance(made, BatchEnv) else adapt(made, instances_of(made, num_envs), state)

    def for_training(self, num_envs: int, spec: EnvSpec, state: bool = True) -> BatchEnv:
        """As `batch`, but a `TensorEnv` where there is one. `spec` is the one that `batch` has."""
        if self.backend == "numpy":
            env = self.batch(num_envs, state)
            return getattr(env, "tensor_env", env)
        if self.backend != "torch" or not self._torch_backend:
            choices = "numpy or torch" if self._torch_backend else "numpy"
            raise Refusal(f"env.backend={self.backend} is not valid for {self.name}: it must be {choices}.")
        if self._is_wrapped:
            raise Refusal("Wrappers and env.view work on one copy at a time, in NumPy. Use env.backend=numpy.")
        keys = {key: value for key, value in self._arguments().items() if key != "_target_"}
        return locate(self._torch_backend, "env.backend")(num_envs, spec, **keys)

    @property
    def backend(self) -> str:
        """Somebody else's environment may have a key of this name, which is then its own."""
        return "numpy" if "backend" in self._arguments() else self.env.get("backend", "numpy")

    @property
    def _is_wrapped(self) -> bool:
        return bool(self.wrappers or self.env.get("view"))

    @property
    def _torch_backend(self) -> str | None:
        return BACKENDS.get(str(self.env.get("id") or self.env["_target_"]))

    @property
    def env_without_backend(self) -> dict[str, Any]:
        is_ours = self._torch_backend or self.env["_target_"].startswith("convoy.")
        return {key: value for key, value in self.env.items() if key != "backend" or not is_ours}

    def _arguments(self) -> dict[str, Any]:
        ours = (*COMMON_KEYS, "schedule") if has_schedule(self.env) else COMMON_KEYS
        return {key: value for key, value in self.env_without_backend.items() if key not in ours}

    @property
    def schedule(self) -> EnvSchedule:
        changeable = {key: value for key, value in self._arguments().items() if key != "_target_"}
        return EnvSchedule(self.env["schedule"] if has_schedule(self.env) else None, changeable)

    def after(self, env_steps: int) -> "EnvFactory":
        """The stage of `env.schedule` that training has then."""
        return replace(self, env=self.schedule.applied(self.env, env_steps)) if has_schedule(self.env) else self

    def at(self, **place: int) -> "EnvFactory":
        """For copies with another `Place`."""
        return replace(self, place=self.place._replace(**place))

    def for_evaluation(self, num_envs: int, folder: Path | None = None, state: bool = False) -> BatchEnv:
        env = self.batch(num_envs, state)
        env.prepare_evaluation(folder)
        return env

    def single(self) -> Any:
        """One wrapped copy with PettingZoo's interface: parallel, or AEC if the game is turn-based."""
        env = replace(self, infers_state=False).batch(1)
        env.prepare_evaluation(None)
        return single_view(env)

    def unwrapped(self) -> "EnvFactory":
        """The environment itself, with no wrappers and no view."""
        return EnvFactory({**self.env, "view": None}, place=self.place)

    def _target(self, num_envs: int) -> Any:
        made = build(self._arguments(), "env", num_envs)
        if (module := sys.modules.get("convoy_envs.tensor_env")) and isinstance(made, module.TensorEnv):
            from convoy.adapters.batching.array_view import ArrayView  # the others need not wait for PyTorch

            made = ArrayView(made)
        if isinstance(made, BatchEnv):
            is_ours = type(made).__module__.startswith("convoy_envs.")
            if is_ours and hasattr(made, "runner"):
                made.runner = self.place.worker
            return made if is_ours else CheckedBatch(self.name, made, num_envs)
        if not isinstance(made, Source):
            fix = "For any other environment, use env=custom env.factory=module.callable."
            raise Refusal(f"env._target_ must return a BatchEnv, not {describe(made)}. {fix}")
        return made if self.infers_state else replace(made, infer_state=False)
