"""Fixed summaries of the episode so far, which join the inputs. They need no gradient through time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lambda_discrepancy.envs.layout import Layout

from ..settings.config import Config
from .layers import Sketch
from .normalizers import CLIP, Moments

# Once a trace holds this many steps, it fades just fast enough to hold no more.
SPAN = 512
# Wider observations are projected onto this many numbers: in the traces, in their products with the action,
# and in each place of the window. Beyond WIDE numbers, the first limits would cost more than the GRU does.
WIDE, LIMITS, WIDE_LIMITS = 64, (256, 1024, 32), (48, 64, 6)
MOST_PIXELS = 1024
# By default the filters read this many steps, or as many as fit these numbers, and a plain window holds 16.
LAGS, FILTERED_NUMBERS, PLAIN_WINDOW = 128, 2048, 16
MOST_FILTERED_ACTIONS = 16  # the filters leave out larger actions
# Without this floor on its variance, a trace that is rarely touched would shout whenever it is.
LEAST_VARIANCE = 0.01


class Widths(NamedTuple):
    """How many numbers of an observation the history takes, and how much of each part it has."""

    pixel_stride: int
    observed: int  # the features, and the pixels that are this stride apart
    traced: int
    in_products: int
    in_window: int
    actions: int
    raw: bool
    traces: int
    filters: int
    channels: int  # that the window holds of each step
    window: int  # its steps

    @classmethod
    def of(cls, config: Config, layout: Layout) -> "Widths":
        raw, pixels = config.raw_history, layout.observation_size - layout.features
        stride = 1 if raw else pixels // MOST_PIXELS + 1
        while any(math.gcd(stride, width) > 1 for *_, width in layout.images):  # or it would skip columns
            stride += 1
        observed = layout.features + len(range(0, pixels, stride))
        actions = (layout.continuous or sum(layout.choices)) if config.previous_action else 0
        traced, products, in_window = LIMITS if raw or observed <= WIDE else WIDE_LIMITS
        limits = traced, max(products // max(actions, 1), 1), in_window
        traced, in_products, in_window = (min(observed, limit) for limit in limits)

        filters = 0 if config.window == 0 else config.filters
        if filters:
            channels = in_window + (actions if actions <= MOST_FILTERED_ACTIONS else 0)
            # The filters' window begins with the present step.
            window = config.window + 1 if config.window else min(LAGS, FILTERED_NUMBERS // channels)
        else:
            channels, window = in_window, PLAIN_WINDOW if config.window is None else config.window
        widths = stride, observed, traced, in_products, in_window, actions
        return cls(*widths, raw, len(config.traces), filters, channels, window)

    @property
    def per_trace(self) -> int:
        sums = self.traced + self.actions + self.in_products * self.actions
        return sums if self.raw else sums + self.traced + 1

    @property
    def carried(self) -> int:
        """From step to step."""
        return self.traces * self.per_trace + self.window * self.channels

    @property
    def fed(self) -> int:
        """To the network. With the filters come the observation and its change."""
        if not self.filters:
            return self.carried
        return self.traces * self.per_trace + 2 * self.in_window + self.filters * self.channels


class Traces(nn.Module):
    """z ← decay · z + x for each decay (cf. Eberhard et al., 2025).

    x is the observation, the previous action, their outer product (what came of which action), the
    observation again if it is the episode's first, and a 1, which counts the steps.
    """

    decays: Tensor

    def __init__(self, widths: Widths, decays: Sequence[float]) -> None:
        super().__init__()
        self.whole = Sketch(widths.observed, widths.traced)
        self.factor = Sketch(widths.observed, widths.in_products)
        self.size, self.raw = len(decays) * widths.per_trace, widths.raw
        self.register_buffer("decays", torch.tensor(decays).view(1, -1, 1), persistent=False)

    def forward(self, traces: Tensor, observations: Tensor, previous: Tensor) -> Tensor:
        products = previous[..., :, None] * self.factor(observations)[..., None, :]
        terms = [self.whole(observations), previous, products.flatten(-2)]
        traces, decays = traces.unflatten(-1, (self.decays.shape[-2], -1)), self.decays
        if not self.raw:
            first = traces[..., 0, -1:] == 0
            terms += [terms[0] * first, torch.ones_like(observations[..., :1])]
            decays = torch.where(traces[..., -1:] >= SPAN, decays.clamp(max=1 - 1 / SPAN), decays)
        return (decays * traces + torch.cat(terms, -1)[..., None, :]).flatten(-2)


class TraceScale(Moments):
    """Traces as inputs: sign(z) · log(1 + |z|), standardised by statistics that change between rollouts."""

    def observe(self, traces: Tensor) -> None:
        self.update(_squashed(traces))

    def forward(self, traces: Tensor) -> Tensor:
        scale = (self.variance + LEAST_VARIANCE).rsqrt().float()
        return ((_squashed(traces) - self.mean.float()) * scale).clamp(-CLIP, CLIP)


def _squashed(traces: Tensor) -> Tensor:
    return traces.sign() * traces.abs().log1p()


class Window(nn.Module):
    """The latest observations, standardised, the newest first."""

    def __init__(self, widths: Widths) -> None:
        super().__init__()
        self.sketch = Sketch(widths.observed, widths.in_window)
        self.size = widths.window * widths.channels

    def forward(self, window: Tensor, observations: Tensor) -> Tensor:
        return torch.cat([self.sketch(observations), window[..., : self.size - self.sketch.size]], -1)
