"""The luck that advantages leave out."""

from dataclasses import replace

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from lambda_discrepancy.agent.algorithm.outcomes import lookahead_targets, reward_luck
from lambda_discrepancy.agent.models.distributions import Categorical
from tests.support import RAW, collect, targets_of, trainer_for
from tests.toys import toy


def trainer_with(rewards, **settings):
    """Its heads say 0, its policy is a fair coin, and it expects rewards of 0 and 2 of the two actions."""
    sizes = {"num_envs": 1, "rollout_steps": len(rewards), "env_kwargs": {"length": 99}}
    trainer = trainer_for(toy("Counter"), "reference", **sizes, **RAW, level_values=False, **settings)
    trainer.network.heads.weight.data.zero_()
    trainer.network.lookahead.predict.bias.data[..., :3] = tensor([0.0, 0, 2])
    rollout = collect(trainer)
    rollout.decisions.logits.zero_()
    trainer.collector.rollout = replace(rollout, rewards=tensor(rewards).view(1, -1, 1))
    return trainer


def luck_of(rewards, errors):
    trainer = trainer_with(rewards)
    network, rollout = trainer.network, trainer.collector.rollout
    errors = tensor(errors).view(1, -1, 1)
    return reward_luck(network, rollout, lookahead_targets(network, rollout), errors).detach().flatten()


@pytest.mark.parametrize(
    ("errors", "share"), [([3.0, -1], 1), ([1.0, 0], 0.25), ([0.0, 2], 0), ([9.0, -9], 1)]
)
def test_luck_counts_as_far_as_it_shows_in_the_td_errors(errors, share):
    assert_close(luck_of([4.0, 0.0], errors), share * tensor([3.0, -1]))


def test_a_cost_beyond_the_clipping_is_not_luck():
    assert_close(luck_of([-500.0, 1.0], [-500.0, 1.0]), tensor([-11.0, 0]))


@pytest.mark.parametrize(("on", "wanted"), [(True, [4.75, 0.5, 2]), (False, [4.5, 1, 2])])
def test_an_action_answers_for_its_own_reward_and_for_the_later_ones_as_expected(on, wanted):
    targets = targets_of(trainer_with([4.0, 0, 2], gamma=1.0, gae_lambda=0.5, expected_rewards=on))
    assert_close(targets.advantages.flatten(), tensor(wanted, dtype=torch.float32))
    assert targets.returns[0].targets[0, :, 0, 1].tolist() == [6, 2, 2]  # the heads learn real rewards


def test_probabilities_of_unequal_choices_under_a_mask():
    logits, mask = tensor([[1.0, 3, 1, 5, 1]]).log(), tensor([[True, True, True, False, True]])
    assert_close(Categorical((2, 3)).probabilities(logits, mask), tensor([[0.25, 0.75, 0.5, 0, 0.5]]))
