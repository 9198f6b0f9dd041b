"""Estimates and tests over seeds. A sample holds one score per seed."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy  # which loads `stats` at its first use, and training has none

FEWEST_SEEDS = 5
ALPHA = 0.05
RESAMPLES = 10_000
_ALL_PAIRS = 4  # among more settings than this, only the leader is set against the others
_MOST_EXACT = 100  # seeds of both samples together


def interquartile_mean(scores: np.ndarray, axis: int = -1) -> Any:
    """The mean without the lowest and the highest ⌊n/4⌋."""
    return scipy.stats.trim_mean(scores, 0.25, axis)


def tied(scores: Any) -> Any:
    """In float32, as rewards are. Scores that differ only in the order of a sum are then equal."""
    return np.float32(scores)


def difference(first: np.ndarray, second: np.ndarray, axis: int = -1) -> Any:
    return first.mean(axis) - second.mean(axis)


def improvement(first: np.ndarray, second: np.ndarray, axis: int = -1) -> Any:
    """P(a seed of `first` scores above one of `second`), a tie counting half: Mann and Whitney's U / nm."""
    n, m = first.shape[axis], second.shape[axis]
    ranks = scipy.stats.rankdata(tied(np.concatenate([first, second], axis)), axis=axis)
    return (ranks.take(range(n), axis).sum(axis) - n * (n + 1) / 2) / (n * m)


def interval(
    statistic: Callable[..., Any], *samples: np.ndarray, resamples: int = RESAMPLES, freedom: float = 0
) -> Any:
    """A 95% bootstrap interval `[low, high]` over the last axis, or None with a single seed.

    Plain percentiles are too narrow for few seeds, so these are Hesterberg's expanded ones: those at which
    a normal sample's bootstrap gives Student's interval, with `freedom` degrees or else those of the fewest
    seeds. Each sample is resampled apart, so a sample per task makes it a stratified bootstrap.
    """
    count = min(sample.shape[-1] for sample in samples)
    if count < 2:
        return None
    quantile = scipy.special.stdtrit(freedom or count - 1, ALPHA / 2)
    tail = scipy.special.ndtr(np.sqrt(count / (count - 1)) * quantile)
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


def mean_of_tasks(*tasks: np.ndarray, axis: int = -1) -> Any:
    return np.mean([task.mean(axis) for task in tasks], 0)


def _pooled_iqm(*tasks: np.ndarray, axis: int = -1) -> Any:
    return interquartile_mean(np.concatenate(tasks, axis), axis)


def _mean_improvement(*both: np.ndarray, axis: int = -1) -> Any:
    """The first half are one setting's tasks, and the second half the other's."""
    count = len(both) // 2
    return np.mean([improvement(both[task], both[count + task], axis) for task in range(count)], 0)


def _freedom(tasks: Sequence[np.ndarray]) -> float:
    """Satterthwaite's degrees of freedom for a sum of the tasks' means."""
    varied = [task for task in tasks if np.ptp(task) > 0]
    variances = np.array([task.var(ddof=1) / len(task) for task in varied])
    degrees = np.array([len(task) - 1 for task in varied])
    return float(variances.sum() ** 2 / (variances**2 / degrees).sum()) if varied else 0


def describe_tasks(tasks: Sequence[np.ndarray], thresholds: np.ndarray) -> dict[str, Any]:
    """The performance profile is the share of seeds above each threshold, with tasks counting equally."""
    freedom, above = _freedom(tasks), [1.0 * (task > thresholds[:, None]) for task in tasks]
    return {
        "mean": float(mean_of_tasks(*tasks)),
        "mean_interval": interval(mean_of_tasks, *tasks, freedom=freedom),
        "iqm": float(_pooled_iqm(*tasks)),
        "iqm_interval": interval(_pooled_iqm, *tasks, freedom=freedom),
        "profile": {
            "thresholds": thresholds.tolist(),
            "shares": mean_of_tasks(*above).tolist(),
            "band": interval(mean_of_tasks, *above, resamples=1000, freedom=freedom),
        },
    }


def contrast_tasks(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> dict[str, Any]:
    """The chance that a seed of `first` beats one of `second` on a task drawn at random."""
    both = [*first, *second]
    return {
        "probability_of_improvement": float(_mean_improvement(*both)),
        "probability_interval": interval(_mean_improvement, *both, freedom=_freedom(both)),
    }


def pairs(ranked: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """Those that are compared."""
    most = None if len(ranked) <= _ALL_PAIRS else len(ranked) - 1
    return itertools.islice(itertools.combinations(ranked, 2), most)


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
    first, second = tied(first), tied(second)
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
