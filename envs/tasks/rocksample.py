"""RockSample: find the good rocks with a sensor that worsens with distance, then leave to the east."""

from collections.abc import Sequence

import numpy as np

from ..errors import UsageError
from ..layout import Layout
from .rules import OWN, PRIVILEGED, Integers, Numbers, Observation, Rules, below, rule, uniform
from .task import TIME_LIMIT, Task, integers, whole_number

# fmt: off
MAPS = {  # size: each rock's (row, column)
    5: ((0, 0), (2, 2), (1, 0), (4, 3), (2, 3)),
    7: ((1, 0), (5, 2), (2, 5), (3, 5), (2, 1), (5, 1), (4, 4), (0, 3)),
    11: ((3, 8), (0, 3), (10, 6), (0, 9), (5, 3), (4, 8), (5, 2), (10, 1), (4, 6), (8, 6), (9, 2)),
    15: ((11, 10), (4, 10), (5, 4), (14, 4), (11, 6), (11, 5), (13, 7), (2, 6), (14, 10), (1, 7), (5, 7),
         (6, 7), (9, 0), (3, 5), (5, 6)),
}
# fmt: on
HALF_EFFICIENCY_DISTANCE = 20

NORTH, EAST, SOUTH, WEST, SAMPLE, CHECK = range(6)  # CHECK + i checks rock i
SIZE, ROCKS, ONE_STEP, MAP = range(1, 5)  # settings; rock i is at MAP + 2i and the next entry
# GOOD and READ_GOOD hold one bit per rock. CHECKED is 1 + the rock that the last action checked, or 0.
ROW, COLUMN, GOOD, READ_GOOD, CHECKED, STATE_SIZE = range(OWN, OWN + 6)


@rule
def begin(state: Integers, settings: Integers, tables: Numbers) -> None:
    state[ROW] = below(state, settings[SIZE])
    state[COLUMN] = below(state, settings[SIZE] - 1)
    state[GOOD] = below(state, 1 << settings[ROCKS])


@rule
def advance(state: Integers, settings: Integers, tables: Numbers, action: int) -> tuple[float, bool]:
    row, column, last = state[ROW], state[COLUMN], settings[SIZE] - 1
    state[CHECKED] = 0
    if action >= CHECK:
        rock = action - CHECK
        down, across = settings[MAP + 2 * rock] - row, settings[MAP + 2 * rock + 1] - column
        truthful = uniform(state) < tables[down * down + across * across]
        state[CHECKED] = 1 + rock
        state[READ_GOOD] &= ~(1 << rock)
        state[READ_GOOD] |= (state[GOOD] if truthful else ~state[GOOD]) & (1 << rock)
    elif action == SAMPLE:
        for rock in range(settings[ROCKS]):
            if settings[MAP + 2 * rock] == row and settings[MAP + 2 * rock + 1] == column:
                reward = 10.0 if state[GOOD] >> rock & 1 else -10.0
                state[GOOD] &= ~(1 << rock)
                state[READ_GOOD] &= ~(1 << rock)
                return reward, False
    else:
        state[ROW] = min(max(row + int(action == SOUTH) - int(action == NORTH), 0), last)
        state[COLUMN] = max(column + int(action == EAST) - int(action == WEST), 0)
        if state[COLUMN] == last:
            return 10.0, True
    return 0.0, False


@rule
def observe(state: Integers, settings: Integers, observation: Observation) -> None:
    size = settings[SIZE]
    observation[state[ROW]] = 1
    observation[size + state[COLUMN]] = 1
    if settings[PRIVILEGED] or not settings[ONE_STEP]:
        shown = state[GOOD] if settings[PRIVILEGED] else state[READ_GOOD]
        for rock in range(settings[ROCKS]):
            observation[2 * size + rock] = shown >> rock & 1
    elif state[CHECKED]:
        rock = state[CHECKED] - 1
        observation[2 * size + rock] = 1 if state[READ_GOOD] >> rock & 1 else -1


RULES = Rules("rocksample", begin, advance, observe)


def _checked_map(rocks: Sequence[Sequence[int]], size: int) -> list[tuple[int, int]]:
    count = len(MAPS[size])
    wanted = f"rocks must be a list of {count} different [row, column] pairs"
    try:
        pairs = [(row, column) for row, column in rocks]
    except (TypeError, ValueError):
        raise UsageError(f"{wanted}, not {rocks!r}.") from None
    cells = [
        (whole_number("A rock's row", row, 0, size - 1), whole_number("A rock's column", column, 0, size - 2))
        for row, column in pairs
    ]
    if not len(cells) == len(set(cells)) == count:
        raise UsageError(f"{wanted}; it has {len(cells)}, of which {len(set(cells))} differ.")
    return cells


def make(
    size: int,
    *,
    readings: str = "persistent",
    rocks: Sequence[Sequence[int]] | None = None,
    privileged: bool = False,
    max_steps: int = TIME_LIMIT,
) -> Task:
    if readings not in ("persistent", "one_step"):
        raise UsageError(f"readings must be 'persistent' or 'one_step', not {readings!r}.")
    cells = MAPS[size] if rocks is None else _checked_map(rocks, size)
    one_step = readings == "one_step"
    distances = np.sqrt(np.arange(2 * size * size))
    return Task(
        RULES,
        discount=0.99,
        layout=Layout(features=2 * size + len(cells), choices=(CHECK + len(cells),)),
        state_parts={"row": (size,), "column": (size,), "rocks": (len(cells),)},
        state_size=STATE_SIZE,
        max_steps=max_steps,
        settings=integers(privileged, size, len(cells), one_step, *np.ravel(cells)),
        # The sensor's accuracy by squared distance. A table keeps the devices' own roundings out of it.
        tables=(1 + 2 ** (-distances / HALF_EFFICIENCY_DISTANCE)) / 2,
        bounds=(-1.0 if one_step and not privileged else 0.0, 1.0),
    )
