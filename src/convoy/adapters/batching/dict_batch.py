"""Copies of an environment that speaks in dicts of agents, as one `BatchEnv`. Life cycles become masks here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from convoy.adapters.apis.gymnasium import agent_names
from convoy.adapters.apis.rllib import RLlibSimulator
from convoy.adapters.apis.simulator import Simulator, StepReport, as_flag, as_reward
from convoy.adapters.batching.info_metrics import InfoMetrics, Reduction
from convoy.adapters.batching.roster import OpenRoster, Roster
from convoy.adapters.batching.sight_buffer import SightBuffer
from convoy.adapters.batching.states import inferred_space, undeclared_state
from convoy.adapters.checks.faults import Fault, describe, faults_of
from convoy.adapters.checks.values import ValueChecks
from convoy_envs.batch_env import Actions, AgentId, BatchEnv, Controller, EnvSpec, Sight, Step
from convoy_envs.refusal import Refusal
from convoy_envs.trees import Tree, map_space, map_tree

LARGEST_STATE = 20_000  # numbers; a larger one is a picture of the screen, which a flat critic cannot use
LONGEST_ABSENCE = 1_000  # steps in which nobody acts


@dataclass(slots=True)
class _Copy:
    index: int
    simulator: Simulator
    roster: Roster
    metrics: InfoMetrics
    seeds: np.random.Generator
    steps: int = 0
    idle_steps: int = 0


class DictBatch(BatchEnv):
    def __init__(
        self,
        name: str,
        simulators: Sequence[Simulator],
        *,
        max_agents: int | None = None,
        max_steps: int | None = None,
        metrics: Mapping[str, Reduction] | None = None,
        state: bool = True,
        infer_state: bool = False,
    ) -> None:
        self.name, self.simulators, self.copies = name, simulators, len(simulators)
        self.max_steps = max_steps
        first = simulators[0]
        self.notes = list(first.notes)
        with faults_of(name):
            self.spec, self._unpadded = _describe(first, max_agents)
        state_space = first.state_space()
        self._inferred = None
        if state_space is None and state and infer_state and first.has_state():
            with faults_of(name):
                state_space = self._inferred = inferred_space(first)
        if state_space is not None and (size := _state_size(state_space)):
            self.spec = replace(self.spec, state_space=spaces.Box(-np.inf, np.inf, (size,), np.float32))
        elif state_space is not None:
            self.notes.append("The global state is an image or has no fixed size. A team's observations stand in.")
        self._with_state = state and self.spec.state_space is not None
        self._buffer = SightBuffer(self.spec, self.copies, self._unpadded, state_space if self._with_state else None)
        self._checks = ValueChecks(name, self.spec, self._locate)
        roster = OpenRoster if max_agents else Roster
        self._copies = [
            _Copy(index, simulator, roster(self.spec.agents), InfoMetrics(metrics or {}), np.random.default_rng())
            for index, simulator in enumerate(simulators)
        ]
        self._alive, self._acting = np.zeros((2, self.copies, len(self.spec.agents)), bool)
        self._closed = False

    def reset(self, seeds: Sequence[int]) -> Step:
        step = self._blank_step()
        for copy, seed in zip(self._copies, seeds, strict=True):
            copy.seeds = np.random.default_rng(seed)
            self._guarded(self._begin, copy, int(seed), step)
        return self._finish(step)

    def step(self, actions: Actions) -> Step:
        step = self._blank_step()
        pickers = [_picker(kind.action_space, tree) for kind, tree in zip(self.spec.kinds, actions, strict=True)]
        reports = [self._guarded(self._advance, copy, pickers, step) for copy in self._copies]
        # The buffer now holds the agents from before the step. Newcomers and new episodes overwrite their rows.
        if step.episode_end.any() or step.truncated.any():
            step.last = self._buffer.snapshot()
            self._checks.sight(step.last, self._alive, None)
        self._alive &= ~(step.terminated | step.truncated)
        for copy, report in zip(self._copies, reports, strict=True):
            self._guarded(self._settle, copy, report, step)
        self._checks.rewards(step.reward)
        for index in step.episode_end.nonzero()[0]:
            copy = self._copies[index]
            self._guarded(self._begin, copy, copy.simulator.next_seed(copy.seeds), step)
        return self._finish(step)

    def unseen_metrics(self) -> list[str]:
        """The keys of `env.metrics` that no info has held so far."""
        wanted = self._copies[0].metrics.reductions
        return [key for key in wanted if not any(key in copy.metrics.seen for copy in self._copies)]

    def holders(self, copy: int) -> dict[AgentId, AgentId]:
        """The environment's own id of the agent in each slot that is taken, by the slot's name."""
        return {self.spec.agents[slot]: agent for agent, slot in self._copies[copy].roster.present.items()}

    def baseline(self, name: str) -> Controller:
        raise Refusal(f"{self.name} has no baseline {name!r}. Set env.baselines=[random].")

    def prepare_evaluation(self, folder: Path | None) -> None:
        for simulator in self.simulators:
            if inner := getattr(simulator, "batch_env", None):
                inner.prepare_evaluation(folder)

    def render(self, copy: int = 0) -> NDArray[np.uint8]:
        picture = self.simulators[copy].render()
        if np.ndim(picture) != 3:
            raise Refusal(f"{self.name} does not render. Its render() must return an RGB image [height, width, 3].")
        return np.asarray(picture, np.uint8)[..., :3]

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            for simulator in self.simulators:
                simulator.close()

    def _see_state(self, copy: _Copy) -> None:
        if self._with_state:
            simulator, inferred = copy.simulator, self._inferred
            self._buffer.put_state(copy.index, undeclared_state(simulator, inferred) if inferred else simulator.state())

    def _begin(self, copy: _Copy, seed: int | None, step: Step) -> None:
        copy.steps = copy.idle_steps = 0
        copy.roster.clear()
        copy.metrics.clear()
        self._alive[copy.index] = False
        report = copy.simulator.reset(seed)
        self._admit(copy, report, step)
        self._see_state(copy)

    def _advance(self, copy: _Copy, pickers: Sequence[Callable[[int, int], Any]], step: Step) -> StepReport:
        """Step one copy, and record what became of the agents that were there."""
        index, roster, places = copy.index, copy.roster, self._buffer.places
        actions = {}
        for agent, slot in roster.acting.items():
            kind, row = places[slot]
            actions[agent] = pickers[kind](index, row)
        copy.steps += 1
        report = copy.simulator.step(actions)
        if not report.over and copy.steps == self.max_steps:
            report.over = report.cut = True
        if report.over:
            step.episode_end[index] = True

        for agent, slot in list(roster.present.items()):
            if (obs := report.obs.get(agent)) is not None:
                self._show(index, slot, agent, obs, report)
            terminated, truncated = report.terminated.get(agent, False), report.truncated.get(agent, False)
            if terminated is not False or truncated is not False:
                terminated, truncated = as_flag(terminated, "terminated", agent), as_flag(truncated, "truncated", agent)
            unlisted = report.listed is not None and agent not in report.listed
            if terminated or truncated or unlisted or report.over:
                timed_out = not terminated and (truncated or (report.cut and not unlisted))
                (step.truncated if timed_out else step.terminated)[index, slot] = True
                roster.dismiss(agent)
        self._see_state(copy)
        return report

    def _settle(self, copy: _Copy, report: StepReport, step: Step) -> None:
        """Give newcomers their slots before recording rewards, so that a newcomer's reward has a slot."""
        roster = copy.roster
        if not report.over:
            self._admit(copy, report, step)
        for agent, reward in report.rewards.items():
            step.reward[copy.index, roster.slot(agent)] += as_reward(reward, agent)
        if report.own_rewards is not None:
            if step.unwrapped_reward is None:
                step.unwrapped_reward = np.zeros_like(step.reward)
            for agent, reward in report.own_rewards.items():
                step.unwrapped_reward[copy.index, roster.slot(agent)] += reward
        if copy.metrics.reductions:
            copy.metrics.add(report.infos)
        if report.over and (metrics := {**(report.episode_metrics or {}), **copy.metrics.summary()}):
            step.metrics[copy.index] = metrics

    def _admit(self, copy: _Copy, report: StepReport, step: Step) -> None:
        """Find who acts next: everybody who is observed and has not ended. Some of them may be new."""
        index, roster = copy.index, copy.roster
        roster.acting = acting = {}
        for agent, obs in report.obs.items():
            slot = roster.present.get(agent)
            if slot is None:
                if not self._has_arrived(copy, agent, report):
                    continue
                slot = roster.admit(agent)
                self._alive[index, slot] = step.first[index, slot] = True
                self._show(index, slot, agent, obs, report)
            elif obs is None:
                raise Fault("an observation", "None", "Return one for every agent that has not ended.", agent)
            acting[agent] = slot

        if self.spec.turn_based:
            self._acting[index] = False
            self._acting[index, list(acting.values())] = True
        elif len(acting) < max(len(roster.present), len(report.listed or ())):
            self._require_observations(copy, report)
        copy.idle_steps = 0 if acting else copy.idle_steps + 1
        if copy.idle_steps > LONGEST_ABSENCE or (report.listed is not None and not acting):
            fix = "Return an observation for each agent that is to act, or end the episode."
            raise Fault("an agent to act", f"nobody for {copy.idle_steps} step(s)", fix)

    def _has_arrived(self, copy: _Copy, agent: AgentId, report: StepReport) -> bool:
        copy.roster.slot(agent)  # refuses an unknown id, even if it is not listed
        if report.listed is not None and agent not in report.listed:
            return False
        if _has_ended(agent, report) and not copy.simulator.respawns:
            return False
        if isinstance(copy.roster, OpenRoster):
            space, common = copy.simulator.declared_space("action", agent), self.spec.action_spaces[0]
            if space is not common and copy.simulator.space("action", agent) != common:
                fix = "With env.max_agents, any agent may take any slot, so all need the same spaces."
                raise Fault(f"the action space {common}", str(space), fix, agent)
        return True

    def _require_observations(self, copy: _Copy, report: StepReport) -> None:
        for agent in (*copy.roster.present, *(report.listed or ())):
            if agent not in copy.roster.acting and not _has_ended(agent, report):
                copy.roster.slot(agent)
                fix = "Return one for every agent that has not ended."
                if isinstance(copy.simulator, RLlibSimulator):
                    fix += " If agents take turns, set env.turn_based=true."
                raise Fault("an observation", "none", fix, agent)

    def _show(self, index: int, slot: int, agent: AgentId, obs: Any, report: StepReport) -> None:
        info = report.infos.get(agent, _NO_INFO)
        if not isinstance(info, dict):
            raise Fault("an info that is a dict", describe(info), "Return a dict, which may be empty.", agent)
        try:
            self._buffer.put(index, slot, obs, info)
        except Fault as fault:
            raise fault.of(agent) from None

    def _guarded(self, method: Callable[..., Any], copy: _Copy, *arguments: Any) -> Any:
        try:
            return method(copy, *arguments)
        except Fault as fault:
            raise fault.at(self.name, copy.steps) from None

    def _locate(self, index: int, slot: int) -> tuple[AgentId, int]:
        return self._copies[index].roster.holder(slot), self._copies[index].steps

    def _blank_step(self) -> Step:
        first, terminated, truncated = np.zeros((3, *self._alive.shape), bool)
        reward, episode_end = np.zeros(first.shape), np.zeros(self.copies, bool)
        return Step(Sight(()), self._alive, self._acting, first, reward, terminated, truncated, episode_end)

    def _finish(self, step: Step) -> Step:
        step.sight, step.alive = self._buffer.sight(), self._alive.copy()
        step.acting = self._acting.copy() if self.spec.turn_based else step.alive
        self._checks.sight(step.sight, step.alive, step.acting)
        return step


_NO_INFO: dict[str, Any] = {}


def _has_ended(agent: AgentId, report: StepReport) -> bool:
    terminated = as_flag(report.terminated.get(agent, False), "terminated", agent)
    return as_flag(report.truncated.get(agent, False), "truncated", agent) or terminated


def _describe(simulator: Simulator, max_agents: int | None) -> tuple[EnvSpec, list[Space[Any]]]:
    """The spec, and each slot's action space before padding."""
    agents = list(simulator.agents())
    if not agents or len(set(agents)) < len(agents):
        raise Fault("one or more agents with distinct ids", str(agents), "List them in possible_agents.")
    models = [agents[0]] * max_agents if max_agents else agents
    actions = [simulator.space("action", agent) for agent in models]
    unpadded = [simulator.unpadded_action_space(agent) for agent in models]
    counts = [int(own.n) if isinstance(own, spaces.Discrete) else None for own in unpadded]
    spec = EnvSpec(
        agent_names(max_agents) if max_agents else agents,
        [simulator.space("observation", agent) for agent in models],
        actions,
        turn_based=simulator.turn_based(),
        anonymous=bool(max_agents),
        real_actions=counts if unpadded != actions else None,
        neighbours=None if max_agents else simulator.neighbours(),
    )
    return spec, unpadded


def _state_size(space: Space[Any]) -> int | None:
    size = spaces.flatdim(space) if space.is_np_flattenable else None
    return None if size is None or (size > LARGEST_STATE and len(space.shape or ()) > 1) else size


def _picker(space: Space[Any], actions: Tree) -> Callable[[int, int], Any]:
    """Takes the action at [copy, row] out of a kind's arrays. The environment may keep it or change it."""

    def own(leaf: Any, values: Any) -> Any:
        if isinstance(leaf, spaces.Discrete):
            return values.tolist()
        if isinstance(leaf, spaces.Box):
            return np.clip(values, leaf.low, leaf.high).astype(leaf.dtype, copy=False)
        return np.array(values, leaf.dtype)

    if isinstance(space, spaces.Dict | spaces.Tuple):
        leaves = map_tree(own, map_space(lambda leaf: leaf, space), actions)
        return lambda copy, row: map_tree(lambda leaf: leaf[copy][row], leaves)
    rows = own(space, actions)
    return lambda copy, row: rows[copy][row]
