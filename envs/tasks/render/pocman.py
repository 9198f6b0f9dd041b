"""PocMan's maze. Ghosts turn blue while a pill lasts."""

from ..pocman import (
    CELLS,
    COLUMNS,
    FRIGHT,
    GHOST,
    GHOSTS,
    LAST_ACTION,
    MEALS,
    OPEN,
    PELLETS,
    PILLS,
    PLAYER,
    ROWS,
    has_pellet,
)
from ..rules import Integers
from ..task import Task
from .canvas import BACKGROUND, BLUE, GREEN, ORANGE, RED, SQUARE, WHITE, YELLOW, Canvas

_WALL, _PELLET = "#2c47a8", "#f3d9b8"
_GHOST_COLOURS = (RED, "#ff9ad5", GREEN, ORANGE)
_FACING = (270, 180, 90, 0)  # degrees, by action
_SKIRT = [(-0.05, -0.4), (0.45, -0.4), (0.28, -0.2), (0.45, 0), (0.28, 0.2), (0.45, 0.4), (-0.05, 0.4)]


def caption(task: Task, state: Integers) -> tuple[str, str]:
    power = f", power {state[FRIGHT]}" if state[FRIGHT] else ""
    return "PocMan", f"pellets {PELLETS - state[MEALS]}{power}"


def text(task: Task, state: Integers) -> list[str]:
    signs = [".o"[PILLS[cell]] if has_pellet(state, cell) else "# "[OPEN[cell]] for cell in range(CELLS)]
    signs[state[PLAYER]] = "@"
    for cell in state[GHOST : GHOST + GHOSTS]:
        signs[cell] = "g" if state[FRIGHT] else "G"
    return ["".join(signs[start : start + COLUMNS]) for start in range(0, CELLS, COLUMNS)]


def picture(task: Task, state: Integers) -> Canvas:
    canvas = Canvas(ROWS, COLUMNS, SQUARE)
    walls = {divmod(cell, COLUMNS) for cell in range(CELLS) if not OPEN[cell]}
    for row, column in walls:
        # One rounded box over each run of one, two or four wall cells joins them into smooth shapes.
        for down, across in ((0, 0), (0, 1), (1, 0), (1, 1)):
            if {(row + down, column), (row, column + across), (row + down, column + across)} <= walls:
                canvas.box(row + down / 2, column + across / 2, _WALL, 0.6 + down, 0.6 + across, bend=0.25)
    for cell in range(CELLS):
        if has_pellet(state, cell):
            canvas.disc(*divmod(cell, COLUMNS), _PELLET, 0.55 if PILLS[cell] else 0.2)
    facing = _FACING[state[LAST_ACTION]]
    row, column = divmod(state[PLAYER], COLUMNS)
    canvas.sector(row, column, YELLOW, 1.0, facing + 35, facing - 35)
    for cell, own_colour in zip(state[GHOST : GHOST + GHOSTS], _GHOST_COLOURS, strict=True):
        row, column = divmod(cell, COLUMNS)
        colour = BLUE if state[FRIGHT] else own_colour
        canvas.disc(row - 0.05, column, colour, 0.8)
        canvas.polygon(row, column, colour, _SKIRT)
        for side in (-0.16, 0.16):
            canvas.disc(row - 0.08, column + side, WHITE, 0.26)
            canvas.disc(row - 0.06, column + side, BACKGROUND, 0.12)
    return canvas
