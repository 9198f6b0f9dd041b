"""The T-maze. The cue at the start points to the arm that pays."""

from ..rules import Integers
from ..task import Task
from ..tmaze import GOAL, LENGTH, NORTH, POSITION, SOUTH, TURNED
from .canvas import BACKGROUND, BLUE, FLOOR, GREEN, MUTED, ORANGE, RAISED, WIDE, Canvas

_MOST_CELLS = 17
_ARM_ROWS = {NORTH: 0, SOUTH: 2}


def _places(task: Task, state: Integers) -> tuple[list[int | None], int, int]:
    """The positions to show, with None for a stretch left out, and the agent's row and column among them."""
    junction, position = int(task.settings[LENGTH]) + 1, int(state[POSITION])
    shown: list[int | None] = [*range(min(junction + 1, _MOST_CELLS))]
    if junction >= _MOST_CELLS:
        first = min(max(position - _MOST_CELLS // 2, 0), junction + 1 - _MOST_CELLS)
        shown = [0, *range(first + 1, first + _MOST_CELLS - 1), junction]
        if shown[1] != 1:
            shown[1] = None
        if shown[-2] != junction - 1:
            shown[-2] = None
    return shown, _ARM_ROWS[state[TURNED] - 1] if state[TURNED] else 1, shown.index(position)


def caption(task: Task, state: Integers) -> tuple[str, str]:
    return f"T-maze({task.settings[LENGTH]})", f"position {state[POSITION]}"


def text(task: Task, state: Integers) -> list[str]:
    shown, row, column = _places(task, state)
    arms = [[*" " * (len(shown) - 1), "+" if arm == state[GOAL] else "-"] for arm in (NORTH, SOUTH)]
    grid = [arms[0], ["^v"[state[GOAL]], *("~" if place is None else "." for place in shown[1:])], arms[1]]
    grid[row][column] = "@"
    return ["".join(line) for line in grid]


def picture(task: Task, state: Integers) -> Canvas:
    shown, row, column = _places(task, state)
    canvas, last = Canvas(3, len(shown), WIDE), len(shown) - 1
    for index, place in enumerate(shown):
        if place is None:
            canvas.label(0.9, index, MUTED, "...", 0.7)
        else:
            canvas.box(1, index, RAISED if index == last else FLOOR)
    for arm, arm_row in _ARM_ROWS.items():
        pays = arm == state[GOAL]
        canvas.box(arm_row, last, GREEN if pays else FLOOR)
        canvas.label(arm_row, last, BACKGROUND if pays else MUTED, "+4" if pays else "-0.1", 0.38)
    tip = _ARM_ROWS[state[GOAL]] - 1
    cue = BLUE if state[GOAL] == NORTH else ORANGE
    canvas.box(1, 0, cue)
    canvas.polygon(1 + 0.85 * tip, 0, cue, [(0.22 * tip, 0), (-0.2 * tip, -0.28), (-0.2 * tip, 0.28)])
    canvas.agent(row, column)
    return canvas
