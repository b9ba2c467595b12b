"""RLlib's `MultiAgentEnv` interface: dicts of whoever is concerned, and `__all__`. Ray is not imported."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from convoy.adapters.apis.simulator import ByAgent, Simulator, StepReport, as_flag, by_agent
from convoy.adapters.batching.masks import action_mask
from convoy.adapters.checks.faults import Fault
from convoy.adapters.random_actions import actions_from, draws_needed
from convoy_envs.batch_env import AgentId
from convoy_envs.trees import map_tree

SCOUTING_STEPS = 64


class RLlibSimulator(Simulator):
    def __init__(self, env: Any, legacy: bool, turn_based: bool | None) -> None:
        super().__init__(env, legacy)
        self._turn_based = turn_based
        self._present: set[AgentId] = set()
        self._endings: dict[AgentId, str] = {}
        self._declared = _declared_agents(env)

    def agents(self) -> Sequence[AgentId]:
        return self._declared or self._scouted[0]

    def turn_based(self) -> bool:
        return self._scouted[1] if self._turn_based is None else self._turn_based

    def reset(self, seed: int | None) -> StepReport:
        obs, infos = self.call_reset(seed)
        if not self._declared and isinstance(obs, list | tuple):
            self._declared = list(range(len(obs)))
        report = StepReport(self._table(obs, "observations"), self._table(infos, "infos"))
        self._present, self._endings = set(report.obs), {}
        return report

    def step(self, actions: dict[AgentId, Any]) -> StepReport:
        obs, rewards, terminated, truncated, infos = self.call_step(actions)
        terminated = dict(self._table(terminated, "terminations"))
        truncated = dict(self._table(truncated, "truncations"))
        report = StepReport(
            self._table(obs, "observations"),
            self._table(infos, "infos"),
            self._table(rewards, "rewards"),
            terminated,
            truncated,
        )
        says_when_over = "__all__" in terminated or "__all__" in truncated
        all_terminated = as_flag(terminated.pop("__all__", False), "terminated['__all__']", None)
        all_truncated = as_flag(truncated.pop("__all__", False), "truncated['__all__']", None)
        self._present.update(report.obs)
        for what, flags in (("truncated", truncated), ("terminated", terminated)):
            ended = [agent for agent, flag in flags.items() if as_flag(flag, what, agent)]
            self._present.difference_update(ended)
            self._endings.update(dict.fromkeys(ended, what))
        all_gone = not self._present and (not says_when_over or self._all_ended_unalike())
        report.over = all_terminated or all_truncated or all_gone
        report.cut = all_truncated and not all_terminated
        return report

    def _all_ended_unalike(self) -> bool:
        """Whether all agents ended in different ways. An `__all__` computed with `all(...)` then stays false."""
        return len(set(self._endings.values())) > 1 and all(agent in self._endings for agent in self._declared)

    def _table(self, values: Any, what: str) -> ByAgent:
        """A list stands for a dict if it has an entry for each agent."""
        if isinstance(values, list | tuple) and len(values) == len(self._declared):
            return dict(zip(self._declared, values, strict=True))
        return by_agent(values, what)

    @cached_property
    def _scouted(self) -> tuple[list[AgentId], bool]:
        """The ids seen in a little random play, and whether an agent ever waited. The interface declares neither."""
        generator = np.random.default_rng(0)
        seen: dict[AgentId, None] = {}
        waited = False
        try:
            report = self.reset(0)
            for _ in range(SCOUTING_STEPS):
                if report.over:
                    report = self.reset(self.next_seed(generator))
                acting = [agent for agent in report.obs if agent in self._present]
                seen.update(dict.fromkeys(acting))
                waited |= len(acting) < len(self._present)
                actions = {agent: self._random_action(agent, report, generator) for agent in acting}
                report = self.step(actions)
        except Fault:
            if not seen and not self._declared:
                raise
            # The real steps meet the same fault, and report it with its step number.
        return list(seen), waited

    def _random_action(self, agent: AgentId, report: StepReport, generator: np.random.Generator) -> Any:
        space = self.space("action", agent)
        mask = action_mask(report.obs[agent], report.infos.get(agent), space)
        if mask is not None and not mask.any():
            raise Fault("a legal action", "a mask of zeros", "Allow at least one.", agent)
        draws = generator.random((1, draws_needed(space)))
        return map_tree(lambda leaf: leaf[0], actions_from(space, draws, None if mask is None else mask[None]))


def _declared_agents(env: Any) -> list[AgentId]:
    for name in ("possible_agents", "_agent_ids", "observation_spaces", "agents"):
        ids = getattr(env, name, None)
        ids = getattr(ids, "spaces", ids)
        if isinstance(ids, set | frozenset) and ids:
            return sorted(ids, key=lambda agent: (len(str(agent)), str(agent)))  # agent_2 before agent_10
        if (
            isinstance(ids, Sequence | Mapping)
            and ids
            and all(isinstance(agent, str | int | np.integer | tuple) for agent in ids)
        ):
            return list(ids)
    tables = [getattr(getattr(env, f"{role}_space", None), "spaces", None) for role in ("observation", "action")]
    if isinstance(tables[0], Mapping) and isinstance(tables[1], Mapping) and tables[0].keys() == tables[1].keys():
        return list(tables[0])
    return []
