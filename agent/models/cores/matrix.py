"""A matrix memory: S ← decay · S + key ⊗ value, read as query · S (Katharopoulos et al., 2020).

A sequence is worked out at once, as attention over the steps of the same episode, at a cost of T² each.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers import RELU_GAIN, Dense, orthogonal, per_member

WIDTH = 16  # of a head's keys and values


class MatrixMemory(nn.Module):
    stackable = True

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.heads = max(hidden_size // 32, 1)
        self.state_size, self.output_size = self.heads * WIDTH**2, input_size
        self.log_fading = nn.Parameter(torch.linspace(-7, -3, self.heads))
        self.project = Dense(orthogonal(input_size, self.heads * WIDTH, 1.0, blocks=3))
        self.read = Dense(orthogonal(self.heads * WIDTH, input_size, RELU_GAIN), relu=True)

    def forward(self, features: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        # Each is [N, heads, T, WIDTH].
        projected = self.project(features).unflatten(-1, (3 * self.heads, WIDTH)).movedim(-4, -2)
        queries, keys, values = projected.chunk(3, -3)
        queries, keys = queries.softmax(-1), keys.softmax(-1)
        memory = state.unflatten(-1, (self.heads, WIDTH, WIDTH))

        # How much of step s is left at step t, as [N, heads, T, 1 + T]. Column 0 is the first memory.
        episodes = functional.pad(starts.mT.cumsum(-1), (1, 0))[..., None, :]
        times = torch.arange(episodes.shape[-1], dtype=torch.int64, device=starts.device)
        ages = times[1:, None] - times
        fading = per_member(self.log_fading.exp(), state)[..., None, None]
        within = (episodes[..., 1:, None] == episodes[..., None, :]) & (ages >= 0)
        left = (-fading * ages.clamp(min=0)).exp() * within

        recalled = (queries @ keys.mT * left[..., 1:]) @ values + queries @ memory * left[..., :1]
        memory = memory * left[..., -1:, :1] + keys.mT @ (values * left[..., -1, 1:, None])
        outputs = features + self.read(recalled.movedim(-2, -4).flatten(-2))
        return functional.layer_norm(outputs, [self.output_size]), memory.flatten(-3)

    @staticmethod
    def footprint(hidden: int, steps: int) -> tuple[int, int, int]:
        return 2 * hidden**2, 8 * hidden, 18 * hidden + 8 * max(hidden // 32, 1) * steps
