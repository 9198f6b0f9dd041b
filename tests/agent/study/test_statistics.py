import numpy as np
import pytest
from scipy import stats

from lambda_discrepancy.agent.study import statistics
from lambda_discrepancy.agent.study.curves import align


def test_estimates_by_hand():
    described = statistics.describe(np.array([100.0, 1, 2, 3, 4, 5, 6, -9]))
    assert (described["mean"], described["iqm"]) == (14, 3.5)
    # Of six pairs, the first wins four and ties one.
    assert statistics.improvement(np.array([1.0, 3, 5]), np.array([0.0, 3])) == 4.5 / 6
    assert statistics.describe(np.array([2.0]))["mean_interval"] is None


def test_the_interval_of_a_normal_sample_is_students_and_wider_than_the_plain_bootstrap():
    scores = stats.norm.ppf((np.arange(10) + 0.5) / 10)
    radius = 2.262 * scores.std(ddof=1) / np.sqrt(10)  # the plain bootstrap gives 0.82 of this
    assert statistics.interval(np.mean, scores) == pytest.approx([-radius, radius], rel=0.05)


@pytest.mark.parametrize(
    ("seeds", "shift", "pairs", "verdict"),
    [
        (4, 100, 1, "too_few_seeds"),
        (5, 100, 1, "better"),
        (5, -100, 6, "worse"),  # 6 × 2 / C(10, 5) = 0.048
        (5, 100, 7, "too_few_seeds"),
        (5, 0.5, 1, "no_clear_difference"),
    ],
)
def test_verdicts(seeds, shift, pairs, verdict):
    scores = np.arange(seeds, dtype=float)
    result = statistics.contrast(scores + shift, scores, pairs)
    assert (result["verdict"], result["difference"]) == (verdict, shift)
    assert result["difference_interval"][0] < shift < result["difference_interval"][1]


@pytest.mark.parametrize(
    ("first", "second", "pairs", "p_value", "verdict"),
    [
        ([4, 4, 4, 4, 3], [-2, -1, 0, 1, 2], 6, 6 * 2 / 252, "better"),  # a clean win, of C(10, 5) orders
        # With two values this is Fisher's exact test: 2 × C(10, 4) / C(20, 4).
        ([4] * 10, [4] * 6 + [2] * 4, 1, 2 * 210 / 4845, "no_clear_difference"),
        ([4] * 5, [4] + [2] * 6, 1, 6 / 792 * 2, "better"),  # all five from the six 4s, or the six 2s
    ],
)
def test_tied_scores_get_the_exact_p_value(first, second, pairs, p_value, verdict):
    result = statistics.judge(np.array(first), np.array(second), pairs)
    assert result == {"p_value": pytest.approx(p_value), "verdict": verdict}


def test_equal_scores_are_no_difference():
    result = statistics.contrast(np.ones(6), np.ones(6))
    assert (result["probability_of_improvement"], result["p_value"]) == (0.5, 1)


def test_curves_start_where_every_seed_has_logged_and_bridge_gaps():
    steps, values = align([np.array([[1, 2, 4], [5, 6, 10]]), np.array([[2, 3, 4], [0, 1, 2]])])
    assert (steps.tolist(), values.tolist()) == ([2, 3, 4], [[6, 0], [8, 1], [10, 2]])
