"""Small fixed problems on which a compiled kernel must agree with its reference before it is trusted.

A probe takes an implementation and its `Draws`, and returns every tensor worth comparing.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .reference import AdamState


class Draws:
    """Repeatable inputs from a private generator, which leaves the run's random streams alone.

    `backend` is that of the kernel under test, also while the reference runs on the CPU.
    """

    def __init__(self, device: torch.device, backend: str = "cpu") -> None:
        self.device, self.backend = device, backend
        self._generator = torch.Generator().manual_seed(0)

    def unit(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator, dtype=torch.float32, device="cpu").to(self.device)

    def signed(self, *shape: int) -> Tensor:
        return 2 * self.unit(*shape) - 1

    def flags(self, *shape: int) -> Tensor:
        return self.unit(*shape) < 0.25


def _with_gradients(function: Callable[..., Any], inputs: Any, last: Any, draw: Draws) -> list[Tensor]:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    outputs = function(*leaves, last)
    return [outputs.detach(), *torch.autograd.grad((outputs * draw.signed(*outputs.shape)).sum(), leaves)]


def lambda_returns(function: Callable[..., Any], draw: Draws) -> list[Tensor]:
    members, _, _, heads = shape = 2, 19, 3, 2
    rewards, terminated, truncated = draw.signed(*shape[:3]), draw.flags(*shape[:3]), draw.flags(*shape[:3])
    values = draw.signed(*shape)
    next_values = draw.signed(*shape).masked_fill(terminated[..., None], torch.nan)
    rates = draw.unit(members), draw.unit(members, heads), draw.unit(members)
    return list(function(rewards, values, next_values, terminated, truncated, *rates))


def gru_scan(function: Callable[..., Any], draw: Draws) -> list[Tensor]:
    results = []
    members, steps, environments = 2, 5, 5
    # CUDA has a version for each range of sizes; the CPU has one for all.
    for hidden in (21, 40, 100, 131) if draw.backend == "cuda" else (21,):
        inputs = draw.signed(members, steps, environments, 3 * hidden)
        first = draw.signed(members, environments, hidden)
        flat = draw.signed(members, (3 * hidden + 1) * hidden) / hidden**0.5
        weight, bias = flat[:, hidden:].view(members, hidden, 3 * hidden), flat[:, :hidden]
        starts = draw.flags(members, steps, environments)
        results.append(function(inputs[:, :1], first, weight, bias, starts[:, :1]))
        results += _with_gradients(function, (inputs, first, weight, bias), starts, draw)
        # The weights' gradient is torch's own matrix product, which TF32 may round more coarsely.
        results[-2] /= 200
    return results


def dense(function: Callable[..., Any], draw: Draws) -> list[Tensor]:
    results = []
    for rows, relu in ((3, False), (13, True), (21, True)):
        inputs = draw.signed(2, rows, 19), draw.signed(2, 19, 37), draw.signed(2, 1, 37)
        if draw.backend == "cuda":  # where gradients and many rows are torch's own, which TF32 may round
            with torch.no_grad():
                results.append(function(inputs[0][:, :13], *inputs[1:], relu))
        else:
            results += _with_gradients(function, inputs, relu, draw)
    return results


def adam_step(function: Callable[..., Any], draw: Draws) -> list[Tensor]:
    weights, rates = draw.signed(3, 23), draw.unit(3)
    adam = AdamState(weights, weights * 0, weights * 0, rates.double() * 0, rates < 0)
    norms = []
    for step, sizes in enumerate(([1.0, 0.01, 1.0], [1.0, 0.01, torch.nan], [1.0, 0.01, 1.0])):
        rates[0] = 0.5 * step  # the first member skips its first step
        scale = torch.tensor(sizes, device=draw.device)
        gradients = [draw.signed(3, 4, 5) * scale[:, None, None], draw.signed(3, 3) * scale[:, None]]
        adam.steps.add_(rates != 0)
        norms.append(function(adam, gradients, rates, draw.unit(3), (0.9, 0.999), 1e-5).nan_to_num(-1))
    return [tensor.float() for tensor in (*adam, *norms)]
