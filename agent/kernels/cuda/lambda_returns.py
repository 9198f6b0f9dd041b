"""Launches lambda_returns.cu."""

import math

import torch

from ..returns import LambdaReturns
from .program import Program, read_source

FILES, KERNELS = ("lambda_returns.cu",), ("lambda_returns",)
# Small blocks spread the few threads there are over many multiprocessors.
THREADS = 64


def build(device: torch.device) -> LambdaReturns:
    program = Program(read_source(FILES), KERNELS, device)

    def launch(members: int, steps: int, environments: int, heads: int, *tensors: torch.Tensor) -> None:
        blocks = math.ceil(members * environments * (heads + 1) / THREADS)
        program.launch("lambda_returns", blocks, THREADS, members, steps, environments, heads, *tensors)

    return LambdaReturns(device, launch)
