"""From T, O and R statements to tables, in time linear in the file and the tables."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .model import Table

Pattern = tuple[int | None, ...]
"""One index per axis; None means all."""


class Statement(NamedTuple):
    values: Table | float | None  # a number, a row or a matrix over the last axes; None is the identity
    line: int | NDArray[np.int64]  # for a matrix, the line of each row


# The statements about one table, oldest first, and only the last with each pattern. Patterns with wildcards
# in the same places never overlap, so however long the file, a cell is written once per placement of them.
Statements = dict[Pattern, Statement]


def _cells(pattern: Iterable[int | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in pattern)


def fill(statements: Statements, shape: tuple[int, int, int]) -> tuple[Table, NDArray[np.int64]]:
    """A T or O table, and for each of its rows the line that last wrote to it (0 for none)."""
    table, lines = np.zeros(shape), np.zeros(shape[:2], np.int64)
    for pattern, (values, line) in statements.items():
        cells = _cells(pattern)
        table[cells] = np.eye(shape[1]) if values is None else values
        lines[cells[:2]] = line
    return table, lines


def _depends_on_observation(statements: Statements) -> bool:
    return any(at[3] is not None or isinstance(each.values, np.ndarray) for at, each in statements.items())


def reward_terms(statements: Statements, transition: Table, observation: Table) -> int:
    """How many terms `expected_reward` sums one start state at a time."""
    actions, _, observations = observation.shape
    states = list({state for _, state, _, _ in statements if state is not None})
    arrivals = int(np.count_nonzero(transition.max(axis=0)[states]))
    return actions * arrivals * (observations if _depends_on_observation(statements) else 1)


def expected_reward(statements: Statements, transition: Table, observation: Table) -> Table:
    """r(s,a) = Σ T(s'|s,a) O(o|a,s') R(a,s,s',o), as [S, A], without the four-index table.

    Statements about every s share one [A, S', O] table. A state with statements of its own gets a copy of the
    rows that it can reach, in which the newer statement wins each cell.
    """
    if not _depends_on_observation(statements):
        observation = np.ones((*observation.shape[:2], 1))
    shared, shared_order = np.zeros(observation.shape), np.zeros(observation.shape, np.int32)
    by_state: dict[int, list[Any]] = defaultdict(list)
    for order, ((action, state, arrival, seen), (values, _)) in enumerate(statements.items(), 1):
        if state is None:
            cells = _cells((action, arrival, seen))
            shared[cells], shared_order[cells] = values, order
        else:
            by_state[state].append((action, arrival, seen, values, order))

    reward = np.einsum("ast,at->sa", transition, np.einsum("ato,ato->at", observation, shared))
    for state, own in by_state.items():
        reached = np.flatnonzero(transition[:, state].any(axis=0))
        row_of = dict(zip(reached.tolist(), range(len(reached)), strict=True))
        block, block_order = shared[:, reached], shared_order[:, reached]
        for action, arrival, seen, values, order in own:
            if arrival is not None and arrival not in row_of:
                continue
            cells = _cells((action, None if arrival is None else row_of[arrival], seen))
            new: Any = values[reached] if isinstance(values, np.ndarray) and values.ndim == 2 else values
            block[cells] = np.where(block_order[cells] < order, new, block[cells])
        on_arrival = np.einsum("ato,ato->at", observation[:, reached], block)
        reward[state] = np.einsum("at,at->a", transition[:, state, reached], on_arrival)
    return reward
