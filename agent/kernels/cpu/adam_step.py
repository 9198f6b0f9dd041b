"""The optimiser on the CPU: one pass over the gradients for their norm, and one for the clip and Adam.

A job takes one run of a member's gradients where autograd left them. The runs do not depend on the number
of threads, so neither does the norm.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arguments import CPU, adam_move, dense
from ..reference import AdamState
from .launch import Kernel, threads_for
from .simd import LANES, Doubles, Flags, Floats, Words, as_double, as_floats, load, root, store, where_above

RUN = 2**14
# A dead unit's moments fade. Below this they become zero, as subnormal numbers are many times slower.
TINY = np.float32(1e-30)
# A run's row in the table: its address for member 0, the distance between members, its length, its place.
ADDRESS, STRIDE, LENGTH, PLACE, FIELDS = range(5)


@partial(Kernel, fastmath={"reassoc"})
def _measure(job: int, scratch: Floats, runs: int, table: Words, squares: Floats) -> None:
    run, square = table + job % runs * FIELDS, np.float32(0)
    gradients = as_floats(run[ADDRESS]) + job // runs * run[STRIDE]
    for cell in range(run[LENGTH]):
        square += gradients[cell] * gradients[cell]
    squares[job] = square


@Kernel
def _move(
    job: int,
    scratch: Floats,
    runs: int,
    table: Words,
    squares: Floats,
    size: int,
    first_beta_bits: int,
    second_beta_bits: int,
    epsilon_bits: int,
    weights: Floats,
    first_moment: Floats,
    second_moment: Floats,
    steps: Doubles,
    frozen: Flags,
    rates: Floats,
    max_norms: Floats,
    norms: Floats,
) -> None:
    member, run = job // runs, table + job % runs * FIELDS
    square = squares[member * runs]
    for other in range(member * runs + 1, (member + 1) * runs):
        square += squares[other]
    norm = math.sqrt(square)
    # Each of a member's jobs comes to this same answer, whether or not the first has stored it yet.
    stopped = frozen[member] != 0 or not math.isfinite(norm)
    if job % runs == 0:
        norms[member], frozen[member] = norm, stopped
    if stopped or rates[member] == 0:
        return
    first_beta, second_beta = as_double(first_beta_bits), as_double(second_beta_bits)
    first_pace, second_pace = np.float32(1 - first_beta), np.float32(1 - second_beta)
    scale = np.float32(min(max_norms[member] / (norm + 1e-6), 1))
    epsilon = np.float32(as_double(epsilon_bits))
    rate = np.float32(rates[member] / (1 - first_beta ** steps[member]))
    correction = np.float32(1 / (1 - second_beta ** steps[member]))
    gradients, begin = as_floats(run[ADDRESS]) + member * run[STRIDE], member * size + run[PLACE]
    for index in range(0, run[LENGTH], LANES):
        left, cell = run[LENGTH] - index, begin + index
        gradient = scale * load(gradients + index, left)
        first, second = load(first_moment + cell, left), load(second_moment + cell, left)
        first = first + first_pace * (gradient - first)
        second = second + second_pace * (gradient * gradient - second)
        first = where_above(first, TINY, first) + where_above(-1 * first, TINY, first)
        second = where_above(second, TINY, second)
        store(first_moment + cell, left, first)
        store(second_moment + cell, left, second)
        change = first / (root(correction * second) + epsilon)
        store(weights + cell, left, load(weights + cell, left) - rate * change)


def adam_step(adam: AdamState, gradients: Sequence[Tensor], *settings: Any) -> Tensor:
    members, size = adam.weights.shape
    parts = [dense("gradient", part, (members, *part.shape[1:]), torch.float32, CPU) for part in gradients]
    rows, place = [], 0
    for part in parts:
        length = part.numel() // members
        for done in range(0, length, RUN):
            rows.append((part.data_ptr() + 4 * done, length, min(RUN, length - done), place + done))
        place += length
    if place != size:
        raise ValueError(f"each member has {size} weights, but {place} gradients")
    table, squares = torch.tensor(rows, device=CPU), parts[0].new_empty(members, len(rows))
    jobs, shared = squares.numel(), (len(rows), table, squares)
    _measure.launch(jobs, threads_for(4 * members * size), 0, *shared, alive=parts)
    launch = partial(_move.launch, jobs, threads_for(24 * members * size), 0, *shared, size)
    return adam_move(launch, adam, *settings)


def build(device: torch.device) -> Any:
    return adam_step
