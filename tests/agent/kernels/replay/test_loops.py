"""Each operation that a replay turns into loops, on the CPU and as CUDA source, against torch's own."""

import math
from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close

from lambda_discrepancy.agent.kernels.cpu import launch
from lambda_discrepancy.agent.kernels.replay import loops, record, replay
from lambda_discrepancy.agent.kernels.threads import using_threads
from tests.agent.kernels.host import cuda_loops_on_host, needs_linux
from tests.support import CPU

ODD = torch.tensor([torch.nan, torch.inf, -torch.inf, 0.0, 1.0, -1.0, 0.5, 30.0, -100.0])


def draw(seed, members, odd=False, strided=False):
    """Two tensors of numbers `[M, 3, 11]`, and flags and indices of that shape."""
    stream = torch.Generator().manual_seed(seed)
    shape = (members, 3, 11)
    x, y = (torch.randn(shape, generator=stream) for _ in range(2))
    if odd:
        x, y = (
            each.where(each > 0, ODD[torch.randint(len(ODD), shape, generator=stream)]) for each in (x, y)
        )
    tensors = x, y, torch.rand(shape, generator=stream) < 0.5, torch.randint(11, shape, generator=stream)
    return [each.mT.contiguous().mT if strided else each for each in tensors]


def gradient(function, x, slope):
    x = x.detach().requires_grad_()
    result = function(x)
    return torch.autograd.grad(
        result, x, slope[..., : result.shape[-1]] if result.ndim == 3 else slope[:, 0]
    )[0]


def cell_by_cell(x, y, flags, index):
    unary = "neg reciprocal sqrt rsqrt abs sign exp log log1p tanh sigmoid relu clone nan_to_num"
    binary = "add sub mul div maximum minimum pow eq ne gt lt ge le logical_and logical_or"
    return {
        **{name: getattr(x, name)() for name in unary.split()},
        **{name: getattr(x, name)(y) for name in binary.split()},
        **{f"{name}'": gradient(getattr(torch, name), x, y) for name in ("relu", "sigmoid", "tanh")},
        "alpha": (x.add(y, alpha=3), x.sub(y, alpha=0.5), 2 - x),
        "powers": (x**1, x**2),
        "clamp": (x.clamp(min=0.2), x.clamp(max=0.2), x.clamp(y, y * y)),
        "finite": x.nan_to_num(0.0, 0.0, 0.0),
        "choices": (x.where(flags, y), x.masked_fill(flags, 7)),
        "flags": (~flags, flags & (x > y), flags | (x > y), flags * x),
        "whole numbers": (index + 3, index / 4, index > 4.5),
        "casts": (x.double() * y, x.bool(), x.clone().fill_(2), x.clone().copy_(index)),
        "fills": (torch.zeros_like(x), torch.ones_like(x), x.new_zeros(x.shape), x.new_ones(x.shape)),
        "zero": x.clone().zero_(),
    }


def across_cells(x, y, flags, index):
    first = index[..., :1]
    return {
        "sum": (x.sum(1), x.sum(-1, keepdim=True), x.sum((1, 2)), x.mean(-1)),
        "largest": (x.amax(-1), x.amax(1), x.argmax(-1), (flags * 1.0).argmax(-1)),
        "softmax": (x.log_softmax(-1), x.log_softmax(1), gradient(lambda x: x.log_softmax(-1), x, y)),
        "join": (torch.cat([x, y[..., :2]], -1), torch.stack([x, y], 1)),
        "pad": (gradient(lambda x: x[:, 1], x, y), gradient(lambda x: x[..., 2:9:2], x, y)),
        "broadcast": x[:, :1] * y[..., :1],
        "gather": (x.gather(2, index), x.gather(2, first.expand_as(x))),
        "scatter": (x.scatter(2, index, 5.0), x.scatter(2, first, y[..., :1])),
        "scatter_add": x.scatter_add(2, first, y[..., :1]),
    }


def replayed(function, members, backend, **form):
    """Records on some numbers, and checks replays on others. Counts runs of loops and torch's calls."""
    given = draw(0, members, **form)
    with nullcontext() if backend == "cpu" else cuda_loops_on_host(falling=True):
        recorder = record.Recorder(replay._backend("cpu"), members, CPU)
        outputs, again = recorder.record(lambda: function(*given))
    for seed, odd in (1, False), (2, True), (3, True):
        fresh = draw(seed, members, odd)
        for tensor, values in zip(given, fresh, strict=True):
            tensor.copy_(values)
        again()
        assert_close(outputs, function(*fresh), equal_nan=True, atol=1e-5, rtol=1e-5)
    return len(recorder.runs), len(recorder.calls) - len(recorder.runs)


BACKENDS = pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=needs_linux)])


@BACKENDS
def test_every_operation_that_has_loops(backend, monkeypatch):
    lowered = set()

    def lower(name, out, given):
        lowered.add(name.replace("bitwise", "logical"))
        return loops.lower(name, out, given)

    monkeypatch.setattr(record, "lower", lower)
    assert replayed(lambda *given: cell_by_cell(*given) | across_cells(*given), 2, backend) == (1, 0)
    assert {*loops.FORMULAS, *loops.TESTS, *loops._RULES} <= lowered


@BACKENDS
def test_one_member_with_strided_inputs(backend):
    assert replayed(across_cells, 1, backend, strided=True) == (1, 0)


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_threads_that_share_out_members_or_loops_get_the_same(threads, monkeypatch):
    monkeypatch.setattr(launch, "PARALLEL_WORK", 10)
    with using_threads(threads, for_torch=False):
        for members in (1, 3):
            assert replayed(across_cells, members, "cpu") == (1, 0)


@pytest.mark.parametrize("name", ["exp", "tanh"])
def test_the_vectorised_functions_are_right_to_the_last_few_bits(name):
    sizes = torch.logspace(-30, math.log10(87), 50_000)
    x = torch.cat([sizes, -sizes, torch.linspace(-87, 88.7, 50_000), ODD, torch.tensor([88.8, 1e30, -1e30])])
    recorder = record.Recorder(replay._backend("cpu"), 1, CPU)
    outputs, again = recorder.record(getattr(x, name))
    outputs.zero_()
    again()
    assert len(recorder.runs) == len(recorder.calls) == 1
    assert_close(outputs, getattr(x.double(), name)().float(), rtol=4e-7, atol=1e-38, equal_nan=True)


def test_an_intermediate_result_that_the_function_keeps_stays_up_to_date():
    x, kept = torch.ones(2, 9), []

    def function():
        kept.append(x + 1)
        return ((kept[0] * 2) + 3) * 4

    outputs, again = record.Recorder(replay._backend("cpu"), 2, CPU).record(function)
    x.fill_(2)
    again()
    assert (kept[0].unique().tolist(), outputs.unique().tolist()) == ([3], [36])


@BACKENDS
def test_what_crosses_members_or_has_no_loop_is_left_to_torch_in_its_place(backend):
    def mixed(x, y, flags, index):
        doubled = x * y
        others = (doubled[:1] * y, doubled.sum(0), doubled.flip(0) * y, doubled.transpose(0, 1) * y)
        unknown = (doubled.cumsum(-1) * y, x.scatter_add(2, index, y), x.div(y, rounding_mode="floor"))
        doubled.mul_(y)
        return others, unknown, doubled, torch.tensor([1.0, 2.0, 3.0]).view(3, 1, 1).mul_(x[:, :1, :1])

    assert all(replayed(mixed, 3, backend))
