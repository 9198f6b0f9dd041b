"""A tabular model: one tile per state and per observation, with the present ones lit."""

import math
from collections.abc import Iterator

from ..rules import Integers
from ..tabular import BLIND_START, HIDDEN, SEEN, STATES, SYMBOLS
from ..task import Task
from .canvas import BLUE, FLOOR, MUTED, WIDE, YELLOW, Canvas


def _panels(task: Task, state: Integers) -> Iterator[tuple[str, str, int, int]]:
    """Heading, present name, present index and count."""
    yield "state", task.names["states"][state[HIDDEN]], state[HIDDEN], task.settings[STATES]
    symbols = task.settings[SYMBOLS] + task.settings[BLIND_START]
    yield "observation", task.names["observations"][state[SEEN]], state[SEEN], symbols


def caption(task: Task, state: Integers) -> tuple[str, str]:
    return "POMDP", ""


def text(task: Task, state: Integers) -> list[str]:
    return [f"{heading}: {name}" for heading, name, _, _ in _panels(task, state)]


def picture(task: Task, state: Integers) -> Canvas:
    canvas = Canvas(1, 2, WIDE)
    for panel, (heading, name, present, count) in enumerate(_panels(task, state)):
        colour = (YELLOW, BLUE)[panel]
        rows = math.ceil(math.sqrt(count / 2)) if count > 4 else 1
        columns = math.ceil(count / rows)
        pitch = min(0.6 / rows, 0.84 / columns, 0.35)
        for index in range(count):
            row, column = index // columns - (rows - 1) / 2, index % columns - (columns - 1) / 2
            fill, side = colour if index == present else FLOOR, 0.88 * pitch
            canvas.box(row * pitch, panel + column * pitch, fill, side, side, bend=0.12 * pitch)
        canvas.label(-0.42, panel, MUTED, heading, 0.083)
        canvas.label(0.4, panel, colour, name if len(name) <= 20 else f"{name[:17]}...", 0.09)
    return canvas
