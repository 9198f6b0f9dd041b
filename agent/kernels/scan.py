"""What the compiled GRU scans share: checks, layout, allocation and the link to autograd."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .arguments import dense, dense_per_member

# Kept for the backward pass, H numbers each: the memory that entered the step, r, z, n and b_n + bias.
SAVED = 5


@dataclass(frozen=True)
class GruScan:
    """`reference.gru_scan` on float32 tensors. Both launchers take M, T, N and H, then tensors.

    forward: inputs, first, weight, its member stride, bias, its member stride, starts, and the outputs
        states and saved [M, T, N, SAVED, H], which is None when no gradient is wanted.
    backward: the gradient of states, saved, weight, its member stride, starts, and the outputs, which are
        the gradients of inputs, of the product b = h @ weight, and of first.
    """

    device: torch.device
    forward: Callable[..., None]
    backward: Callable[..., None]
    weight_gradient: Callable[[Tensor, Tensor], Tensor] = lambda inputs, gradients: inputs.mT @ gradients

    def __call__(self, inputs: Tensor, first: Tensor, weight: Tensor, bias: Tensor, starts: Tensor) -> Tensor:
        shape, device = inputs.shape, self.device
        if len(shape) != 4 or 0 in shape:
            raise ValueError(f"inputs must be [M, T, N, 3H] with no empty axis, not {list(shape)}")
        members, steps, environments, hidden = shape[0], shape[1], shape[2], shape[3] // 3
        inputs = dense("inputs", inputs, (members, steps, environments, 3 * hidden), torch.float32, device)
        first = dense("first", first, (members, environments, hidden), torch.float32, device)
        weight = dense_per_member("weight", weight, (members, hidden, 3 * hidden), device)
        bias = dense_per_member("bias", bias, (members, hidden), device)
        starts = dense("starts", starts, (members, steps, environments), torch.bool, device)
        if torch.is_grad_enabled() and any(each.requires_grad for each in (inputs, first, weight, bias)):
            return _Differentiable.apply(self, inputs, first, weight, bias, starts)
        return self.run(None, inputs, first, weight, bias, starts)

    def run(self, saved: Tensor | None, *tensors: Tensor) -> Tensor:
        inputs, first, weight, bias, starts = tensors
        states = inputs.new_empty(*starts.shape, first.shape[2])
        parameters = (weight, weight.stride(0), bias, bias.stride(0))
        self.forward(*states.shape, inputs, first, *parameters, starts, states, saved)
        return states


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, scan: GruScan, *tensors: Tensor) -> Tensor:
        inputs, first, weight, _, starts = tensors
        members, steps, environments, hidden = *starts.shape, first.shape[2]
        saved = inputs.new_empty(members, steps * environments, SAVED * hidden)
        context.scan = scan
        context.save_for_backward(saved, weight, starts)
        return scan.run(saved, *tensors)

    @staticmethod
    @once_differentiable
    def backward(context: Any, state_gradients: Tensor) -> tuple[Tensor | None, ...]:
        saved, weight, starts = context.saved_tensors
        members, steps, environments, hidden = sizes = state_gradients.shape
        input_gradients = saved.new_empty(members, steps, environments, 3 * hidden)
        product_gradients = saved.new_empty(members, steps * environments, 3 * hidden)
        first_gradient = saved.new_empty(members, environments, hidden)
        given = (state_gradients.contiguous(), saved, weight, weight.stride(0), starts)
        context.scan.backward(*sizes, *given, input_gradients, product_gradients, first_gradient)
        # These two are sums over steps that no longer depend on each other.
        weight_gradient = context.scan.weight_gradient(saved[..., :hidden], product_gradients)
        bias_gradient = product_gradients[..., 2 * hidden :].sum(1)
        return None, input_gradients, first_gradient, weight_gradient, bias_gradient, None
