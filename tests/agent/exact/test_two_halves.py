"""The real trainer's heads, losses and λ-returns against the closed form."""

import pytest

from benchmarks.two_halves import train_heads


@pytest.mark.parametrize(("fully_observable", "gap", "tolerance"), [(False, 0.606, 0.03), (True, 0, 1e-3)])
def test_sampled_heads_converge_to_the_exact_values(fully_observable, gap, tolerance):
    # Returns are certain once the state is known, so fewer episodes will do.
    curves = train_heads(fully_observable, seed=0, seeds=1, num_envs=64 if fully_observable else 768)
    heads = curves.sampled[-1, 0]
    assert len(heads) == (14 if fully_observable else 4)
    assert (heads - curves.exact).abs().max() < 0.05
    assert heads.diff().square().mean().item() == pytest.approx(gap, abs=tolerance)
