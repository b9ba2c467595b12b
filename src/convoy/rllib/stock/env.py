"""The environment as RLlib's runner steps it: in the policies' spaces, and keeping its own score."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from convoy.adapters.rllib_view import RLlibView
from convoy.data.episodes import Episode, EpisodeTracker
from convoy.rllib.stock.checks import StockPlan, forbids_something
from convoy_envs.batch_env import Actions, BatchEnv, EnvSpec, Sight, Step
from convoy_envs.refusal import Refusal
from convoy_envs.trees import Tree, map_tree


class TranslatedEnv(BatchEnv):
    """One copy, whose agents are in the order of their policies and have those policies' spaces."""

    def __init__(self, plan: StockPlan) -> None:
        self.plan, self.translation, self.copies = plan, plan.translation(), 1
        policies = self.translation.policies
        seats = self.translation.by_agent
        self.spec = EnvSpec(
            range(len(seats)),  # RLlib loops over sets of ids, and sets of strings differ in order between processes
            [policy.observation_space for policy in seats],
            [policy.action_space for policy in seats],
            turn_based=plan.spec.turn_based,
        )
        # Policies with equal spaces make one kind.
        self._members = [[it for it in policies if it.layout.span.start in kind.slots] for kind in self.spec.kinds]
        self._tracker = EpisodeTracker(1, len(seats), plan.paid_alike)
        self.env_factory = plan.env_factory  # the runner gives it its place
        self.steps = 0  # these two since the runner last collected them
        self.episodes: list[Episode] = []

    @cached_property
    def _env(self) -> BatchEnv:
        """The environment. It is built at the first reset, so that its errors surface in sampling like any other."""
        return self.env_factory.batch(1, state=False)

    def reset(self, seeds: Sequence[int]) -> Step:
        self._tracker.close(0, {})
        return self._translated(self._env.reset(seeds))

    def step(self, actions: Actions) -> Step:
        by_module: dict[str, Tree] = {}
        for members, action in zip(self._members, actions, strict=True):
            start = 0
            for policy in members:
                rows = slice(start, start := start + policy.layout.size)
                by_module[policy.module_id] = map_tree(lambda leaf, rows=rows: leaf[:, rows], action)
        in_order = [by_module[policy.module_id] for policy in self.translation.policies]
        step = self._env.step(self.translation.env_actions(in_order))
        self.steps += 1
        self.episodes += self._tracker.record(step).values()
        return self._translated(step)

    def close(self) -> None:
        if "_env" in vars(self):
            self._env.close()

    def _translated(self, step: Step) -> Step:
        if not (self.plan.obeys_masks or self.plan.algo.ignore_masks) and forbids_something(step.sight):
            raise Refusal(
                f"{self.plan.env_factory.name} gave an action mask late, and RLlib's networks were built without. "
                "Give masks from the first step, or use algo=ppo."
            )
        order = self.translation.layout.order
        by_agent: tuple[Tree, ...] = (step.alive, step.acting, step.first, step.reward, step.terminated, step.truncated)
        alive, acting, first, reward, terminated, truncated = (values[:, order] for values in by_agent)
        last = step.last and self._sight(step.last)
        return Step(
            self._sight(step.sight), alive, acting, first, reward, terminated, truncated, step.episode_end, last
        )

    def _sight(self, sight: Sight) -> Sight:
        return Sight([np.concatenate([it.observations(sight) for it in members], axis=1) for members in self._members])


class TranslatedView(RLlibView):
    def __init__(self, env_config: Mapping[str, StockPlan]) -> None:
        super().__init__(TranslatedEnv(env_config["plan"]))
