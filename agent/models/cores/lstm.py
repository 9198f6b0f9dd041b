"""Long short-term memory (Hochreiter and Schmidhuber, 1997), written as a user would write a core."""

import torch
from torch import Tensor, nn


class LSTM(nn.Module):
    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.state_size, self.output_size = 2 * hidden_size, hidden_size
        self.project = nn.Linear(input_size, 4 * hidden_size)
        self.recur = nn.Linear(hidden_size, 4 * hidden_size, bias=False)

    def forward(self, features: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        hidden, cell = state.chunk(2, -1)
        outputs = []
        for projected, start in zip(self.project(features), starts[..., None], strict=True):
            hidden, cell = hidden.masked_fill(start, 0), cell.masked_fill(start, 0)
            write, forget, candidate, read = (projected + self.recur(hidden)).chunk(4, -1)
            # The added 1 makes a new cell keep most of what it holds.
            cell = (forget + 1).sigmoid() * cell + write.sigmoid() * candidate.tanh()
            hidden = read.sigmoid() * cell.tanh()
            outputs.append(hidden)
        return torch.stack(outputs), torch.cat([hidden, cell], -1)

    @staticmethod
    def footprint(hidden: int, steps: int) -> tuple[int, int, int]:
        return 8 * hidden**2, 2 * hidden, 24 * hidden
