import pytest
import torch
from torch.testing import assert_close

from lambda_discrepancy.agent.models.network import Network
from lambda_discrepancy.agent.models.normalizers import Moments, RewardScale
from lambda_discrepancy.agent.settings.config import Config
from lambda_discrepancy.envs.layout import Layout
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


@pytest.mark.parametrize("constant", [0.0, 0.1, -1e6])
def test_an_input_that_never_moved_is_ignored_until_training_sees_it_move(constant):
    moments = Moments(1, 2)
    for count in (3, 7, 5):
        moments.update(torch.stack([torch.arange(count), torch.full((count,), constant)], -1)[None])
    moved = torch.tensor([[[9.0, constant + 1]]])
    assert moments.standardize(moved)[0, 0].sign().tolist() == [1, 0]
    moments.update(moved)
    assert moments.standardize(moved)[0, 0, 1].item() == pytest.approx(15**0.5)  # one sample in 16


@pytest.mark.parametrize("normalize_images", [True, False])
def test_each_channel_of_each_image_is_standardised_as_a_whole(normalize_images):
    layout = Layout(1, choices=(2,), images=((2, 4, 4), (1, 4, 4)))
    network = Network(Config(env="any", normalize_images=normalize_images), layout, [0])
    stream = torch.Generator().manual_seed(0)
    number = torch.randn(20, 1, generator=stream)
    planes = torch.randint(3, (20, 3, 16), generator=stream) * torch.tensor([[1 / 255], [0.5], [0.1]])
    planes[:, :, 0] = 0  # a pixel that never moves is still part of its picture
    seen = torch.cat([number, planes.flatten(1)], 1)[None]
    for half in seen.chunk(2, 1):
        network.observe(half)
    if normalize_images:
        planes = (planes - planes.mean((0, 2), keepdim=True)) / planes.std((0, 2), correction=0, keepdim=True)
    wanted = torch.cat([(number - number.mean()) / number.std(correction=0), planes.flatten(1)], 1)
    assert_close(network.standardize(seen)[0], wanted, atol=2e-3, rtol=0)


@pytest.mark.parametrize("reward", [1.0, -1e4, 0.01])
def test_a_first_reward_after_many_empty_rollouts_is_scaled_to_ten(reward):
    scale, rewards = RewardScale(2), torch.zeros(2, 64, 16)
    for _ in range(100):
        scale.observe(rewards, rewards)
    quiet = scale.unit()[1]
    rewards[0, -1, 0] = reward
    scale.observe(rewards, rewards)
    assert abs(reward) / scale.unit()[0].item() == pytest.approx(10, rel=0.01)
    assert scale.unit()[1] <= quiet


def test_the_few_lit_pixels_of_a_sparse_image_stay_apart():
    network = Network(Config(env="any"), Layout(0, choices=(2,), images=((1, 40, 40),)), [0])
    seen = torch.zeros(1, 3, 1600)
    seen[0, :, 7] = torch.tensor([1, 2, 4]) / 255
    network.observe(seen)
    assert_close(network.standardize(seen)[0, :, 7], torch.tensor([2.5, 5, 10]), atol=0.05, rtol=0)
