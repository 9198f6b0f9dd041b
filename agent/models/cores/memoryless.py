"""Two dense layers in the place of a memory."""

from torch import Tensor, nn

from ..layers import Dense, orthogonal


class Memoryless(nn.Module):
    stackable = True

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.state_size, self.output_size = 0, hidden_size
        self.layers = nn.Sequential(
            *(Dense(orthogonal(size, hidden_size, 2.0), relu=True) for size in (input_size, hidden_size))
        )

    def forward(self, features: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        return self.layers(features), state

    @staticmethod
    def footprint(hidden: int, steps: int) -> tuple[int, int, int]:
        return 2 * hidden**2, 0, 6 * hidden
