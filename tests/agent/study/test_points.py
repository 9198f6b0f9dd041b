"""With `grid=False`, a population holds any points, and not every combination of their values."""

import pytest
import torch

import lambda_discrepancy as ld
from lambda_discrepancy.agent.settings.config import Config
from lambda_discrepancy.agent.study.plan import split
from tests.support import trained, weights

POINTS = {"lr": [0.01, 0.01, 0.03], "clip": [0.1, 0.3, 0.1], "grid": False}


@pytest.mark.parametrize("most", [1, 2, 4, 6])
def test_values_go_together_by_position_in_jobs_of_any_size(most):
    pieces = list(split(Config(env="tmaze_1", seeds=2, **POINTS), most))
    members = [(each.lr, each.clip, each.seed) for piece in pieces for each in piece.members()]
    assert members == [(*point, seed) for point in [(0.01, 0.1), (0.01, 0.3), (0.03, 0.1)] for seed in (0, 1)]
    assert max(piece.population for piece in pieces) == most


def test_a_point_trains_as_it_would_alone():
    together = trained("tmaze_1", 2, "reference", **POINTS)
    alone = trained("tmaze_1", 2, "reference", lr=0.01, clip=0.3)
    torch.testing.assert_close(weights(together, 1), weights(alone, 0), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"clip": [0.1, 0.3]}, "as many values in each of --lr, --clip"),
        ({"clip": [0.1, 0.1, 0.3]}, "different values at each position"),
        ({"grid": True}, "--lr needs different values"),
        ({"clip": 0.1}, "--lr needs different values"),
    ],
)
def test_lists_that_do_not_pair_are_refused(change, message):
    with pytest.raises(ld.UsageError, match=message):
        Config(env="tmaze_1", **POINTS | change)
