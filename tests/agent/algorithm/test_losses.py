import math
from types import SimpleNamespace

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from lambda_discrepancy.agent.algorithm.losses import (
    Estimates,
    discrepancy,
    mean_over_steps,
    ppo_loss,
    standardized,
)

# The ratios are 1.5 and 0.9.
ADVANTAGES, TARGETS = tensor([[1.0, -1.0]]), tensor([[[2.0, 2.0], [0.0, 1.0]]])
LOG_PROBS, ENTROPY, VALUES = (
    tensor([[1.5, 0.9]]).log(),
    tensor([[0.4, 0.6]]),
    tensor([[[1.0, 2.0], [0.0, 3.0]]]),
)


def loss_of(values, clip_value=False, **numbers):
    settings = SimpleNamespace(
        config=SimpleNamespace(clip_value=clip_value),
        clip=tensor([0.2]),
        **{name: tensor([number]) for name, number in numbers.items()},
    )
    heads = Estimates(values, torch.zeros(1, 2, 2), TARGETS)
    return ppo_loss(
        LOG_PROBS, torch.zeros(1, 2), ADVANTAGES, ENTROPY, {"value": heads}, settings, mean_over_steps()
    )


@pytest.mark.parametrize(
    ("clip_value", "errors"),
    [(False, [(1 + 0) / 2, (0 + 4) / 2]), (True, [(1.8**2 + 0) / 2, (1.8**2 + 4) / 2])],
)
def test_loss_by_hand(clip_value, errors):
    loss, scalars = loss_of(VALUES, clip_value, ld_weight=0.25, entropy_coef=0.1, value_coef=0.5)
    policy, gap = -(1.2 - 0.9) / 2, (1 + 9) / 2
    assert_close(loss, tensor([policy - 0.1 * 0.5 + 0.5 * (0.25 * gap + 0.75 * sum(errors) / 2)]))
    kl = (0.5 - math.log(1.5) - 0.1 - math.log(0.9)) / 2
    wanted = {"policy/loss": policy, "policy/kl": kl, "policy/clip_fraction": 0.5}
    wanted |= {"value/head_0_loss": errors[0], "value/head_1_loss": errors[1]}
    assert_close(scalars, {tag: tensor([value]) for tag, value in wanted.items()})


def test_discrepancy_pulls_both_heads_together():
    values = VALUES.clone().requires_grad_()
    loss_of(values, ld_weight=1.0, entropy_coef=0.0, value_coef=1.0)[0].sum().backward()
    assert_close(values.grad, tensor([[[-1.0, 1.0], [-3.0, 3.0]]]))


@pytest.mark.parametrize("beta", [0.0, 0.25, 0.9])
def test_the_loss_is_a_regression_in_which_the_targets_gap_is_shrunk(beta):
    """The identity in docs/theory.md."""
    values = VALUES.clone().requires_grad_()
    loss, _ = loss_of(values, ld_weight=beta, entropy_coef=0.0, value_coef=1.0)
    gap, wanted_gap = values.diff()[..., 0], TARGETS.diff()[..., 0] * (1 - beta) / (1 + 3 * beta)
    means = (1 - beta) * (values - TARGETS).mean(-1).square()
    regression = (means + (1 + 3 * beta) / 4 * (gap - wanted_gap).square()).mean()
    assert_close(torch.autograd.grad(loss, values), torch.autograd.grad(regression, values))


@pytest.mark.parametrize(("values", "wanted"), [([5], 0), ([1, 4], 9), ([0, 3, 0], 6), ([1, 2, 4], 14 / 3)])
def test_the_discrepancy_is_the_mean_over_all_pairs_of_heads(values, wanted):
    assert discrepancy(tensor(values).float()).item() == pytest.approx(wanted)


def test_advantages_are_centred_and_divided_by_the_pooled_unit_or_their_own():
    advantages = tensor([[5.0, 1.0]])
    assert_close(standardized(advantages, None, mean_over_steps()), tensor([[1.0, -1.0]]))
    assert_close(standardized(advantages, tensor([[8.0]]), mean_over_steps()), tensor([[0.25, -0.25]]))
