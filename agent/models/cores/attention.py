"""A transformer over a window of cached steps, as in Transformer-XL (Dai et al., 2019).

A rollout stores the cache at every step. To keep it small, a layer's heads share one key and one value
(Shazeer, 2019). Steps before an episode's start count as zeros, which also tells how young the episode is.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers import RELU_GAIN, Dense, orthogonal

# At first a head weighs a step by (1 + age) to minus this power: two favour the last steps, and two none.
RECENCY = (2.0, 1.0, 0.0, 0.0)
LAYERS, HEADS = 2, len(RECENCY)
SPAN = 64  # earlier steps that a layer sees
# Adam moves a weight by about the learning rate per step, too slowly to single out one age among many.
AGE_GAIN = 30.0


class Attention(nn.Module):
    stackable = True

    def __init__(self, input_size: int, hidden_size: int, span: int = SPAN) -> None:
        super().__init__()
        self.span, width = span, _head_width(hidden_size)
        self.state_size, self.output_size = LAYERS * span * 2 * width, input_size
        self.layers = nn.ModuleList(Layer(input_size, hidden_size, span) for _ in range(LAYERS))

    def forward(self, features: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        # Each of the T steps is a row, and the cached steps and then those T are the columns.
        episodes = functional.pad(starts.mT.cumsum(-1), (self.span, 0))
        same_episode = (episodes[..., self.span :, None] == episodes[..., None, :]).float()
        times = torch.arange(episodes.shape[-1], dtype=torch.int64, device=starts.device)
        ages = times[self.span :, None] - times

        outputs, caches = features.transpose(-3, -2), []
        first_caches = state.unflatten(-1, (LAYERS, self.span, -1)).unbind(-3)
        for layer, cache in zip(self.layers, first_caches, strict=True):
            outputs, entries = layer(outputs, cache, same_episode, ages)
            caches.append(entries[..., -self.span :, :] * same_episode[..., -1, -self.span :, None])
        return _normed(outputs.transpose(-3, -2)), torch.stack(caches, -3).flatten(-3)

    @staticmethod
    def footprint(hidden: int, steps: int, span: int = SPAN) -> tuple[int, int, int]:
        state = LAYERS * span * 2 * _head_width(hidden)
        return LAYERS * 5 * hidden**2, state, LAYERS * (16 * hidden + 5 * HEADS * (span + steps))


class Layer(nn.Module):
    """Attention and then a small network, each added to its input. Position is a learnt bias for each age."""

    def __init__(self, size: int, hidden_size: int, span: int) -> None:
        super().__init__()
        self.span, self.width = span, _head_width(hidden_size)
        recency = -torch.tensor(RECENCY)[:, None] * torch.arange(span + 1.0).log1p()
        self.age_bias = nn.Parameter(recency / AGE_GAIN)
        self.query = Dense(orthogonal(size, HEADS * self.width, 0.1))
        self.key_value = Dense(orthogonal(size, 2 * self.width, 1.0))
        self.read = Dense(orthogonal(HEADS * self.width, size, 1.0))
        self.feed_forward = nn.Sequential(
            Dense(orthogonal(size, hidden_size, RELU_GAIN), relu=True),
            Dense(orthogonal(hidden_size, size, 0.1)),
        )

    def forward(
        self, inputs: Tensor, cache: Tensor, same_episode: Tensor, ages: Tensor
    ) -> tuple[Tensor, Tensor]:
        """For `inputs [N, T, size]`: outputs alike, and the keys and values `[N, span + T, 2 * width]`."""
        normed = _normed(inputs)
        entries = torch.cat([cache, self.key_value(normed)], -2)
        keys, values = entries.chunk(2, -1)
        queries = self.query(normed).unflatten(-1, (HEADS, self.width)).flatten(-3, -2)

        # Biases, scores and weights are [N, T, HEADS, span + T].
        table = functional.pad(AGE_GAIN * self.age_bias, (1, 0), value=-math.inf)
        places = (ages + 1) * ((ages >= 0) & (ages <= self.span))  # place 0 hides every other age
        biases = table.gather(-1, places.flatten().expand(*table.shape[:-1], -1)).unflatten(-1, ages.shape)
        scores = (queries / math.sqrt(self.width) @ keys.mT).unflatten(-2, (-1, HEADS))
        seen = same_episode[..., None, :]
        weights = (scores * seen + biases.transpose(-3, -2).unsqueeze(-4)).softmax(-1) * seen

        recalled = (weights.flatten(-3, -2) @ values).unflatten(-2, (-1, HEADS)).flatten(-2)
        outputs = inputs + self.read(recalled)
        return outputs + self.feed_forward(_normed(outputs)), entries


def _head_width(hidden_size: int) -> int:
    return math.ceil(hidden_size / HEADS)


def _normed(inputs: Tensor) -> Tensor:
    return functional.layer_norm(inputs, inputs.shape[-1:])
