"""Launches gru_resident.cu, or gru_wide.cu where the weights do not fit a block's registers."""

import math
from collections.abc import Callable
from typing import Any

import torch

from ..scan import GruScan
from .program import Program, read_source

CAPACITIES = (32, 64, 128)
FILES = ("gru_cell.cuh", "gru_resident.cu", "gru_wide.cu")
_VERSIONS = (*(f"resident_{{}}<{capacity}>" for capacity in CAPACITIES), "wide_{}")
KERNELS = tuple(version.format(direction) for version in _VERSIONS for direction in ("forward", "backward"))
# Enough resident blocks to fill a large GPU. Beyond it, a block reuses its weights on more sequences.
RESIDENT_BLOCKS = 1024
LANES, WARPS, ROWS = 32, 16, 4  # as in gru_wide.cu


def _launcher(program: Program, direction: str) -> Callable[..., None]:
    def launch(members: int, steps: int, environments: int, hidden: int, *tensors: Any) -> None:
        arguments = (steps, environments, hidden, *tensors)
        if hidden <= CAPACITIES[-1]:
            capacity = min(size for size in CAPACITIES if size >= hidden)
            parts = min(environments, math.ceil(RESIDENT_BLOCKS / members))
            kernel = f"resident_{direction}<{capacity}>"
            program.launch(kernel, members * parts, 3 * capacity, parts, *arguments)
            return
        units, order = (LANES, range(steps)) if direction == "forward" else (WARPS, range(steps - 1, -2, -1))
        blocks = members * math.ceil(environments / ROWS) * math.ceil(hidden / units)
        for step in order:
            program.launch(f"wide_{direction}", blocks, LANES * WARPS, step, *arguments)

    return launch


def build(device: torch.device) -> GruScan:
    program = Program(read_source(FILES), KERNELS, device)
    return GruScan(device, _launcher(program, "forward"), _launcher(program, "backward"))
