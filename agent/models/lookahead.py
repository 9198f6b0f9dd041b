"""The actor predicts what each discrete action brings next, and learns how far to follow that.

A return is noisy, as it holds all that came later. The next reward and observation are not, so what an action
brings at once is learnt far sooner by regression. The policy gradient need only find one weight for each.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from lambda_discrepancy.envs.layout import Layout

from .layers import Dense, Sketch

# Adam moves a weight by at most the learning rate per step, which alone would let advice in too slowly.
ADVICE_GAIN = 10.0
# Observations are projected onto so few numbers that all actions together predict about this many.
PREDICTED = 32
# Of the observation's error, beside the reward's. Much of an observation is noise, or of no use.
OBSERVATION_WEIGHT = 0.2
# With more weights than this, the predictions would cost more than the rest of the network.
MOST_WEIGHTS = 2**17


class Shape(NamedTuple):
    outcomes: int  # the reward, and then the observation's numbers
    rows: int  # one that is common to all actions, and then one for each
    history: int  # how many of its numbers the predictions read directly

    @classmethod
    def of(cls, layout: Layout, history: int) -> "Shape":
        actions = sum(layout.choices)
        outcomes = 1 + min(layout.features, max(PREDICTED // actions, 1))
        return cls(outcomes, 1 + actions, history if history * actions * outcomes <= MOST_WEIGHTS else 0)


class Lookahead(nn.Module):
    def __init__(self, hidden_size: int, history: int, layout: Layout) -> None:
        super().__init__()
        self.shape = shape = Shape.of(layout, history)
        self.sketch = Sketch(layout.features, shape.outcomes - 1)
        self.predict = Dense(torch.zeros(hidden_size + shape.history, shape.outcomes * shape.rows))
        self.trust = nn.Parameter(torch.zeros(1, shape.outcomes, 1))

    def forward(self, hidden: Tensor, outputs: Tensor) -> Tensor:
        """A table `[M, B, outcomes, rows]`, from the actor's hidden layer and the history."""
        if self.shape.history:
            hidden = torch.cat([hidden, outputs[..., -self.shape.history :].detach()], -1)
        return self.predict(hidden).unflatten(-1, self.shape[:2])

    def advice(self, table: Tensor) -> Tensor:
        """What is added to each action's logit."""
        return (ADVICE_GAIN * self.trust * table[..., 1:].detach()).sum(-2)

    def outcomes(self, rewards: Tensor, features: Tensor) -> Tensor:
        """What is predicted, from standardised rewards `[M, B, 1]` and next observations."""
        return torch.cat([rewards, self.sketch(features)], -1)

    def predicted(self, table: Tensor, actions: Tensor) -> Tensor:
        """`[M, B, outcomes]`, for one-hot `actions` or their probabilities."""
        return table[..., 0] + (table[..., 1:] * actions[..., None, :]).sum(-1)

    def errors(self, table: Tensor, actions: Tensor, outcomes: Tensor) -> Tensor:
        """Each step's squared error `[M, B]`, for one-hot `actions`."""
        squares = (self.predicted(table, actions) - outcomes).square()
        weight = OBSERVATION_WEIGHT / max(self.sketch.size, 1)
        return (1 - weight) * squares[..., 0] + weight * squares.sum(-1)
