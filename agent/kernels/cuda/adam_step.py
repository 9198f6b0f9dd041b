"""Launches adam_step.cu."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..arguments import adam_move, dense
from ..reference import AdamState
from .program import BLOCK, Program, read_source

FILES, KERNELS = ("adam_step.cu",), ("adam_measure", "adam_move")
RUN = 16 * BLOCK


def build(device: torch.device) -> Any:
    program = Program(read_source(FILES), KERNELS, device)

    def adam_step(adam: AdamState, gradients: Sequence[Tensor], *settings: Any) -> Tensor:
        members, size = shape = adam.weights.shape
        joined = torch.cat([part.reshape(members, -1) for part in gradients], 1)
        joined, runs = dense("gradients", joined, shape, torch.float32, device), math.ceil(size / RUN)
        squares = joined.new_empty(members, runs, dtype=torch.float64)
        shared = (members * runs, BLOCK, runs, size, joined, squares)
        program.launch("adam_measure", *shared)
        return adam_move(lambda *rest: program.launch("adam_move", *shared, *rest), adam, *settings)

    return adam_step
