"""How often a comparison's intervals cover the truth, and its verdict is false, on simulated scores.

python -m benchmarks.comparison_errors
"""

from collections.abc import Callable

import numpy as np

from lambda_discrepancy.agent.study import statistics

TRIALS = 1000
Scores = Callable[[np.random.Generator, int], np.ndarray]
SCORES: dict[str, Scores] = {
    "normal": lambda random, count: random.normal(20, 2, count),
    # As on RockSample, where a seed may stay at 10.
    "a fifth stuck": lambda random, count: np.where(
        random.random(count) < 0.2, 10.0, random.normal(24, 1.5, count)
    ),
}


def rates(scores: Scores, seeds: int) -> np.ndarray:
    random = np.random.default_rng(seeds)
    population = scores(random, 10**6)
    truths = {each: each(population) for each in (np.mean, statistics.interquartile_mean)}
    outcomes = []
    for _ in range(TRIALS):
        first, second = scores(random, seeds), scores(random, seeds)
        covered = []
        for statistic, truth in truths.items():
            low, high = statistics.interval(statistic, first)
            covered.append(low <= truth <= high)
        outcomes.append([*covered, statistics.judge(first, second)["verdict"] in ("better", "worse")])
    return np.mean(outcomes, 0)


if __name__ == "__main__":
    print("| Scores | Seeds | Mean covered | IQM covered | False verdicts |\n" + "|---" * 5 + "|")
    for name, scores in SCORES.items():
        for seeds in (3, 5, 10, 30):
            print(f"| {name} | {seeds} |", *(f"{rate:.1%} |" for rate in rates(scores, seeds)), flush=True)
