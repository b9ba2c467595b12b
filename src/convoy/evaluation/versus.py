"""How strong a competitive policy is: its results against opponents, from each side, and its exploitability."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from convoy.adapters.build import EnvFactory
from convoy.config.algorithms import TrainerConfig
from convoy.data.episodes import Episode
from convoy.data.seats import OUTCOMES, outcome
from convoy.evaluation.contenders import Contender, opponents_named
from convoy.evaluation.evaluator import Evaluator, try_out
from convoy.planning.plan import Plan
from convoy.runs.scores import interval, share_interval
from convoy_envs.batch_env import Step
from convoy_envs.refusal import Refusal


def opponents_of(plan: Plan) -> dict[str, Contender]:
    """Those that `eval.opponents` names, or else random play, the environment's baselines and the fixed opponents."""
    config = plan.config
    if not plan.grouping.is_competitive:
        return {}
    if config.eval.opponents is not None:
        return opponents_named(plan, config.eval.opponents, "eval.opponents")
    # A baseline knows nothing of wrappers, and a lone simulator's may take over the whole simulation.
    is_hidden = plan.env_factory.wrappers or config.env.view or plan.env_factory.one_per_process
    usual = ["random", *([] if is_hidden else config.env.baselines), *config.opponents.runs]
    return opponents_named(plan, usual, "opponents.runs")


def require_seats(plan: Plan, opponents: Mapping[str, Contender]) -> None:
    """Refuse now an opponent that the environment does not know."""
    if scripted := {name: it for name, it in opponents.items() if not it.is_checkpoint and it.who != "random"}:
        try_out(plan.env_factory, partial(_take_a_seat, scripted))


def _take_a_seat(opponents: Mapping[str, Contender], env_factory: EnvFactory) -> None:
    with closing(env_factory.batch(1, state=False)) as env:
        for name, opponent in opponents.items():
            try:
                opponent(env, [0])(env.reset([0]))
            except Refusal as cause:
                raise Refusal(f"The opponent {name} is no run's folder, baseline or module.function. {cause}") from None


def outcomes(episodes: Sequence[Episode], side: list[int], teams: Collection[list[int]]) -> np.ndarray:
    """[episodes, OUTCOMES] of one side."""
    return np.array([list(outcome(episode.returns, side, teams).values()) for episode in episodes])


def versus(evaluator: Evaluator, ours: Contender, theirs: Contender, seeds: Sequence[int]) -> dict[str, Any]:
    """The means over all sides that learn, and in `sides` those of each.

    Each side gets the same seeds, so that the luck of the deal cancels out.
    """
    grouping, by_side = evaluator.plan.grouping, {}
    for name, side in grouping.learning_teams.items():
        (episodes,) = evaluator.play({f"as {name}": ours}, seeds, against=theirs, seats=side).values()
        by_side[name] = outcomes(episodes, side, grouping.teams.values())
    sides = {name: _summary(results[None]) for name, results in by_side.items()}
    return _summary(np.array(list(by_side.values()))) | {"sides": sides}


def _summary(results: np.ndarray) -> dict[str, Any]:
    """From [sides, seeds, OUTCOMES]. A seed's games from all sides count as one sample, since they share their luck."""
    samples = dict(zip(OUTCOMES, results.mean(0).T, strict=True))
    bounds = {name: (interval if name == "return" else share_interval)(it.tolist()) for name, it in samples.items()}
    means = {name: float(it.mean()) for name, it in samples.items()}
    return means | {"episodes": results[..., 0].size, "ci95": {name: it for name, it in bounds.items() if it}}


def strength(
    evaluator: Evaluator, ours: Contender, opponents: Mapping[str, Contender], seeds: Sequence[int]
) -> dict[str, Any]:
    """What an evaluation's result gains in a competitive run. `versus/FIGURE` is the mean over the opponents."""
    plan = evaluator.plan
    found: dict[str, Any] = {}
    if results := {name: versus(evaluator, ours, theirs, seeds) for name, theirs in opponents.items()}:
        found = {f"versus/{name}": float(np.mean([it[name] for it in results.values()])) for name in OUTCOMES}
        found["versus"] = results
    exact = _exploitability(plan, ours)
    return found if exact is None else found | {"exploitability": exact}


def _exploitability(plan: Plan, ours: Contender) -> float | None:
    # With a memory, a state alone does not tell what the policy does. RLlib's own algorithms give no chances.
    config, env_factory = plan.config, plan.env_factory
    if not env_factory.can_tell_exploitability or config.model.remembers or not isinstance(config.algo, TrainerConfig):
        return None

    def chances(step: Step) -> list[np.ndarray]:
        policy: Any = ours.opened(plan.spec).policy
        by_kind = policy.controller(len(step.alive), ours.greedy).probabilities(step)
        return [np.eye(it.shape[-1])[it.argmax(-1)] for it in by_kind] if ours.greedy else by_kind

    with closing(env_factory.at(first_copy=plan.shares.num_envs).batch(1, state=False)) as env:
        return env.exploitability(chances)
