"""`mode=tournament`: the checkpoints under a folder play against each other, or in a cooperative task together."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import permutations, product
from statistics import fmean
from typing import Any

import choix
import numpy as np

from convoy.adapters.build import EnvFactory
from convoy.data.fit import require_fit
from convoy.data.seats import OUTCOMES
from convoy.evaluation.contenders import Contender, opponents_named
from convoy.evaluation.evaluator import Evaluator
from convoy.evaluation.saved import open_policy, require_trust
from convoy.evaluation.versus import outcomes, require_seats
from convoy.planning.plan import Plan
from convoy.runs import console
from convoy.runs.folder import RunFolder
from convoy.runs.scores import interval
from convoy.seeds import Stream, episode_seeds
from convoy_envs.refusal import Refusal

MOST_PLAYERS = 128
MOST_RESULTS = 20_000_000  # players x players x episodes
ELO = 400 / math.log(10)  # a lead of 400 is odds of ten to one
MEAN_RATING = 1000
RESAMPLES = 200


def play_tournament(evaluator: Evaluator, runs: Mapping[str, RunFolder]) -> dict[str, Any]:
    """What `tournament.json` holds."""
    plan, settings = evaluator.plan, evaluator.plan.config.eval
    about, players = _players(runs, plan)
    if not 1 <= settings.episodes <= (most := MOST_RESULTS // len(players) ** 2):
        raise Refusal(
            f"For a tournament of {len(players)} players, set eval.episodes to 1 or more, and at most {most}."
        )
    seeds = episode_seeds(plan.config.seed, Stream.FINAL_EPISODES, settings.episodes)
    kind, play = ("competitive", _round_robin) if plan.grouping.is_competitive else ("cooperative", _cross_play)
    results = play(evaluator, players, seeds)
    for player, rating in zip(about, results.pop("ratings", ()), strict=False):
        player |= rating
    greedy = all(player.greedy for player in players if player.is_checkpoint)
    facts = {"kind": kind, "environment": plan.env_factory.name, "seeds": len(seeds), "greedy": greedy}
    return facts | {"players": about} | results


def _players(runs: Mapping[str, RunFolder], plan: Plan) -> tuple[list[dict[str, Any]], list[Contender]]:
    """Each player's description, and the player. Of several cooperative runs, only each one's best checkpoint plays."""
    about: list[dict[str, Any]] = []
    players = []
    only_the_best = len(runs) > 1 and not plan.grouping.is_competitive
    games = {EnvFactory(run.config()["env"]).name: name for name, run in runs.items()}
    if len(games) > 1:
        examples = ", ".join(f"{run} is of {game}" for game, run in games.items())
        raise Refusal(f"These runs are of several environments: {examples}. Choose a folder with one.")
    for name, run in runs.items():
        require_trust((best := run.checkpoints.best()).folder, plan.config.trust)
        try:
            require_fit(open_policy(best.folder, trust=True).spec, plan.spec)
        except Refusal as refusal:
            raise Refusal(f"The run {name} cannot play the game of {next(iter(runs))}. {refusal}") from None
        for checkpoint in [best] if only_the_best else run.checkpoints.with_policies():
            progress = checkpoint.progress
            label = name if only_the_best else f"{name}@{progress.iteration}"
            about.append({"name": label, "run": name, "iteration": progress.iteration, "env_steps": progress.env_steps})
            require_trust(checkpoint.folder, plan.config.trust)
            players.append(Contender(checkpoint.folder, checkpoint.plays_greedily(plan.config.eval.greedy)))
    others = opponents_named(plan, plan.config.eval.opponents or [], "eval.opponents")
    require_seats(plan, others)
    about += [{"name": name, "run": None, "iteration": None, "env_steps": None} for name in others]
    if not 2 <= len(about) <= MOST_PLAYERS:
        raise Refusal(
            f"A tournament takes 2 to {MOST_PLAYERS} players, and there are {len(about)}. "
            "Choose a folder with more or fewer runs and checkpoints."
        )
    return about, [*players, *others.values()]


def _round_robin(evaluator: Evaluator, players: Sequence[Contender], seeds: Sequence[int]) -> dict[str, Any]:
    """Each metric as a matrix, of the row's player against the column's and over all sides; and the ratings."""
    teams, count = list(evaluator.plan.grouping.teams.values()), len(players)
    results = np.zeros((count, count, len(seeds), len(OUTCOMES)))
    for row, column in _with_progress(permutations(range(count), 2)):
        # Of two sides, the row takes the first. The same games are then the column's on the second.
        for side in teams[:1] if len(teams) == 2 else teams:
            (episodes,) = evaluator.play({"row": players[row]}, seeds, against=players[column], seats=side).values()
            results[row, column] += outcomes(episodes, side, teams) / len(teams)
            if len(teams) == 2:
                results[column, row] += outcomes(episodes, teams[1], teams) / 2
    metrics = dict(zip(OUTCOMES, np.moveaxis(results, -1, 0), strict=True))  # each [players, players, seeds]
    matrices = {name: _matrix(values, diagonal=False) for name, values in metrics.items()}
    rated = ratings(metrics["win"] + metrics["draw"] / 2, len(teams))
    return matrices | {"ci95": _matrix(metrics["return"], False, interval), "ratings": rated}


def ratings(points: np.ndarray, games: int) -> list[dict[str, Any]]:
    """Each player's Bradley-Terry rating on the Elo scale, with a 95% interval from resampling the seeds.

    points: [players, players, seeds] the row's share of the points in the `games` that it had against the column.
    """
    count, seeds = len(points), points.shape[-1]
    one_draw = 0.5 * ~np.eye(count, dtype=bool)  # for each pair, so that one who never loses has a finite rating

    def fit(weights: np.ndarray) -> np.ndarray:
        strengths = choix.ilsr_pairwise_dense(games * (points @ weights) + one_draw, max_iter=10_000, tol=1e-6)
        return MEAN_RATING + ELO * (strengths - strengths.mean())

    resampled = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), RESAMPLES)
    bounds = np.percentile(list(map(fit, resampled)), [2.5, 97.5], axis=0).T
    return [{"rating": float(it), "ci95": own.tolist()} for it, own in zip(fit(np.ones(seeds)), bounds, strict=True)]


def _cross_play(evaluator: Evaluator, players: Sequence[Contender], seeds: Sequence[int]) -> dict[str, Any]:
    """The team's return with the row's player in the first half of the slots, and the column's in the rest."""
    if (agents := len(evaluator.plan.spec.agents)) < 2:
        raise Refusal("A single agent has nobody to play with. Compare its runs with mode=report.")
    returns, seats = np.zeros((len(players), len(players), len(seeds))), range(agents // 2)
    for row, column in _with_progress(product(range(len(players)), repeat=2)):
        (episodes,) = evaluator.play({"row": players[row]}, seeds, against=players[column], seats=seats).values()
        returns[row, column] = [episode.returns.sum() for episode in episodes]
    own = np.eye(len(players), dtype=bool)
    means = {"self_play": float(returns[own].mean()), "cross_play": float(returns[~own].mean())}
    return {"return": _matrix(returns), "ci95": _matrix(returns, True, interval), **means}


def _matrix(samples: np.ndarray, diagonal: bool = True, summary: Callable[[Any], Any] = fmean) -> list[list[Any]]:
    return [
        [summary(values.tolist()) if diagonal or row != column else None for column, values in enumerate(cells)]
        for row, cells in enumerate(samples)
    ]


def _with_progress(pairings: Iterable[tuple[int, ...]]) -> Iterator[tuple[int, ...]]:
    pairings, printed_at = list(pairings), time.monotonic()
    for done, pairing in enumerate(pairings):
        if time.monotonic() - printed_at >= console.SECONDS_BETWEEN_LINES:
            printed_at = time.monotonic()
            console.say(f"Played {done} of {len(pairings)} pairings.")
        yield pairing
