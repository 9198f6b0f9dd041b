"""The one interface through which training and evaluation see environments.

Shapes use M for members, N for environments per member and D for `Layout.observation_size`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from .layout import Layout


class Step(NamedTuple):
    """What a batch returns. The next call may overwrite these tensors, so copy what must last."""

    observation: Tensor  # float32 [M, N, D], to act on: the next episode's first where one has just ended
    successor: Tensor  # float32 [M, N, D], where the action led; differs only where an episode has ended
    reward: Tensor  # float32 [M, N]
    terminated: Tensor  # bool [M, N]
    truncated: Tensor  # bool [M, N]; may be true together with `terminated`
    mask: Tensor | None  # bool [M, N, sum(choices)], legal actions at `observation`; None unless masked


class TrueState(NamedTuple):
    """What the environments know and the agent does not. Each step rewrites the tensors in place."""

    current: Tensor  # float32 [M, N, S], behind `Step.observation`
    successor: Tensor  # float32 [M, N, S], behind `Step.successor`
    parts: dict[str, tuple[int, ...]]  # the name and shape of each array in S, in order


# For each number in episodes' last `info`: its sums and its counts, float64 [M, N] on the CPU.
InfoTotals = dict[str, tuple[Tensor, Tensor]]


class Batch(Protocol):
    """M × N environments that step together and reset themselves within the step that ends an episode."""

    layout: Layout
    true_state: TrueState | None = None  # unless `probe` was asked for it
    # Bool [M, N], rewritten in place: where the last step did nothing but reset. Such a step looks like a
    # truncated episode of its own, and must count neither as an episode nor in a loss. Usually None.
    idle: Tensor | None = None
    longest_episode: int = 0  # of those that have ended; 0 will do where there is a time limit
    capturable: bool = False  # whether `step` may be part of a replay

    def reset(self, seeds: Sequence[Sequence[int]]) -> Step:
        """Start every episode afresh. Environment (m, n) depends on `seeds[m][n]` (below 2**63) alone."""

    def step(self, actions: Tensor) -> Step:
        """Apply `[M, N, Layout.action_size]` actions."""

    def take_info(self, first_episodes: bool = False) -> InfoTotals:
        """Over the episodes that ended since the last call, or only those that `reset` began."""
        return {}

    def state_dict(self) -> dict[str, Any] | None:
        """A copy of all state, as CPU tensors, or None for environments that cannot be saved."""
        return None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict()`, on whichever device it was taken."""
        raise TypeError("these environments have no saved state")

    def close(self) -> None:
        return None
