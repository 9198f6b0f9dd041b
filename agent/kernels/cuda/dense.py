"""Launches dense.cu while acting. Anything larger, or with a gradient, is cuBLAS's."""

import math
from typing import Any

import torch
from torch import Tensor

from .. import arguments
from .program import BLOCK, Program, read_source

FILES, KERNELS = ("dense.cu",), ("dense_rows",)
ROWS, COLUMNS = 4, 32  # as in dense.cu
MOST_ROWS = 16


def build(device: torch.device) -> Any:
    program = Program(read_source(FILES), KERNELS, device)

    def dense(inputs: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> Tensor:
        (members, depth, width), rows = weight.shape, inputs.shape[1]
        if torch.is_grad_enabled() or not 0 < rows <= MOST_ROWS:
            outputs = torch.baddbmm(bias, inputs, weight)
            return outputs.relu_() if relu else outputs
        inputs = arguments.dense("inputs", inputs, (members, rows, depth), torch.float32, device)
        weight = arguments.dense_per_member("weight", weight, weight.shape, device)
        bias = arguments.dense_per_member("bias", bias.squeeze(1), (members, width), device)
        outputs = inputs.new_empty(members, rows, width)
        blocks = members * math.ceil(rows / ROWS) * math.ceil(width / COLUMNS)
        parameters = (weight, weight.stride(0), bias, bias.stride(0))
        program.launch("dense_rows", blocks, BLOCK, rows, depth, width, relu, inputs, *parameters, outputs)
        return outputs

    return dense
