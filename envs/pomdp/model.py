"""A tabular POMDP, as a .POMDP file states it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Table = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class POMDP:
    """S states, A actions and O observations, numbered in file order. Every distribution sums to 1."""

    start: Table
    """[S]"""
    transition: Table
    """[A, S, S]: the chance of s' after taking a in s."""
    observation: Table
    """[A, S, O]: the chance of seeing o on arriving in s' by a."""
    reward: Table
    """[S, A]: the expected reward for taking a in s. Costs are negated."""
    discount: float
    state_names: tuple[str, ...]
    action_names: tuple[str, ...]
    observation_names: tuple[str, ...]

    @property
    def absorbing(self) -> NDArray[np.bool_]:
        """[S]: the states that no action leaves. They may still pay a reward."""
        return (np.einsum("ass->as", self.transition) == 1).all(axis=0)

    @property
    def observation_depends_on_action(self) -> bool:
        return any(np.abs(table - self.observation[0]).max() > 1e-12 for table in self.observation[1:])
