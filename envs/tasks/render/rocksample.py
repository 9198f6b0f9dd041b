"""RockSample. Green rocks are good, and a line shows the last check, coloured by its reading."""

from collections.abc import Iterator

from ..rocksample import CHECKED, COLUMN, GOOD, MAP, READ_GOOD, ROCKS, ROW, SIZE
from ..rules import Integers
from ..task import Task
from .canvas import BACKGROUND, BLUE, FLOOR, GREEN, RED, SQUARE, Canvas

_OUTLINE = [(-0.36, -0.12), (-0.3, 0.22), (0.0, 0.4), (0.32, 0.28), (0.35, -0.22), (-0.04, -0.4)]
_EXIT = "#1d3a5c"


def _rocks(task: Task, state: Integers) -> Iterator[tuple[int, int, bool]]:
    for rock, (row, column) in enumerate(task.settings[MAP:].reshape(-1, 2)):
        yield row, column, bool(state[GOOD] >> rock & 1)


def caption(task: Task, state: Integers) -> tuple[str, str]:
    good = int(state[GOOD]).bit_count()
    return f"RockSample({task.settings[SIZE]},{task.settings[ROCKS]})", f"good rocks {good}"


def text(task: Task, state: Integers) -> list[str]:
    size = task.settings[SIZE]
    grid = [[*"." * (size - 1), ">"] for _ in range(size)]
    for row, column, good in _rocks(task, state):
        grid[row][column] = "G" if good else "b"
    grid[state[ROW]][state[COLUMN]] = "@"
    return [" ".join(line) for line in grid]


def picture(task: Task, state: Integers) -> Canvas:
    size = task.settings[SIZE]
    canvas = Canvas(size, size, SQUARE)
    for row in range(size):
        for column in range(size):
            canvas.box(row, column, FLOOR if column < size - 1 else _EXIT)
        canvas.polygon(row, size - 1, BLUE, [(-0.17, -0.1), (0, 0.16), (0.17, -0.1)])
    for rock, (row, column, good) in enumerate(_rocks(task, state)):
        if state[CHECKED] == 1 + rock:
            reading = GREEN if state[READ_GOOD] >> rock & 1 else RED
            canvas.line((state[ROW], state[COLUMN]), (row, column), reading)
        canvas.polygon(row, column, GREEN if good else RED, _OUTLINE)
        canvas.label(row, column, BACKGROUND, str(rock), 0.38)
    canvas.agent(state[ROW], state[COLUMN], 0.55)
    return canvas
