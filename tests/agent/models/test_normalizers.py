import pytest
import torch
from torch.testing import assert_close

from lambda_discrepancy.agent.models.normalizers import Moments
from tests.support import trainer_for
from tests.toys import toy


def test_moments_are_those_of_all_samples():
    samples = torch.randn(2, 1000, 3, generator=torch.Generator().manual_seed(0)) * 3 + torch.tensor(
        [0, 5, -9]
    )
    moments = Moments(2, 3)
    for chunk in samples.split([1, 7, 500, 492], 1):
        moments.update(chunk)
    variance, mean = torch.var_mean(samples.double(), 1, correction=0, keepdim=True)
    assert_close((moments.mean, moments.variance), (mean, variance), atol=1e-4, rtol=0)
    probes = (mean + variance.sqrt() * torch.tensor([[2.0], [50.0], [-50.0]])).float()
    assert_close(moments.standardize(probes)[0, :, 0], torch.tensor([2.0, 10.0, -10.0]))


@pytest.mark.parametrize("end", ["terminated", "truncated"])
def test_reward_scale_sees_each_episode_afresh_and_returns_stay_raw(end):
    trainer = trainer_for(toy("Counter"), env_kwargs={"end": end}, gamma=0.5)
    count, returns, discounted, lengths = sum(trainer.update().episodes for _ in range(3))[0].tolist()
    assert (count, returns, discounted, lengths) == (32, 32 * 3, 32 * 1.75, 32 * 3)
    deviation = torch.tensor([1, 1.5, 1.75]).std(correction=0)
    assert_close(trainer.network.reward_scale.unit()[0, 0, 0], deviation, atol=1e-4, rtol=0)


def test_both_can_be_switched_off():
    trainer = trainer_for(toy("Counter"), normalize_observations=False, scale_rewards=False)
    trainer.update()
    assert trainer.network.reward_scale.unit().item() == 1
    assert trainer.collector.rollout.decisions.inputs[0, :, 0, 0].tolist() == [0, 1, 2, 0, 1, 2, 0, 1]
