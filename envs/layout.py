"""The flat form of an environment's spaces: all that a network needs to know about them."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    """An observation is one float32 vector: `features` numbers, then each image, channels first.

    An action is either int64 `[len(choices)]`, one index from 0 per categorical part,
    or float32 `[continuous]`, in [-1, 1] wherever the space is bounded.
    """

    features: int
    choices: tuple[int, ...] = ()
    continuous: int = 0
    images: tuple[tuple[int, int, int], ...] = ()
    masked: bool = False

    @property
    def observation_size(self) -> int:
        return self.features + sum(math.prod(shape) for shape in self.images)

    @property
    def action_size(self) -> int:
        return self.continuous or len(self.choices)
