"""The GRU scan on the CPU.

A step for one sequence reads the whole weight matrix to do little with it. But episodes do not depend on
each other, so a job advances all the episodes in its sequences side by side, up to SLOTS at a time, and
they share each pass over the weights. A row is one (member, step, environment), counted in memory order.
"""

from collections.abc import Callable
from typing import Any

import torch

from ..scan import SAVED, GruScan
from .dense import weight_gradient
from .exponential import sigmoid, tanh
from .launch import Kernel, threads_for
from .matrix import multiply, multiply_packed, pack, pack_transposed, padded
from .simd import LANES, Flags, Floats, address_of, as_words, clear, copy, helper, load, store

SLOTS = 24
# Rows per job from which rearranging the weights repays its cost.
PACKING_ROWS = 24


@helper
def _share(job: int, parts: int, environments: int) -> tuple[int, int, int]:
    """A job's member, first environment and number of environments."""
    member, part = job // parts, job % parts
    low = part * environments // parts
    return member, low, (part + 1) * environments // parts - low


@Kernel
def _forward(
    job: int,
    scratch: Floats,
    parts: int,
    steps: int,
    environments: int,
    hidden: int,
    inputs: Floats,
    first: Floats,
    weight: Floats,
    weight_stride: int,
    bias: Floats,
    bias_stride: int,
    starts: Flags,
    states: Floats,
    saved: Floats,
) -> None:
    member, low, count = _share(job, parts, environments)
    weight, bias = weight + member * weight_stride, bias + member * bias_stride
    begin, end = member * steps * environments, (member + 1) * steps * environments
    width = padded(3 * hidden)
    rows, products = as_words(address_of(scratch)), scratch + 2 * SLOTS
    memories = products + SLOTS * width
    packed = memories + SLOTS * padded(hidden)
    packing = steps * count >= PACKING_ROWS
    if packing:
        pack(packed, weight, hidden, 3 * hidden, 3 * hidden)

    live, seen, backwards = 0, 0, True
    while True:
        while live < SLOTS and seen < steps * count:
            step, environment = seen // count, low + seen % count
            row = begin + step * environments + environment
            seen += 1
            if starts[row]:
                clear(memories + live * hidden, hidden)
            elif step == 0:
                copy(memories + live * hidden, first + (member * environments + environment) * hidden, hidden)
            else:
                continue
            rows[live] = row
            live += 1
        if live == 0:
            return

        clear(products, live * width)
        if packing:
            multiply_packed(products, memories, packed, live, hidden, 3 * hidden, backwards)
            backwards = not backwards
        else:
            multiply(products, memories, weight, live, hidden, 3 * hidden)

        kept = 0
        for slot in range(live):
            row = rows[slot]
            for unit in range(0, hidden, LANES):
                left = hidden - unit
                a, b = inputs + row * 3 * hidden + unit, products + slot * width + unit
                state = load(memories + slot * hidden + unit, left)
                reset = sigmoid(load(a, left) + load(b, left))
                update = sigmoid(load(a + hidden, left) + load(b + hidden, left))
                recalled = load(b + 2 * hidden, left) + load(bias + unit, left)
                candidate = tanh(load(a + 2 * hidden, left) + reset * recalled)
                following = (1.0 - update) * candidate + update * state
                store(states + row * hidden + unit, left, following)
                store(memories + kept * hidden + unit, left, following)
                if address_of(saved):
                    record = saved + row * SAVED * hidden + unit
                    store(record, left, state)
                    store(record + hidden, left, reset)
                    store(record + 2 * hidden, left, update)
                    store(record + 3 * hidden, left, candidate)
                    store(record + 4 * hidden, left, recalled)
            if row + environments < end and not starts[row + environments]:
                rows[kept] = row + environments
                kept += 1
        live = kept


@Kernel
def _backward(
    job: int,
    scratch: Floats,
    parts: int,
    steps: int,
    environments: int,
    hidden: int,
    state_gradients: Floats,
    saved: Floats,
    weight: Floats,
    weight_stride: int,
    starts: Flags,
    input_gradients: Floats,
    product_gradients: Floats,
    first_gradient: Floats,
) -> None:
    member, low, count = _share(job, parts, environments)
    begin, width = member * steps * environments, padded(hidden)
    rows, carries = as_words(address_of(scratch)), scratch + 2 * SLOTS
    products = carries + SLOTS * width
    packed = products + SLOTS * padded(3 * hidden)
    pack_transposed(packed, weight + member * weight_stride, 3 * hidden, hidden, 3 * hidden)

    live, seen, backwards = 0, 0, True
    while True:
        while live < SLOTS and seen < steps * count:
            step = seen // count
            row = begin + step * environments + low + seen % count
            seen += 1
            if step == steps - 1 or starts[row + environments]:
                clear(carries + live * width, width)
                rows[live] = row
                live += 1
        if live == 0:
            return

        for slot in range(live):
            row = rows[slot]
            for unit in range(0, hidden, LANES):
                left = hidden - unit
                record, carry = saved + row * SAVED * hidden + unit, carries + slot * width + unit
                state, reset = load(record, left), load(record + hidden, left)
                update, candidate = load(record + 2 * hidden, left), load(record + 3 * hidden, left)
                total = load(state_gradients + row * hidden + unit, left) + load(carry, left)
                to_candidate = total * (1.0 - update) * (1.0 - candidate * candidate)
                to_update = total * (state - candidate) * update * (1.0 - update)
                to_reset = to_candidate * load(record + 4 * hidden, left) * reset * (1.0 - reset)
                a, b = input_gradients + row * 3 * hidden + unit, products + slot * 3 * hidden + unit
                store(a, left, to_reset)
                store(a + hidden, left, to_update)
                store(a + 2 * hidden, left, to_candidate)
                store(b, left, to_reset)
                store(b + hidden, left, to_update)
                store(b + 2 * hidden, left, to_candidate * reset)
                store(carry, left, total * update)
            copy(product_gradients + row * 3 * hidden, products + slot * 3 * hidden, 3 * hidden)

        multiply_packed(carries, products, packed, live, 3 * hidden, hidden, backwards)
        backwards = not backwards

        kept = 0
        for slot in range(live):
            row, carry = rows[slot], carries + slot * width
            if starts[row]:
                clear(carry, width)
            if row < begin + environments:
                copy(first_gradient + (member * environments + row - begin) * hidden, carry, hidden)
            elif not starts[row]:
                if kept < slot:
                    copy(carries + kept * width, carry, width)
                rows[kept] = row - environments
                kept += 1
        live = kept


def _launcher(kernel: Kernel) -> Callable[..., None]:
    def launch(members: int, steps: int, environments: int, hidden: int, *arguments: Any) -> None:
        threads = threads_for(members * steps * environments * hidden * 3 * hidden)
        # Members are split only when there are too few to go round.
        parts = 1 if members >= threads else min(environments, -(-threads // members))
        # Each slot's row number and two padded vectors, then the packed weights.
        scratch = SLOTS * (2 + 4 * hidden + 2 * LANES) + 3 * hidden * (hidden + LANES)
        kernel.launch(members * parts, threads, scratch, parts, steps, environments, hidden, *arguments)

    return launch


def build(device: torch.device) -> GruScan:
    return GruScan(device, _launcher(_forward), _launcher(_backward), weight_gradient)
