"""Holds somebody's own `BatchEnv` to the contract, at every step."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convoy.adapters.batching.tensors import as_arrays
from convoy.adapters.checks.faults import Fault, describe, faults_of, subscript
from convoy.adapters.checks.supported_spaces import supported
from convoy.adapters.checks.values import ValueChecks
from convoy_envs.batch_env import Actions, BatchEnv, Controller, EnvSpec, Flags, Sight, Step
from convoy_envs.trees import Tree, choice_sizes, leaf_at, leaf_spaces, map_space

CONTRACT = "See Step in convoy_envs/batch_env.py."


class CheckedBatch(BatchEnv):
    def __init__(self, name: str, env: BatchEnv, num_envs: int) -> None:
        self.name, self.env = name, env
        with faults_of(name):
            self.spec, self.copies = _checked_spec(env, num_envs), num_envs
        self._steps = np.zeros(num_envs, int)  # [E] of each copy's episode
        self._alive = np.zeros((num_envs, len(self.spec.agents)), bool)
        self._values = ValueChecks(name, self.spec, lambda copy, slot: (self.spec.agents[slot], self._steps[copy]))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "env"), name)

    def reset(self, seeds: Sequence[int]) -> Step:
        self._steps[:], self._alive[:] = 0, False
        return self._checked(self.env.reset(seeds))

    def step(self, actions: Actions) -> Step:
        self._steps += 1
        return self._checked(self.env.step(actions))

    def baseline(self, name: str) -> Controller:
        return self.env.baseline(name)

    def exploitability(self, policy: Callable[[Step], Sequence[NDArray[Any]]]) -> float | None:
        return self.env.exploitability(policy)

    def prepare_evaluation(self, folder: Path | None) -> None:
        self.env.prepare_evaluation(folder)

    def render(self, copy: int = 0) -> NDArray[np.uint8]:
        return self.env.render(copy)

    def close(self) -> None:
        self.env.close()

    def _checked(self, step: Step) -> Step:
        step = as_arrays(step)
        try:
            self._check_arrays(step)
        except Fault as fault:
            raise fault.at(self.name, int(self._steps.max())) from None
        self._check_life_cycles(step)
        self._values.rewards(step.reward)
        if step.last is not None:
            self._values.sight(step.last, step.truncated, None)
        self._steps[step.episode_end] = 0
        self._values.sight(step.sight, step.alive, step.acting)
        self._alive[:] = step.alive
        return step

    def _check_arrays(self, step: Step) -> None:
        if not isinstance(step, Step):
            raise Fault("reset and step to return a Step", describe(step), CONTRACT)
        for name in ("alive", "acting", "first", "terminated", "truncated"):
            _require(getattr(step, name), f"Step.{name}", self._alive.shape, "b")
        _require(step.episode_end, "Step.episode_end", (self.copies,), "b")
        _require(step.reward, "Step.reward", self._alive.shape, "fiu")
        step.sight = self._checked_sight(step.sight, "Step.sight")
        if step.last is not None:
            step.last = self._checked_sight(step.last, "Step.last")
        elif step.episode_end.any() or step.truncated.any():
            raise Fault("Step.last, since an episode ended or an agent was truncated", "None", CONTRACT)

    def _checked_sight(self, sight: Sight, name: str) -> Sight:
        """`sight`, with its observations cast to their spaces' dtypes."""
        kinds = self.spec.kinds
        if not isinstance(sight, Sight) or not isinstance(sight.obs, list | tuple) or len(sight.obs) != len(kinds):
            expected = f"{name} to be a Sight with a list of observations for {len(kinds)} kind(s) of agent"
            raise Fault(expected, describe(getattr(sight, "obs", sight)), CONTRACT)
        masks = [None] * len(kinds) if sight.action_mask is None else sight.action_mask
        if len(masks) != len(kinds):
            raise Fault(f"{name}.action_mask to have an entry for each kind", describe(masks), CONTRACT)
        obs = []
        for kind, tree, mask in zip(kinds, sight.obs, masks, strict=True):
            rows = (self.copies, len(kind.slots))
            try:
                obs.append(_cast(tree, kind.observation_space, rows, f"{name}.obs"))
                if mask is not None:
                    _require(mask, f"{name}.action_mask", (*rows, sum(choice_sizes(kind.action_space))), "b")
            except Fault as fault:
                raise fault.of(self.spec.agents[kind.slots[0]]) from None
        state = sight.state
        if self.spec.state_space is not None:
            _require(state, f"{name}.state", (self.copies, *self.spec.state_space.shape), "fiub")
            state = np.asarray(state, np.float32)
        return Sight(obs, sight.action_mask, state)

    def _check_life_cycles(self, step: Step) -> None:
        ended = step.terminated | step.truncated
        stayed = self._alive & ~ended
        rules: list[tuple[Flags, str, str]] = [
            (step.terminated & step.truncated, "`terminated` or `truncated`", "both"),
            (ended & ~self._alive, "an ending to be flagged once", "a flag for an agent that was absent"),
            (stayed & (~step.alive | step.episode_end[:, None]), "a flag for an agent that leaves", "none"),
            (step.first != (step.alive & ~stayed), "`first` for exactly those who have just arrived", "the opposite"),
            (step.acting & ~step.alive, "only living agents to act", "`acting` without `alive`"),
        ]
        if not self.spec.turn_based:
            rules.append((step.alive & ~step.acting, "all to act, or turn_based in the spec", "one that waits"))
        for broken, expected, got in rules:
            if broken.any():
                copy, slot = np.argwhere(broken)[0]
                raise Fault(expected, got, CONTRACT, self.spec.agents[slot]).at(self.name, self._steps[copy])


def _checked_spec(env: BatchEnv, num_envs: int) -> EnvSpec:
    spec = getattr(env, "spec", None)
    if not isinstance(spec, EnvSpec):
        raise Fault("an EnvSpec in `spec`", describe(spec), "Set it in the constructor.")
    if getattr(env, "copies", None) != num_envs:
        raise Fault(f"`copies` to be {num_envs}", describe(getattr(env, "copies", None)), "Set it in the constructor.")
    sizes = [len(set(spec.agents)), len(spec.agents), len(spec.observation_spaces), len(spec.action_spaces)]
    if len(set(sizes)) > 1 or not sizes[0]:
        got = "{} distinct ids among {}, {} observation spaces and {} action spaces".format(*sizes)
        raise Fault("a distinct id and two spaces for each slot", got, "Correct the EnvSpec.")
    slots = set(range(sizes[0]))
    if spec.neighbours is not None and (len(spec.neighbours) != len(slots) or set().union(*spec.neighbours) - slots):
        raise Fault("a list of slots for each slot in `neighbours`", describe(spec.neighbours), "Correct the EnvSpec.")
    for kind in spec.kinds:
        supported(kind.observation_space, "observation", spec.agents[kind.slots[0]])
        supported(kind.action_space, "action", spec.agents[kind.slots[0]])
    return spec


def _cast(tree: Tree, space: Any, rows: tuple[int, int], name: str) -> Tree:
    leaves = []
    for path, leaf in leaf_spaces(space):
        try:
            values = leaf_at(tree, path)
        except (LookupError, TypeError):
            values = None
        _require(values, f"{name}{subscript(path)}", (*rows, *(leaf.shape or ())), "fiub")
        leaves.append(values.astype(leaf.dtype, copy=False))
    return map_space(lambda _: leaves.pop(0), space)


def _require(value: Any, name: str, shape: tuple[int, ...], dtype_kinds: str) -> None:
    if not isinstance(value, np.ndarray) or value.shape != shape or value.dtype.kind not in dtype_kinds:
        content = "booleans" if dtype_kinds == "b" else "numbers"
        raise Fault(f"{name} to be an array of {content} of shape {shape}", describe(value), CONTRACT)
