"""Weighted means of the latest steps, whose weights over the lags are learnt."""

import math

import torch
from torch import Tensor, nn

from .. import kernels
from .history import Widths
from .layers import Sketch
from .normalizers import Moments

# Adam moves one number by at most the learning rate per step. A logit must move by about 5 to pick out a lag.
LOGIT_GAIN = 5.0
# No lag starts so unlikely that it could not be found.
LOWEST_LOGIT = -8.0
# A one-hot action is about half as large as a standardised observation.
ACTION_GAIN = 2.0
# On the averages and the change. It sets the pace at which the weights on them learn.
GAIN = 0.5
LARGEST_CHANGE, LEAST_VARIANCE = 5.0, 1e-4


class Filters(nn.Module):
    """Each filter is a softmax over the lags, the same for every channel.

    They start as bumps that widen with the lag, and so as averages on every time scale.
    One that a task needs sharpens to a single delay.
    `recent [M, ..., channels * lags]` holds each channel's latest values, the newest first.
    """

    def __init__(self, widths: Widths) -> None:
        super().__init__()
        self.sketch = Sketch(widths.observed, widths.in_window)
        self.shape, self.actions = (widths.channels, widths.window), widths.channels - widths.in_window
        self.size = math.prod(self.shape)
        places = torch.arange(1.0, widths.window + 1).log()[:, None]
        spacing = math.log(0.6 * widths.window) / max(widths.filters - 1, 1)
        distances = places / spacing - torch.arange(widths.filters)
        self.logits = nn.Parameter((-2 * distances.square()).clamp(min=LOWEST_LOGIT) / LOGIT_GAIN)

    def push(self, recent: Tensor, observations: Tensor, previous: Tensor) -> Tensor:
        newest = torch.cat([self.sketch(observations), ACTION_GAIN * previous[..., : self.actions]], -1)
        return torch.cat([newest[..., None], recent.unflatten(-1, self.shape)[..., :-1]], -1).flatten(-2)

    def observation(self, recent: Tensor, lag: int) -> Tensor:
        return recent.unflatten(-1, self.shape)[..., : self.sketch.size, lag]

    def change(self, recent: Tensor, starts: Tensor) -> Tensor:
        """Of the observation, in its last step."""
        return (self.observation(recent, 0) - self.observation(recent, 1)).masked_fill(starts[..., None], 0)

    def forward(self, recent: Tensor) -> Tensor:
        """`[M, ..., channels * filters]`."""
        weights = (LOGIT_GAIN * self.logits).log_softmax(-2).exp()
        rows = recent.reshape(len(recent), -1, self.shape[1])
        means = kernels.active().dense(rows, weights, torch.zeros_like(weights[:, :1]), False)
        return GAIN * means.view(*recent.shape[:-1], -1)


class ChangeScale(Moments):
    """A position moves little in one step. Scaled by its own deviation, its change is a velocity."""

    def forward(self, changes: Tensor) -> Tensor:
        scale = (self.variance + LEAST_VARIANCE).rsqrt().float()
        return GAIN * (changes * scale).clamp(-LARGEST_CHANGE, LARGEST_CHANGE)
