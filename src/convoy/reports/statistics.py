"""The statistics of Agarwal et al. (2021), "Deep Reinforcement Learning at the Edge of the Statistical Precipice".

A stratum is one environment's scores, one for each seed. A bootstrap draws seeds anew within each stratum.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Scores: TypeAlias = NDArray[np.float64]

RESAMPLES = 10_000
BAND_RESAMPLES = 500  # at each point of a curve
PERCENTILES = (2.5, 97.5)


class Estimate(NamedTuple):
    """A value with its 95% interval. With only one seed there is no interval."""

    value: float
    low: float | None = None
    high: float | None = None


def iqm(scores: Scores) -> Scores:
    """The mean along the last axis, without the lowest and the highest quarter (rounded down)."""
    from scipy.stats import trim_mean  # slow to import, and a single run's curve needs none of it

    return np.asarray(trim_mean(scores, 0.25, axis=-1))


def normalised(scores: Scores, worst: float, best: float) -> Scores:
    """0 at `worst` and 1 at `best`, whichever of them is the larger."""
    return np.full_like(scores, 0.5) if worst == best else (scores - worst) / (best - worst)


def pooled_iqm(strata: Sequence[Scores]) -> Estimate:
    in_order = [np.sort(scores) for scores in strata]  # so that the interval does not depend on the runs' names
    value, low, high = map(float, _bootstrap(_pooled_iqm, in_order, RESAMPLES))
    return Estimate(value, low, high) if _has_several_seeds(strata) else Estimate(value)


def probability_of_improvement(ours: Sequence[Scores], theirs: Sequence[Scores]) -> Estimate:
    """The chance that a run of ours beats one of theirs, in a random environment. A tie counts half."""
    generator = np.random.default_rng(0)
    shares, redrawn = [], []
    for first, second in zip(ours, theirs, strict=True):
        wins = (np.sign(first[:, None] - second) + 1) / 2  # [n, m]
        # Drawing seeds anew only changes how often each is counted. SciPy would compare all pairs again at each draw.
        left, right = (generator.multinomial(n, [1 / n] * n, RESAMPLES) / n for n in wins.shape)  # [R, n], [R, m]
        shares.append(wins.mean())
        redrawn.append((left @ wins * right).sum(-1))
    interval = np.percentile(np.mean(redrawn, axis=0), PERCENTILES).tolist()
    return Estimate(float(np.mean(shares)), *(interval if _has_several_seeds([*ours, *theirs]) else ()))


def band(*strata: Scores) -> tuple[Scores, Scores, Scores]:
    """From each stratum's [points, seeds], the pooled interquartile mean and its interval at each point."""
    return _bootstrap(_pooled_iqm, strata, BAND_RESAMPLES)


def performance_profile(strata: Sequence[Scores], thresholds: Scores) -> tuple[Scores, Scores, Scores]:
    """At each threshold, the share of the runs above it, with its interval. Each environment counts alike."""
    above = [(scores > thresholds[:, None]).astype(np.float64) for scores in strata]  # each [points, seeds]
    return _bootstrap(lambda drawn: np.mean([it.mean(-1) for it in drawn], axis=0), above, BAND_RESAMPLES)


def _pooled_iqm(strata: Sequence[Scores]) -> Scores:
    return iqm(np.concatenate(strata, axis=-1))


def _bootstrap(
    statistic: Callable[[Sequence[Scores]], Scores], strata: Sequence[Scores], resamples: int
) -> tuple[Scores, Scores, Scores]:
    """The statistic of the strata, each [..., seeds], and the two ends of its 95% interval."""
    from scipy.stats import bootstrap

    def of_a_draw(*drawn: Scores, axis: int) -> Scores:
        return statistic([it[..., : scores.shape[-1]] for it, scores in zip(drawn, strata, strict=True)])

    # SciPy refuses a sample of one, so a lone seed goes in twice and is counted once.
    samples = [np.repeat(it, 2, axis=-1) if it.shape[-1] == 1 else it for it in strata]
    found = bootstrap(samples, of_a_draw, n_resamples=resamples, axis=-1, method="percentile", rng=0)
    low, high = found.confidence_interval
    return statistic(strata), low, high


def _has_several_seeds(strata: Sequence[Scores]) -> bool:
    return any(len(scores) > 1 for scores in strata)
