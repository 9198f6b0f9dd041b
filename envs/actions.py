"""The policy's flat actions as Gymnasium's, and Gymnasium's action masks as flat ones."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from .contract import ContractError
from .errors import UsageError
from .masks import flat_mask
from .readings import FIRST, LATEST

# Some environments write "unbounded" as the largest float.
_UNBOUNDED = 1e30
MAX_ACTIONS = 2**20


class ActionDecoder:
    """Discrete, MultiDiscrete and MultiBinary actions are all categorical parts; Box ones are continuous."""

    def __init__(self, space: spaces.Space[Any], reading: int = LATEST) -> None:
        size = spaces.flatdim(space) if space.shape is not None and space.is_np_flattenable else 0
        if size > MAX_ACTIONS:
            raise UsageError(
                f"the action space has {size:,} numbers or choices; the limit is {MAX_ACTIONS:,}. "
                "Make it smaller, with an ActionWrapper if need be."
            )
        self.space = space
        self.choices: tuple[int, ...] = ()
        self.continuous = 0
        self.starts: Any = 0
        if isinstance(space, spaces.Discrete):
            self.choices, self.starts = (int(space.n),), int(space.start)
        elif isinstance(space, spaces.MultiDiscrete):
            self.choices, self.starts = tuple(space.nvec.ravel().tolist()), space.start.ravel()
        elif isinstance(space, spaces.MultiBinary):
            self.choices = (2,) * int(np.prod(space.shape))
        elif isinstance(space, spaces.Box):
            self.low, self.high = space.low.ravel().astype(float), space.high.ravel().astype(float)
            low, high = _span(space, reading)
            self.centre, self.radius = (high + low) / 2, (high - low) / 2
            self.continuous = math.prod(space.shape)
        else:
            raise UsageError(
                f"the action space is a {type(space).__name__}. "
                "Use Discrete, MultiDiscrete, MultiBinary or Box, with an ActionWrapper if need be."
            )
        self.offsets = np.cumsum(self.choices, dtype=np.int64) - np.array(self.choices, dtype=np.int64)
        if self.choices:
            kind = f"{list(self.choices)} categories from {np.ravel(self.starts).tolist()}"
        else:
            kind = f"numbers {space.shape} from {self.low.tolist()} to {self.high.tolist()}"
            if not np.array_equal(_span(space, FIRST), (low, high)):
                kind += f", around {self.centre.tolist()}"
        self.description = f"action: {kind}"

    def decode(self, actions: np.ndarray) -> list[Any]:
        """Turn `[B, action_size]` into B members of the space."""
        if isinstance(self.space, spaces.Discrete):
            return list((actions[:, 0] + self.starts if self.starts else actions[:, 0]).tolist())
        if self.choices:
            values = actions + self.starts
        else:
            values = np.clip(self.centre + self.radius * actions, self.low, self.high)
            if not np.issubdtype(self.space.dtype, np.floating):
                values = values.round()
        batch = values.astype(self.space.dtype).reshape(len(actions), *(self.space.shape or ()))
        return [batch[index, ...] for index in range(len(batch))]

    def write_mask(self, mask: Any, out: np.ndarray) -> None:
        """Fill `out[sum(choices)]` from a flat mask, or from any form that the space's `sample` takes."""
        flat = flat_mask(mask)
        if isinstance(self.space, spaces.MultiBinary) and flat.size == len(self.choices):
            flat = np.stack([flat != 1, flat != 0], axis=1).ravel()  # 0 and 1 force a bit, 2 leaves it free
        if flat.size != out.size:
            raise ContractError(f"the action mask has {flat.size} entries, not {out.size}")
        if flat.dtype != bool and not ((flat == 0) | (flat == 1)).all():
            raise ContractError("the action mask holds values other than 0 and 1")
        out[:] = flat
        if not np.logical_or.reduceat(out, self.offsets).all():
            raise ContractError("the action mask is empty: it allows no action")


def _span(box: Any, reading: int) -> tuple[np.ndarray, np.ndarray]:
    """What the policy's -1 and 1 stand for. With one bound, they are that bound and 2 further in."""
    low, high = box.low.ravel().astype(float), box.high.ravel().astype(float)
    far = _UNBOUNDED
    if reading > FIRST and box.dtype.kind in "iu" and box.dtype.itemsize >= 4:
        far = np.iinfo(box.dtype).max - 2  # how Gymnasium stores an integer's infinity
    below, above = low > -far, high < far
    if reading == FIRST:
        below = above = below & above
    return (
        np.where(below, low, np.where(above, high - 2, -1)),
        np.where(above, high, np.where(below, low + 2, 1)),
    )
