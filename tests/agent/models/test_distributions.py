import torch
from torch import distributions
from torch.testing import assert_close

from lambda_discrepancy.agent.models.distributions import Categorical, Gaussian

MASK = torch.tensor([1, 1, 1, 0, 1], dtype=torch.bool)


def test_masked_ragged_categorical_matches_torchs():
    logits = torch.randn(1, 6, 5, generator=torch.Generator().manual_seed(0), requires_grad=True)
    actions = torch.tensor([[0, 0], [1, 2]]).repeat(3, 1)[None]
    log_prob, entropy = Categorical((2, 3)).score(logits, MASK.expand(1, 6, 5), actions)
    first, second = (
        distributions.Categorical(logits=part) for part in (logits[..., :2], logits[..., [2, 4]])
    )
    wanted = (
        first.log_prob(actions[..., 0]) + second.log_prob(actions[..., 1] // 2),
        first.entropy() + second.entropy(),
    )
    assert_close((log_prob, entropy), wanted)
    assert_close(*(torch.autograd.grad(sum(pair).sum(), logits) for pair in ((log_prob, entropy), wanted)))


def test_samples_follow_the_masked_softmax():
    distribution, count = Categorical((2, 3)), 40_000
    logits = torch.tensor([1.0, 3.0, 1.0, 500.0, 4.0]).log().expand(1, count, 5)
    actions = distribution.sample(
        logits, MASK, distribution.noise((count,), [torch.Generator().manual_seed(0)], logits.device)
    )
    shares = distribution.features(actions).mean((0, 1))
    assert_close(shares, torch.tensor([0.25, 0.75, 0.2, 0, 0.8]), atol=0.01, rtol=0)
    assert shares[3] == 0


def test_gaussian_matches_torchs():
    stream = torch.Generator().manual_seed(0)
    distribution = Gaussian(2, 3)
    distribution.spread.data = torch.randn(2, 3, generator=stream) / 4
    means, noise = torch.randn(2, 2, 4, 5, 3, generator=stream)
    reference = distributions.Normal(means, (4 * distribution.spread).exp()[:, None, None])
    actions = distribution.sample(means, None, noise)
    assert_close((actions - means) / reference.scale, noise)
    wanted = reference.log_prob(actions).sum(-1), reference.entropy().sum(-1)
    assert_close(distribution.score(means, None, actions), wanted)


def test_the_barrier_is_the_legal_actions_mean_log_probability():
    logits = torch.tensor([[[1.0, 3.0, 1.0, 500.0, 4.0]]]).log()
    wanted = torch.tensor([[0.25 * 0.75 * 0.2 * 0.8]]).log() / 2
    assert_close(Categorical((2, 3)).barrier(logits, MASK.expand(1, 1, 5)), wanted)


def test_the_barrier_pulls_on_an_action_that_has_died_out():
    logits = torch.tensor([[[0.0, -60.0]]], requires_grad=True)
    (pull,) = torch.autograd.grad(Categorical((2,)).barrier(logits, None).sum(), logits)
    assert_close(pull, torch.tensor([[[-0.5, 0.5]]]))


def test_the_gaussians_barrier_is_its_mean_log_density_over_the_range():
    means, actions = torch.tensor([[[0.7, -2.0]]]), torch.linspace(-0.9995, 0.9995, 2000)[:, None]
    wanted = distributions.Normal(means[0], torch.tensor(-0.5).exp()).log_prob(actions).mean(0).sum()
    assert_close(Gaussian(1, 2).barrier(means, None)[0, 0], wanted)
