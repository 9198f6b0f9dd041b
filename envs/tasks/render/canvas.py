"""Smooth shapes on a captioned frame, placed in the units of a task's grid."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

BACKGROUND, FLOOR, RAISED, MUTED, WHITE = "#11151f", "#222a3b", "#39455f", "#8e9ab3", "#eef2f8"
BLUE, GREEN, YELLOW, ORANGE, RED = "#4c9ff0", "#3ecf8e", "#ffd34e", "#ff9f45", "#f0605d"

WIDTH, SQUARE, WIDE = 512, 544, 256  # pixels: every frame's width, and the two heights
_CAPTION, _MARGIN = 48, 16
_OVERSAMPLING = 3  # Pillow does not smooth edges, so shapes are drawn large and scaled down.


@functools.cache
def _font(pixels: int) -> Any:
    return ImageFont.load_default(max(pixels, 1))


class Canvas:
    """Positions are (row, column), with whole numbers at the centres of cells. Sizes are in cells."""

    def __init__(self, rows: float, columns: float, height: int) -> None:
        self._image = Image.new("RGB", (WIDTH * _OVERSAMPLING, height * _OVERSAMPLING), BACKGROUND)
        self._draw = ImageDraw.Draw(self._image)
        room = height - _CAPTION - _MARGIN
        cell = min(room / rows, (WIDTH - 2 * _MARGIN) / columns)
        self._left = (WIDTH - cell * (columns - 1)) / 2 * _OVERSAMPLING
        self._top = (_CAPTION + (room - cell * (rows - 1)) / 2) * _OVERSAMPLING
        self._cell = cell * _OVERSAMPLING

    def _point(self, row: float, column: float) -> tuple[int, int]:
        return round(self._left + column * self._cell), round(self._top + row * self._cell)

    def _bounds(self, row: float, column: float, height: float, width: float) -> list[tuple[int, int]]:
        return [self._point(row + side * height / 2, column + side * width / 2) for side in (-1, 1)]

    def box(
        self,
        row: float,
        column: float,
        colour: str,
        height: float = 0.92,
        width: float = 0.92,
        bend: float = 0.12,
    ) -> None:
        self._draw.rounded_rectangle(self._bounds(row, column, height, width), int(bend * self._cell), colour)

    def disc(self, row: float, column: float, colour: str, size: float) -> None:
        self._draw.ellipse(self._bounds(row, column, size, size), colour)

    def ring(self, row: float, column: float, colour: str, size: float) -> None:
        self._draw.ellipse(self._bounds(row, column, size, size), outline=colour, width=3 * _OVERSAMPLING)

    def sector(self, row: float, column: float, colour: str, size: float, start: float, end: float) -> None:
        """Angles are in degrees, clockwise from the right."""
        self._draw.pieslice(self._bounds(row, column, size, size), start, end, colour)

    def polygon(self, row: float, column: float, colour: str, corners: Sequence[tuple[float, float]]) -> None:
        self._draw.polygon([self._point(row + down, column + across) for down, across in corners], colour)

    def line(self, start: tuple[float, float], end: tuple[float, float], colour: str) -> None:
        self._draw.line([self._point(*start), self._point(*end)], colour, 2 * _OVERSAMPLING)

    def label(self, row: float, column: float, colour: str, words: str, size: float) -> None:
        self._draw.text(self._point(row, column), words, colour, _font(round(size * self._cell)), anchor="mm")

    def agent(self, row: float, column: float, size: float = 0.6) -> None:
        self.disc(row, column, BACKGROUND, size * 1.15)
        self.disc(row, column, YELLOW, size)
        for side in (-1, 1):
            self.disc(row - 0.08 * size, column + 0.18 * side * size, BACKGROUND, 0.16 * size)

    def finish(self, title: str, status: str) -> NDArray[np.uint8]:
        baseline, margin = 32 * _OVERSAMPLING, _MARGIN * _OVERSAMPLING
        self._draw.text((margin, baseline), title, WHITE, _font(21 * _OVERSAMPLING), anchor="ls")
        right = self._image.width - margin
        self._draw.text((right, baseline), status, MUTED, _font(15 * _OVERSAMPLING), anchor="rs")
        return np.array(self._image.reduce(_OVERSAMPLING))
