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
from .simd import LANES, Floats, clear, copy, is_null, load, store, where_positive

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
            if not (done or is_null(bias)):
                copy(offsets, bias + member * bias_member + column, min(high - column, WIDEST))
            strides = (span, stride, start_stride, left_stride, left_step, panel_stride, gap)
            factors = left + done * left_step
            column += LANES * multiply_panels(
                target, start, factors, panel, height, available, floor, strides
            )
    ragged = high % LANES
    for row in range(height if ragged else 0):
        for lane in range(ragged):
            out[row * width + high - ragged + lane] = edge[row * LANES + lane]


@Kernel
def _gate_and_sum(
    member: int,
    scratch: Floats,
    rows: int,
    width: int,
    stride: int,
    gradients: Floats,
    outputs: Floats,
    gated: Floats,
    sums: Floats,
) -> None:
    clear(scratch, width + LANES)
    for row in range(member * rows, (member + 1) * rows):
        for column in range(0, width, LANES):
            left, cell = width - column, row * stride + column
            gradient = load(gradients + cell, left)
            if not is_null(outputs):
                gradient = where_positive(load(outputs + cell, left), gradient)
                store(gated + cell, left, gradient)
            store(scratch + column, LANES, load(scratch + column, LANES) + gradient)
    copy(sums + member * width, scratch, width)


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
        _product.launch(
            members * row_parts * column_parts,
            threads,
            WIDEST + (ROWS + 4 * DEPTH) * LANES,
            *(row_parts, column_parts, rows, depth, width),
            *(left.data_ptr(), *left.stride(), right.data_ptr(), *right.stride()),
            *((0, 0) if bias is None else (bias.data_ptr(), bias.stride(0))),
            *(relu, out.data_ptr()),
        )
    return out


def _parts(rows: Tensor, outputs: int) -> int:
    """Into how many parts to cut a lone member's sum over `rows [M, count, width]`, with `outputs` cells.

    Each thread then reads the rows that it wrote itself. The threads' number has no say, or it would round.
    """
    members, count, width = rows.shape
    most = min(count // PART_ROWS, 2 * count * width // outputs, MOST_PARTS)
    return math.gcd(count, 2 ** int(math.log2(most))) if members == 1 and most else 1


def _cut(rows: Tensor, parts: int) -> Tensor:
    return rows if parts == 1 else rows[0].unflatten(0, (parts, -1))


def _added(sums: Tensor, parts: int) -> Tensor:
    return sums if parts == 1 else functools.reduce(torch.add, sums.split(1))


def weight_gradient(inputs: Tensor, gradients: Tensor) -> Tensor:
    """`inputs [M, rows, depth].mT @ gradients [M, rows, width]`."""
    parts = _parts(gradients, inputs.shape[2] * gradients.shape[2])
    return _added(product(_cut(inputs, parts).mT, _cut(gradients, parts)), parts)


def gate_and_sum(gradients: Tensor, outputs: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """`gradients [M, rows, width]` before the ReLU that gave `outputs`, if any, and their sum over rows.

    Both are dense, but without `outputs` the gradients may be some of a dense tensor's columns.
    """
    gated = gradients if outputs is None else torch.empty_like(outputs)
    gradients = _cut(gradients, parts := _parts(gradients, gradients.shape[2]))
    members, rows, width = gradients.shape
    sums = gradients.new_empty(members, 1, width)
    stride = gradients.stride(1) if rows > 1 else gradients.stride(0)
    addresses = (0 if tensor is None else tensor.data_ptr() for tensor in (gradients, outputs, gated, sums))
    threads = threads_for(8 * gradients.numel())
    _gate_and_sum.launch(members, threads, width + LANES, rows, width, stride, *addresses)
    return gated, _added(sums, parts)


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
