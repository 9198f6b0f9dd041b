"""Lets one intermediate result take the place of another, so that a run of launches stays in the cache."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..replay.recording import Launch
from .launch import MAX_ARGUMENTS

LINE_BYTES = 64


class Arena(NamedTuple):
    launches: list[Launch]  # in which a moved address has become an offset into the arena
    shares: np.ndarray  # [launch, argument]: the bytes that the result there has in the arena, or 0
    size: int


def arena_for(launches: Sequence[Launch], passing: dict[int, int], parts: int) -> Arena:
    """Room for one of `parts` equal shares of each result in `passing`, which has their sizes by address."""
    starts, uses = sorted(passing), defaultdict(list)
    for index, launch in enumerate(launches if passing else ()):
        for place, argument in enumerate(launch.arguments):
            start = starts[bisect.bisect(starts, argument) - 1]
            if start <= argument < start + passing[start]:
                uses[start].append((index, place))

    arguments, size = [list(launch.arguments) for launch in launches], 0
    shares = np.zeros((len(launches), MAX_ARGUMENTS), np.int64)
    # Only equal sizes share a slot. Where threads divide the rows, each then keeps to its own memory.
    last_uses: dict[int, dict[int, int]] = defaultdict(dict)
    for start, cells in uses.items():
        share = passing[start] // parts
        slots = last_uses[share]
        free = [(last, offset) for offset, last in slots.items() if last < cells[0][0]]
        if not free:
            free, size = [(0, size)], size + share + -share % LINE_BYTES
        slots[offset := max(free)[1]] = cells[-1][0]
        for index, place in cells:
            arguments[index][place] += offset - start
            shares[index, place] = share
    moved = [each._replace(arguments=tuple(own)) for each, own in zip(launches, arguments, strict=True)]
    return Arena(moved, shares, size)
