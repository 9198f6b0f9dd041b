"""Dense layers on the CPU: one matrix product that adds the bias and applies the ReLU on its way out."""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..arguments import CPU, require
from .launch import Kernel, jobs_for, threads_for
from .matrix import BAND, MANY_REGISTERS, multiply_panels, pack, pack_transposed
from .simd import LANES, Floats, address_of, clear, copy, load, store, where_above

# A block of the left matrix stays in the second-level cache, and a panel of the right in the first.
ROWS, DEPTH = 144, 128 if MANY_REGISTERS else 256
# With no more rows than this, the right matrix is read where it lies.
FEW_ROWS = 8
PAIR, WIDEST = 2 * LANES, 4 * LANES
PART_ROWS, MOST_PARTS = 256, 8


@Kernel
def _product(
    job: int,
    scratch: Floats,
    row_parts: int,
    column_parts: int,
    rows: int,
    depth: int,
    width: int,
    left: Floats,
    left_member: int,
    left_stride: int,
    left_step: int,
    right: Floats,
    right_member: int,
    right_stride: int,
    right_step: int,
    bias: Floats,
    bias_member: int,
    relu: int,
    out: Floats,
) -> None:
    member, row_part = job // (row_parts * column_parts), job // column_parts % row_parts
    top, pairs, part = row_part * rows // row_parts, (width + PAIR - 1) // PAIR, job % column_parts
    height = (row_part + 1) * rows // row_parts - top
    low, high = part * pairs // column_parts * PAIR, min((part + 1) * pairs // column_parts * PAIR, width)
    left, right = left + member * left_member + top * left_stride, right + member * right_member
    out = out + (member * rows + top) * width
    # `edge` takes the place of the output where its last panel is ragged.
    offsets, edge, packed = scratch, scratch + WIDEST, scratch + WIDEST + ROWS * LANES
    clear(offsets, WIDEST)
    packing = rows > FEW_ROWS or right_step != 1
    band = DEPTH if packing else BAND
    for done in range(0, depth, band):
        span, column = min(band, depth - done), low
        floor = 0.0 if relu and done + span == depth else -math.inf
        while column < high:
            count = min(high - column, LANES)
            panel, panel_stride = right + done * right_stride + column * right_step, right_stride
            available, gap = (high - column) // LANES, LANES
            if packing or count < LANES:
                available = 1 if available < 2 or not MANY_REGISTERS else 2 if available < 4 else 4
                if right_step == 1:
                    pack(packed, panel, span, available * count, right_stride)
                else:
                    pack_transposed(packed, panel, span, available * count, right_step)
                panel, panel_stride, gap = packed, LANES, span * LANES
            target, stride = (out + column, width) if count == LANES else (edge, LANES)
            start, start_stride = (target, stride) if done else (offsets, 0)
            if address_of(bias) and not done:
                copy(offsets, bias + member * bias_member + column, min(high - column, WIDEST))
            strides = (span, stride, start_stride, left_stride, left_step, panel_stride, gap)
            matrices = (target, start, left + done * left_step, panel)
            column += LANES * multiply_panels(matrices, height, available, floor, strides)
    ragged = high % LANES
    for row in range(height if ragged else 0):
        for lane in range(ragged):
            out[row * width + high - ragged + lane] = edge[row * LANES + lane]


def product(left: Tensor, right: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """`left [M, rows, depth] @ right [M, depth, width] + bias [M, 1, width]`; either may be transposed."""
    members, rows, depth = left.shape
    width = right.shape[2]
    if 1 not in right.stride()[1:]:
        right = right.clone(memory_format=torch.contiguous_format)
    out = left.new_empty(members, rows, width)
    if out.numel():
        threads, row_parts = threads_for(members * rows * depth * width), -(-rows // ROWS)
        column_parts = min(-(-jobs_for(threads) // (members * row_parts)), -(-width // PAIR))
        jobs, scratch = members * row_parts * column_parts, WIDEST + (ROWS + 4 * DEPTH) * LANES
        sizes = (row_parts, column_parts, rows, depth, width)
        factors = (left, *left.stride(), right, *right.stride())
        bias_member = 0 if bias is None else bias.stride(0)
        _product.launch(jobs, threads, scratch, *sizes, *factors, bias, bias_member, relu, out)
    return out


def _parts(members: int, rows: int, depth: int) -> int:
    """Into how many parts to cut a lone member's long sum, so that each thread reads the rows that it wrote.

    The number of threads has no say in the cut, or it would change the rounding.
    """
    most = min(rows // PART_ROWS, 2 * rows // depth, MOST_PARTS)
    return 1 if members > 1 or most < 2 else math.gcd(rows, 2 ** int(math.log2(most)))


def weight_gradient(inputs: Tensor, gradients: Tensor) -> Tensor:
    """`inputs [M, rows, depth].mT @ gradients [M, rows, width]`."""
    if (parts := _parts(*inputs.shape)) == 1:
        return product(inputs.mT, gradients)
    inputs, gradients = (each[0].unflatten(0, (parts, -1)) for each in (inputs, gradients))
    return functools.reduce(torch.add, product(inputs.mT, gradients).split(1))


@Kernel
def _gate_and_sum(
    job: int,
    scratch: Floats,
    rows: int,
    width: int,
    gradients: Floats,
    outputs: Floats,
    gated: Floats,
    sums: Floats,
) -> None:
    clear(scratch, width + LANES)
    for row in range(job * rows, (job + 1) * rows):
        for column in range(0, width, LANES):
            left, cell = width - column, row * width + column
            gradient = load(gradients + cell, left)
            if address_of(outputs):
                gradient = where_above(load(outputs + cell, left), 0.0, gradient)
                store(gated + cell, left, gradient)
            store(scratch + column, LANES, load(scratch + column, LANES) + gradient)
    copy(sums + job * width, scratch, width)


def gate_and_sum(gradients: Tensor, outputs: Tensor | None) -> tuple[Tensor, Tensor]:
    """Dense `gradients [M, rows, width]` before the ReLU that gave `outputs`, if any, and the bias's."""
    members, rows, width = gradients.shape
    parts = _parts(members, rows, 1)
    gated = gradients if outputs is None else torch.empty_like(outputs)
    sums = gradients.new_empty(members * parts, 1, width)
    threads = threads_for(8 * gradients.numel())
    _gate_and_sum.launch(
        len(sums), threads, width + LANES, rows // parts, width, gradients, outputs, gated, sums
    )
    return gated, sums if parts == 1 else functools.reduce(torch.add, sums.split(1))


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> Tensor:
        outputs = product(inputs, weight, bias, relu)
        context.save_for_backward(inputs, weight, outputs if relu else None)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, outputs = context.saved_tensors
        gradients, bias_gradient = gate_and_sum(gradients.contiguous(), outputs)
        input_gradients = product(gradients, weight.mT) if context.needs_input_grad[0] else None
        return input_gradients, weight_gradient(inputs, gradients), bias_gradient, None


def dense(inputs: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> Tensor:
    members, depth, width = weight.shape
    require("inputs", inputs, (members, inputs.shape[1], depth), torch.float32, CPU)
    require("weight", weight, weight.shape, torch.float32, CPU)
    require("bias", bias, (members, 1, width), torch.float32, CPU)
    bias = bias if bias.stride(2) == 1 else bias.contiguous()
    return (_Differentiable.apply if torch.is_grad_enabled() else product)(inputs, weight, bias, relu)


def build(device: torch.device) -> Any:
    return dense
