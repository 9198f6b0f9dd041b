"""A uniform policy's returns and lengths, against exact figures and those of the authors' environments."""

import pytest

from lambda_discrepancy.envs.tasks import make_task
from lambda_discrepancy.envs.tasks.pocman import SWAPPED_TARGETS
from tests.envs.tasks.support import assert_mean, uniform_episodes

UNLIMITED = {"max_steps": 10**9}


# Return, length and discounted return. A pair is a measured mean and its standard error; the rest are exact.
@pytest.mark.parametrize(
    ("name", "options", "episodes", "figures"),
    [
        ("tmaze_5", UNLIMITED, 10_000, [1.95, 98, (0.916, 0.008)]),
        ("tmaze_10", UNLIMITED, 4000, [1.95, 288, (0.350, 0.005)]),
        ("rocksample_5_5", UNLIMITED, 20_000, [1.804, 75, (2.06, 0.04)]),
        ("rocksample_7_8", UNLIMITED, 5000, [-3.362, 197.17, (0.75, 0.05)]),
        ("rocksample_7_8", {"readings": "one_step"}, 5000, [-3.200, 195.0, (0.75, 0.05)]),
        ("rocksample_11_11", {}, 3000, [-4.677, 465.8, (0.44, 0.05)]),
        ("rocksample_15_15", {}, 3000, [-5.046, 654.7, (0.28, 0.06)]),
        ("battleship_10", {}, 2000, [6.733, 94.267, 6.733]),
        ("pocman", {"as_published": True}, 8000, [(161.6, 1.1), (84.6, 0.9), (57.24, 0.13)]),
        ("parity_check", {}, 5000, [0, 3, 0]),
    ],
)
def test_uniform_policy(name, options, episodes, figures):
    results = uniform_episodes(make_task(name, **options), episodes // 10, each=10)
    for samples, figure in zip(results, figures, strict=True):
        assert_mean(samples, *(figure if isinstance(figure, tuple) else (figure,)))


def test_pocman_with_only_the_ghosts_targets_corrected():
    task = make_task("pocman", as_published=True)
    task.settings[SWAPPED_TARGETS] = 0
    figures = [(164.8, 0.8), (81.6, 0.5), (59.10, 0.13)]
    for samples, figure in zip(uniform_episodes(task, 800, each=10), figures, strict=True):
        assert_mean(samples, *figure)
