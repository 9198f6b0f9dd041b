import pytest
import torch
from torch import nn
from torch.testing import assert_close

from lambda_discrepancy.agent.algorithm.optimizer import Adam


@pytest.mark.parametrize("max_norm", [0.5, 0.0])
def test_each_member_follows_torchs_adam_and_clip(max_norm):
    stream = torch.Generator().manual_seed(0)
    shapes, rates, sizes = [(2, 3, 4), (2, 5)], [0.1, 0.003], torch.tensor([10.0, 0.01])
    together = [nn.Parameter(torch.randn(shape, generator=stream)) for shape in shapes]
    alone = [[nn.Parameter(part[member].detach().clone()) for part in together] for member in range(2)]
    references = [torch.optim.Adam(parts, rate, eps=1e-5) for parts, rate in zip(alone, rates, strict=True)]
    adam = Adam(together)
    for _ in range(6):
        gradients = [
            (torch.randn(shape[::-1], generator=stream) * sizes).permute(*range(len(shape))[::-1])
            for shape in shapes
        ]
        norms = adam.step(gradients, torch.tensor(rates), torch.full((2,), max_norm))
        for member, parts in enumerate(alone):
            for part, gradient in zip(parts, gradients, strict=True):
                part.grad = gradient[member].clone()
            assert_close(norms[member], nn.utils.clip_grad_norm_(parts, max_norm or torch.inf))
            references[member].step()
            assert_close([part[member] for part in together], parts)


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_bad_gradient_freezes_its_member_for_good(poison):
    weights = nn.Parameter(torch.zeros(2, 2))
    adam = Adam([weights])
    for first in (1.0, poison, 1.0):
        adam.step([torch.tensor([[first, 1.0], [1.0, 1.0]])], torch.tensor([0.1, 0.1]), torch.zeros(2))
    assert_close(weights.detach(), torch.tensor([[-0.1, -0.1], [-0.3, -0.3]]), atol=1e-4, rtol=0)
    assert adam.frozen.tolist() == [True, False]
