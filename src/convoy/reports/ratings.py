"""Ratings on the Elo scale from the results of a round robin."""

import math
from typing import Any

import choix
import numpy as np

ELO = 400 / math.log(10)  # a lead of 400 is odds of ten to one
MEAN_RATING = 1000
RESAMPLES = 200


def ratings(points: np.ndarray, games: int) -> list[dict[str, Any]]:
    """Each player's Bradley-Terry rating, with a 95% interval from resampling the seeds.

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
