"""The policy's distribution over actions, given the actor's outputs `[M, ..., size]`.

Sampling takes its noise as an argument, so each member's comes from its own stream, drawn ahead of time.
"""

import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn

from lambda_discrepancy.envs.layout import Layout

from .streams import draw

# Finite, because 0 * -inf would put NaN into the entropy and its gradient.
ILLEGAL = -1e8
# On a continuous action, where it is the next step's input.
ACTION_LIMIT = 10.0
# log deviation = this × its parameter. Adam moves one number by at most the learning rate per step,
# and at that pace a policy would still be imprecise after 100,000 steps.
SPREAD_GAIN = 4.0


class Categorical(nn.Module):
    """Independent choices, one per part of the action."""

    dtype = torch.int64
    offsets: Tensor
    columns: Tensor
    real: Tensor
    places: Tensor

    def __init__(self, choices: tuple[int, ...]) -> None:
        super().__init__()
        self.size, self.grid = sum(choices), (len(choices), max(choices))
        self.ragged = min(choices) < max(choices)
        counts = torch.tensor(choices)
        offsets, within = counts.cumsum(0) - counts, torch.arange(max(choices))
        self.register_buffer("offsets", offsets, persistent=False)
        self.register_buffer(
            "columns", (offsets[:, None] + within).clamp(max=self.size - 1), persistent=False
        )
        self.register_buffer("real", within < counts[:, None], persistent=False)
        self.register_buffer("places", self.real.flatten().nonzero()[:, 0], persistent=False)

    def noise(self, shape: tuple[int, ...], streams: Sequence[Generator], device: torch.device) -> Tensor:
        """Gumbel noise: the largest of logits plus noise is a draw from their softmax."""
        uniform = draw(Tensor.uniform_, (*shape, self.size), streams, device)
        return uniform.clamp_(min=1e-20).log_().neg_().log_().neg_()

    def sample(self, outputs: Tensor, mask: Tensor | None, noise: Tensor) -> Tensor:
        scores = outputs + noise
        if mask is not None or self.ragged:
            scores = scores.nan_to_num()  # even a diverged member must pick a legal action
        return self._by_part(scores, mask, -math.inf).argmax(-1)

    def score(self, outputs: Tensor, mask: Tensor | None, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The actions' log-probability and the entropy, each `[M, ...]`."""
        log_probs = self._by_part(outputs, mask, ILLEGAL).log_softmax(-1)
        # On a CPU, exp is ten times slower where it underflows.
        floored = log_probs if mask is None else log_probs.clamp(min=-40)
        entropy = -(floored.exp() * floored).sum((-2, -1))
        return log_probs.gather(-1, actions.unsqueeze(-1)).sum((-2, -1)), entropy

    def probabilities(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        """`[M, ..., size]`: the mean of `features` under the policy."""
        chances = self._by_part(outputs, mask, ILLEGAL).log_softmax(-1).exp().flatten(-2)
        return chances.index_select(-1, self.places) if self.ragged else chances

    def breadth(self, outputs: Tensor, entropy: Tensor) -> Tensor:
        """Minus the divergence from a uniform choice, up to a constant and for each part of the action."""
        return entropy / self.grid[0]

    def barrier(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        """The legal actions' mean log-probability. Unlike entropy's, its pull on a rare one never fades."""
        legal = self._by_part(torch.ones_like(outputs), mask, 0)
        log_probs = self._by_part(outputs, mask, ILLEGAL).log_softmax(-1)
        return ((log_probs * legal).sum(-1) / legal.sum(-1).clamp(min=1)).sum(-1)

    def share(self, entropy: Tensor, masks: Tensor | None) -> Tensor:
        """A mean `entropy [M]` as a share of the most that `masks [M, T, N, size]` allow."""
        legal = self.real if masks is None else self._by_part(masks.float(), None, 0)
        most = legal.sum(-1).log().sum(-1)
        return entropy / (most if masks is None else most.mean((1, 2)))

    def features(self, actions: Tensor) -> Tensor:
        """An action as the next step's input: one-hot."""
        blank = torch.zeros(*actions.shape[:-1], self.size, device=actions.device)
        return blank.scatter_(-1, actions + self.offsets, 1.0)

    def _by_part(self, scores: Tensor, mask: Tensor | None, illegal: float) -> Tensor:
        if mask is not None:
            scores = scores.where(mask, illegal)
        if self.ragged:
            return (
                scores.index_select(-1, self.columns.flatten())
                .unflatten(-1, self.grid)
                .where(self.real, illegal)
            )
        return scores.unflatten(-1, self.grid)


class Gaussian(nn.Module):
    """Independent normals, whose learnt deviations do not depend on the state."""

    dtype = torch.float32

    def __init__(self, members: int, size: int) -> None:
        super().__init__()
        self.size = size
        # Bounded actions span [-1, 1]: a deviation of 1 would send a third of the draws outside.
        self.spread = nn.Parameter(torch.full((members, size), -0.5 / SPREAD_GAIN))

    def noise(self, shape: tuple[int, ...], streams: Sequence[Generator], device: torch.device) -> Tensor:
        return draw(Tensor.normal_, (*shape, self.size), streams, device)

    def sample(self, outputs: Tensor, mask: Tensor | None, noise: Tensor) -> Tensor:
        # Even a diverged member must not hand its environments a NaN.
        return (outputs + self._log_std(outputs).exp() * noise).nan_to_num(0.0, 0.0, 0.0)

    def score(self, outputs: Tensor, mask: Tensor | None, actions: Tensor) -> tuple[Tensor, Tensor]:
        log_std = self._log_std(outputs)
        log_normalizer = (log_std + 0.5 * math.log(2 * math.pi)).sum(-1)
        log_prob = -0.5 * ((actions - outputs) / log_std.exp()).square().sum(-1) - log_normalizer
        return log_prob, (log_normalizer + 0.5 * self.size).expand_as(log_prob)

    def breadth(self, outputs: Tensor, entropy: Tensor) -> Tensor:
        """The same for N(0, 1). Entropy alone would pay for draws that the action's bounds cut off."""
        squares = outputs.square() + (2 * self._log_std(outputs)).exp()
        return (entropy - 0.5 * squares.sum(-1)) / self.size

    def barrier(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        """The mean log-density of the actions from −1 to 1."""
        log_std = self._log_std(outputs)
        squares = (outputs.square() + 1 / 3) / (2 * log_std).exp()
        return -(0.5 * squares + log_std + 0.5 * math.log(2 * math.pi)).sum(-1)

    def share(self, entropy: Tensor, masks: Tensor | None) -> Tensor:
        """The width of a uniform draw with this `entropy [M]`, as a share of the range from −1 to 1."""
        return (entropy / self.size).exp() / 2

    def features(self, actions: Tensor) -> Tensor:
        return actions.clamp(-ACTION_LIMIT, ACTION_LIMIT)

    def _log_std(self, like: Tensor) -> Tensor:
        return SPREAD_GAIN * self.spread.view(len(like), *(1,) * (like.ndim - 2), self.size)


def distribution_for(layout: Layout, members: int) -> Categorical | Gaussian:
    return Categorical(layout.choices) if layout.choices else Gaussian(members, layout.continuous)
