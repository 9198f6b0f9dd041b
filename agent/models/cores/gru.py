"""The gated recurrent unit. `kernels.reference.gru_scan` has its equations."""

import math

import torch
from torch import Tensor, nn

from ... import kernels
from ..layers import Dense, orthogonal


class GRU(nn.Module):
    stackable = True

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.state_size = self.output_size = hidden_size
        self.project = Dense(torch.randn(input_size, 3 * hidden_size) / math.sqrt(input_size))
        self.weight = nn.Parameter(orthogonal(hidden_size, hidden_size, 1.0, blocks=3))
        # The other gates' recurrent biases would only duplicate their input biases.
        self.candidate_bias = nn.Parameter(torch.zeros(hidden_size))

    def forward(self, features: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        scan = kernels.active().gru_scan
        states = scan(self.project(features), state, self.weight, self.candidate_bias, starts)
        return states, states[..., -1, :, :]

    @staticmethod
    def footprint(hidden: int, steps: int) -> tuple[int, int, int]:
        return 6 * hidden**2, hidden, 18 * hidden
