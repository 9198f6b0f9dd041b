"""Settings that act through time: the entropy target, the limit on KL, and the discount for learning."""

import math

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from lambda_discrepancy.agent.algorithm.schedules import STEERING
from tests.support import RAW, replayed, trained, trainer_for
from tests.toys import toy


@pytest.mark.parametrize(
    ("target", "gaps"),
    [
        (0.8, [0, -0.2, -0.4, -0.6]),
        ((0.8, 0.4), [0, -0.2, -0.5, -0.9]),
        ((0.8, 0.4, 1), [0, -0.2, -0.6, -1.2]),
    ],
)
def test_the_entropy_bonus_moves_by_the_gap_to_its_target(target, gaps):
    # With no learning the policy stays uniform, and so its entropy at the maximum.
    trainer = trainer_for(toy("Counter"), lr=0, entropy_coef=0.1, entropy_target=target, total_steps=128)
    weights = [trainer.update().scalars["policy/entropy_coef"].item() for _ in range(4)]
    assert weights == pytest.approx([0.1 * math.exp(STEERING * gap) for gap in gaps], rel=1e-3)


def test_a_member_stops_its_update_at_its_own_limit_on_kl():
    settings = {"lr": 0.05, "minibatches": 1}
    pair = trained("tmaze_2", 1, epochs=4, target_kl=[1e-6, 1e3], **settings)
    one_step, unlimited = (trained("tmaze_2", 1, "reference", epochs=epochs, **settings) for epochs in (1, 4))
    wanted = torch.cat([one_step.optimizer.weights, unlimited.optimizer.weights])
    assert_close(pair.optimizer.weights, wanted, atol=1e-3, rtol=0)
    assert replayed(pair) == (True, True)
    # Adam knows nothing of the rejected steps.
    assert pair.optimizer.steps.tolist() == [1, 4]
    for name in ("first_moment", "second_moment"):
        stopped, wanted = (each.optimizer.get_buffer(name)[0] for each in (pair, one_step))
        assert_close(stopped, wanted, atol=1e-4 * wanted.abs().max(), rtol=0)


def test_train_gamma_discounts_the_targets_and_gamma_the_score():
    discounts = {"gamma": 0.9, "train_gamma": [0.5, 1.0]}
    trainer = trainer_for(toy("Counter"), "reference", num_envs=1, **discounts, **RAW)
    count, _, discounted, _ = trainer.update().episodes.T
    assert_close(trainer.targets.returns[0].targets[:, :3, 0, 1], tensor([[1.75, 1.5, 1], [3, 2, 1]]))
    assert (discounted / count).tolist() == pytest.approx([2.71, 2.71])
