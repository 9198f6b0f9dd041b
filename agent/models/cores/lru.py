"""A linear recurrent unit (Orvieto et al., 2023): complex numbers that turn and fade at their own pace."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers import RELU_GAIN, Dense, orthogonal, per_member

RADII = (0.9, 0.999)


class LRU(nn.Module):
    stackable = True

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.state_size, self.output_size = 2 * hidden_size, input_size
        radii = torch.empty(hidden_size).uniform_(*RADII)
        self.log_fading = nn.Parameter((-radii.log()).log())
        self.angle = nn.Parameter(torch.rand(hidden_size) * math.pi)
        self.write = Dense(torch.randn(input_size, 2 * hidden_size) / math.sqrt(2 * input_size))
        self.read = Dense(orthogonal(2 * hidden_size, input_size, RELU_GAIN), relu=True)

    def forward(self, features: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        radius = (-self.log_fading.exp()).exp()
        # A slow unit adds up many terms, so each counts for less.
        gain = (1 - radius.square() + 1e-6).sqrt()
        written = self.write(features) * per_member(torch.cat([gain, gain], -1), features)
        cosine, sine = (per_member(radius * part, state) for part in (self.angle.cos(), self.angle.sin()))
        states = []
        for terms, start in zip(written.unbind(-3), starts.unbind(-2), strict=True):
            real, imaginary = state.masked_fill(start[..., None], 0).chunk(2, -1)
            state = terms + torch.cat(
                [cosine * real - sine * imaginary, sine * real + cosine * imaginary], -1
            )
            states.append(state)
        outputs = features + self.read(torch.stack(states, -3))
        return functional.layer_norm(outputs, [self.output_size]), state

    @staticmethod
    def footprint(hidden: int, steps: int) -> tuple[int, int, int]:
        return 4 * hidden**2, 2 * hidden, 30 * hidden
