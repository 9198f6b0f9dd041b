"""The fused dense layer and optimiser against their references, which run in float64."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from lambda_discrepancy.agent.algorithm.optimizer import Adam
from lambda_discrepancy.agent.kernels import REFERENCE, using
from lambda_discrepancy.agent.kernels.probes import Draws
from lambda_discrepancy.agent.kernels.reference import AdamState
from tests.support import CPU

on_the_cpu = pytest.mark.parametrize("fused", ["cpu"], indirect=True)


@pytest.fixture
def draw():
    return Draws(CPU)


def compare(call, fused, inputs, tolerance=2e-6):
    """`call(kernels, *inputs)` and its gradients, to within `tolerance` of each tensor's largest number."""

    def with_gradients(kernels, dtype):
        leaves = [each.to(dtype).detach().requires_grad_() for each in inputs]
        result = call(kernels, *leaves)
        return result, *torch.autograd.grad(result, leaves, Draws(CPU).signed(*result.shape).to(dtype))

    got, wanted = with_gradients(fused, torch.float32), with_gradients(REFERENCE, torch.float64)
    for ours, theirs in zip(got, wanted, strict=True):
        assert_close(
            ours.double(), theirs.double(), rtol=0, atol=tolerance * max(theirs.abs().max().item(), 0.01)
        )


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize(
    ("rows", "depth", "width"),
    [
        (1, 1, 1),
        (1, 40, 150),
        (2, 17, 33),
        (3, 1, 64),
        (8, 33, 5),
        (9, 16, 16),
        (23, 7, 1),
        (145, 260, 19),
        (300, 20, 270),
    ],
)
@on_the_cpu
def test_dense(fused, draw, rows, depth, width, relu):
    flat = draw.signed(2, (depth + 1) * width + 3)
    weight, bias = flat[:, 3 : 3 + depth * width].view(2, depth, width), flat[:, None, -width:]
    compare(
        lambda kernels, *leaves: kernels.dense(*leaves, relu),
        fused,
        [draw.signed(2, rows, depth), weight, bias],
    )


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("rows", [512, 770, 1025, 4096])
@on_the_cpu
def test_a_lone_members_many_rows_are_summed_in_parts(fused, draw, rows, relu):
    inputs = [draw.signed(1, rows, 21), draw.signed(1, 21, 35), draw.signed(1, 1, 35)]
    compare(lambda kernels, *leaves: kernels.dense(*leaves, relu), fused, inputs)


@on_the_cpu
def test_dense_takes_any_strides_and_refuses_other_shapes(fused, draw):
    inputs = (
        draw.signed(11, 2, 18).transpose(0, 1)[..., ::2],
        draw.signed(2, 9, 40)[..., ::2],
        draw.signed(2, 1, 40)[..., ::2],
    )
    compare(lambda kernels, *leaves: kernels.dense(*leaves, True), fused, inputs)
    with pytest.raises(ValueError, match="inputs must be"):
        fused.dense(inputs[0][..., 1:], *inputs[1:], True)


@pytest.mark.parametrize(("rows", "depth", "width"), [(1, 1, 1), (4, 64, 32), (7, 9, 65)])
@torch.no_grad()
def test_dense_while_acting(fused, draw, rows, depth, width):
    inputs = (
        draw.signed(2, rows, depth),
        draw.signed(2, depth + 1, width)[:, 1:],
        draw.signed(2, 2, width)[:, 1:],
    )
    assert_close(fused.dense(*inputs, True), REFERENCE.dense(*inputs, True))


@torch.no_grad()
def test_a_nan_passes_the_relu_and_stays_in_its_row(fused, draw):
    inputs = draw.signed(2, 7, 5)
    inputs[1, 3, 2] = torch.nan
    outputs = fused.dense(inputs, draw.signed(2, 5, 20), draw.signed(2, 1, 20), True)
    assert torch.equal(outputs.isnan(), inputs.isnan().any(-1, keepdim=True).expand(2, 7, 20))


@pytest.mark.parametrize("max_norm", [0.5, 0.0])
def test_adam(fused, draw, max_norm):
    shapes = [(4, 1), (4, 150, 231), (4, 1, 17)]
    start = [draw.signed(*shape) for shape in shapes]
    ours = Adam([nn.Parameter(part.clone()) for part in start])
    plain = Adam([nn.Parameter(part.double()) for part in start])
    for sizes in ([1, 1e-4, 1, 1], [1, 0, torch.nan, torch.inf], [1, 1e-4, 1, 1]):
        gradients = [
            draw.signed(*shape) * torch.tensor(sizes).view(4, *[1] * (len(shape) - 1)) for shape in shapes
        ]
        rates = draw.unit(4) / 10
        limits = torch.full((4,), max_norm)
        wanted = plain.step([part.double() for part in gradients], rates.double(), limits.double())
        with using(fused):
            norms = ours.step(gradients, rates, limits), wanted
        assert_close(*norms, check_dtype=False, equal_nan=True, rtol=2e-6, atol=0)
    assert ours.frozen.tolist() == [False, False, True, True]
    assert_close(
        [ours.weights, *ours.buffers()],
        [plain.weights, *plain.buffers()],
        check_dtype=False,
        rtol=1e-5,
        atol=2e-7,
    )


def test_a_member_whose_rate_is_zero_skips_the_step(backend, draw):
    """The first member skips two steps, one of them its first, and ends as if it had never seen them."""
    start, gradients = draw.signed(2, 37), draw.signed(4, 2, 37)
    rates = torch.tensor([[0, 0.1], [0.1, 0.1], [0, 0.1], [0.1, 0.1]])
    state = start, 0 * start, 0 * start, torch.zeros(2, dtype=torch.float64), torch.zeros(2, dtype=torch.bool)
    adam = AdamState(*(each.to(backend.device, copy=True) for each in state))
    limits = torch.full((2,), torch.inf, device=backend.device)
    for gradient, rate in zip(gradients.to(backend.device), rates.to(backend.device), strict=True):
        before = torch.stack(adam[:3])
        adam.steps.add_(rate != 0)
        norms = backend.kernels.adam_step(adam, [gradient], rate, limits, (0.9, 0.999), 1e-5)
        assert_close(norms, gradient.norm(dim=1))
        assert torch.equal(torch.stack(adam[:3])[:, 0], before[:, 0]) == (rate[0] == 0)
    for member in range(2):
        weight, first, second = start[member].double(), 0, 0
        for step, gradient in enumerate(gradients[rates[:, member] != 0, member].double(), 1):
            first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
            weight -= 0.1 * first / (1 - 0.9**step) / ((second / (1 - 0.999**step)).sqrt() + 1e-5)
        assert_close(adam.weights[member].cpu(), weight.float())
