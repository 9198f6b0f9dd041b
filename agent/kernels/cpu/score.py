"""Log-probabilities and entropies of categorical actions on the CPU."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from agent.distributions import ILLEGAL, Categorical, Gaussian
from agent.kernels.arguments import CPU, address, dense
from agent.kernels.cpu.launch import Kernel, threads_for
from agent.kernels.cpu.simd import Flags, Floats, Words, is_null


@Kernel
def _forward(
    member: int,
    scratch: Floats,
    rows: int,
    size: int,
    parts: int,
    offsets: Words,
    mask: Flags,
    actions: Words,
    outputs: Floats,
    log_probs: Floats,
    entropy: Floats,
    probabilities: Floats,
    slopes: Floats,  # of the entropy, by each output
) -> None:
    for row in range(member * rows, (member + 1) * rows):
        log_probs[row] = entropy[row] = 0
        for part in range(parts):
            low, high = (
                row * size + offsets[part],
                row * size + (offsets[part + 1] if part + 1 < parts else size),
            )
            for cell in range(low, high):
                slopes[cell] = outputs[cell] if is_null(mask) or mask[cell] else ILLEGAL
            top, total, spread = slopes[low], 0.0, 0.0
            for cell in range(low + 1, high):
                top = max(top, slopes[cell])
            for cell in range(low, high):
                slopes[cell] -= top
                probabilities[cell] = math.exp(slopes[cell])
                total += probabilities[cell]
            normalizer, scale = math.log(total), 1 / total
            for cell in range(low, high):
                slopes[cell] -= normalizer
                probabilities[cell] *= scale
                spread -= probabilities[cell] * slopes[cell]
                if cell - low == actions[row * parts + part]:
                    log_probs[row] += slopes[cell]
            for cell in range(low, high):
                slopes[cell] = -probabilities[cell] * (slopes[cell] + spread)
            entropy[row] += spread


@Kernel
def _backward(
    member: int,
    scratch: Floats,
    rows: int,
    size: int,
    parts: int,
    offsets: Words,
    mask: Flags,
    actions: Words,
    to_log_probs: Floats,
    to_entropy: Floats,
    probabilities: Floats,
    slopes: Floats,
    gradients: Floats,
) -> None:
    for row in range(member * rows, (member + 1) * rows):
        for part in range(parts):
            chosen = offsets[part] + actions[row * parts + part]
            for column in range(offsets[part], offsets[part + 1] if part + 1 < parts else size):
                cell = row * size + column
                slope = (1.0 if column == chosen else 0.0) - probabilities[cell]
                gradient = to_log_probs[row] * slope + to_entropy[row] * slopes[cell]
                gradients[cell] = gradient if is_null(mask) or mask[cell] else 0.0


def _launch(kernel: Kernel, shape: torch.Size, offsets: Tensor, *tensors: Tensor | None) -> None:
    sizes = (shape[1:-1].numel(), shape[-1], len(offsets))
    kernel.launch(shape[0], threads_for(200 * shape.numel()), 0, *sizes, *map(address, (offsets, *tensors)))


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, outputs: Tensor, offsets: Tensor, mask: Tensor | None, actions: Tensor
    ) -> tuple[Tensor, Tensor]:
        shape = outputs.shape
        log_probs, entropy, *saved = map(outputs.new_empty, (shape[:-1], shape[:-1], shape, shape))
        _launch(_forward, shape, offsets, mask, actions, outputs, log_probs, entropy, *saved)
        context.save_for_backward(offsets, mask, actions, *saved)
        return log_probs, entropy

    @staticmethod
    @once_differentiable
    def backward(context: Any, to_log_probs: Tensor, to_entropy: Tensor) -> tuple[Tensor | None, ...]:
        offsets, mask, actions, *saved = context.saved_tensors
        gradients = torch.empty_like(saved[0])
        upstream = to_log_probs.contiguous(), to_entropy.contiguous()
        _launch(_backward, gradients.shape, offsets, mask, actions, *upstream, *saved, gradients)
        return gradients, None, None, None


def score(
    distribution: Categorical | Gaussian, outputs: Tensor, mask: Tensor | None, actions: Tensor
) -> tuple[Tensor, Tensor]:
    if isinstance(distribution, Gaussian):
        return distribution.score(outputs, mask, actions)
    rows, offsets = outputs.shape[:-1], distribution.offsets
    shape = (*rows, distribution.size)
    return _Differentiable.apply(
        dense("outputs", outputs, shape, torch.float32, CPU),
        dense("offsets", offsets, offsets.shape, torch.int64, CPU),
        None if mask is None else dense("mask", mask, shape, torch.bool, CPU),
        dense("actions", actions, (*rows, len(offsets)), torch.int64, CPU),
    )


def build(device: torch.device) -> Any:
    return score
