"""Battleship: the hidden fleet, with hits in red, misses in white and a ring round the last shot."""

import numpy as np

from ..battleship import CELLS, FLEET, HITS, LAST_SHOT, SHIP_CELLS, SHIPS, SHOTS, SIDE
from ..rules import STEPS, Integers
from ..task import Task
from .canvas import MUTED, RED, SQUARE, WHITE, YELLOW, Canvas

_SEA = "#173352"


def _board(state: Integers, field: int) -> Integers:
    return state[field : field + CELLS].reshape(SIDE, SIDE)


def caption(task: Task, state: Integers) -> tuple[str, str]:
    return "Battleship", f"hits {state[HITS]} of {SHIP_CELLS}"


def text(task: Task, state: Integers) -> list[str]:
    ships, shots = _board(state, SHIPS), _board(state, SHOTS)
    return [" ".join(line) for line in np.select([shots > 0, shots < 0, ships > 0], ["X", "o", "#"], ".")]


def picture(task: Task, state: Integers) -> Canvas:
    canvas = Canvas(SIDE, SIDE, SQUARE)
    for row, column in np.ndindex(SIDE, SIDE):
        canvas.box(row, column, _SEA)
    for length in FLEET:
        cells = np.argwhere(_board(state, SHIPS) == length)
        (row, column), (height, width) = cells.mean(axis=0), np.ptp(cells, axis=0) + 0.74
        canvas.box(row, column, MUTED, height, width, bend=0.35)
    for (row, column), shot in np.ndenumerate(_board(state, SHOTS)):
        if shot:
            canvas.disc(row, column, RED if shot > 0 else WHITE, 0.5 if shot > 0 else 0.2)
    if state[STEPS]:
        canvas.ring(state[LAST_SHOT] // SIDE, state[LAST_SHOT] % SIDE, YELLOW, 0.8)
    return canvas
