"""Estimates and tests over seeds. A sample holds one score per seed."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # which loads `stats` at its first use, and training has none

FEWEST_SEEDS = 5
ALPHA = 0.05
RESAMPLES = 10_000
_MOST_EXACT = 100  # seeds of both samples together


def interquartile_mean(scores: np.ndarray, axis: int = -1) -> Any:
    """The mean without the lowest and the highest ⌊n/4⌋."""
    return scipy.stats.trim_mean(scores, 0.25, axis)


def difference(first: np.ndarray, second: np.ndarray, axis: int = -1) -> Any:
    return first.mean(axis) - second.mean(axis)


def improvement(first: np.ndarray, second: np.ndarray, axis: int = -1) -> Any:
    """P(a seed of `first` scores above one of `second`), a tie counting half: Mann and Whitney's U / nm."""
    n, m = first.shape[axis], second.shape[axis]
    ranks = scipy.stats.rankdata(np.concatenate([first, second], axis), axis=axis)
    return (ranks.take(range(n), axis).sum(axis) - n * (n + 1) / 2) / (n * m)


def interval(statistic: Callable[..., Any], *samples: np.ndarray, resamples: int = RESAMPLES) -> Any:
    """A 95% bootstrap interval `[low, high]` over the last axis, or None with a single seed.

    Plain percentiles are too narrow for few seeds, so these are Hesterberg's expanded ones: those at which
    a normal sample's bootstrap gives Student's interval.
    """
    count = min(sample.shape[-1] for sample in samples)
    if count < 2:
        return None
    tail = scipy.special.ndtr(np.sqrt(count / (count - 1)) * scipy.special.stdtrit(count - 1, ALPHA / 2))
    options = {"method": "percentile", "confidence_level": 1 - 2 * tail, "axis": -1, "random_state": 0}
    # In batches, as a sample may hold whole curves.
    result = scipy.stats.bootstrap(samples, statistic, n_resamples=resamples, batch=500, **options)
    return np.array(result.confidence_interval).tolist()


def describe(scores: np.ndarray) -> dict[str, Any]:
    return {
        "mean": float(scores.mean()),
        "mean_interval": interval(np.mean, scores),
        "iqm": float(interquartile_mean(scores)),
        "iqm_interval": interval(interquartile_mean, scores),
    }


def contrast(first: np.ndarray, second: np.ndarray, pairs: int = 1) -> dict[str, Any]:
    """How `first` stands to `second`, where `pairs` such questions could have been asked."""
    return {
        "difference": float(difference(first, second)),
        "difference_interval": interval(difference, first, second),
        "probability_of_improvement": float(improvement(first, second)),
        "probability_interval": interval(improvement, first, second),
        **judge(first, second, pairs),
    }


def judge(first: np.ndarray, second: np.ndarray, pairs: int = 1) -> dict[str, Any]:
    n, m = len(first), len(second)
    p_value = _p_value(first, second, pairs)
    cleanest_win = _p_value(np.arange(n), n + np.arange(m), pairs)
    if min(n, m) < FEWEST_SEEDS or cleanest_win > ALPHA:
        verdict = "too_few_seeds"
    elif p_value > ALPHA:
        verdict = "no_clear_difference"
    else:
        verdict = "better" if improvement(first, second) > 0.5 else "worse"
    return {"p_value": p_value, "verdict": verdict}


def _p_value(first: np.ndarray, second: np.ndarray, pairs: int) -> float:
    """Mann and Whitney's, two-sided, with Bonferroni's correction."""
    pooled = np.concatenate([first, second])
    distinct = len(np.unique(pooled))
    if distinct == 1:
        return 1.0
    if distinct < len(pooled) <= _MOST_EXACT:
        return min(1.0, pairs * _exact_with_ties(pooled, len(first)))
    return min(1.0, pairs * float(scipy.stats.mannwhitneyu(first, second).pvalue))


def _exact_with_ties(pooled: np.ndarray, count: int) -> float:
    """The share of all choices of `count` scores whose rank sum is as far off centre as the first's.

    Seeds that solve a task tie, and there SciPy's normal approximation errs either way.
    """
    ranks = (2 * scipy.stats.rankdata(pooled)).astype(int)  # doubled, as tied ranks may end in a half
    ways = np.zeros((count + 1, ranks.sum() + 1))  # by how many are chosen, and by their sum
    ways[0, 0] = 1
    for rank in ranks:
        ways[1:, rank:] += ways[:-1, :-rank].copy()
    off_centre = abs(np.arange(ways.shape[1]) - count * (len(pooled) + 1))
    return float(ways[count, off_centre >= off_centre[ranks[:count].sum()]].sum() / ways[count].sum())
