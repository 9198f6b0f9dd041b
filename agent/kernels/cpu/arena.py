"""Lets one intermediate result take the place of another, so that a run of launches stays in the cache."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..replay.record import TooLargeError
from ..replay.recording import Launch
from .launch import MAX_ARGUMENTS

LINE_BYTES = 64
MOST_BYTES_EACH = 2**26


class Arena(NamedTuple):
    launches: list[Launch]  # in which a moved address has become an offset into the arena
    shares: np.ndarray  # [launch, argument]: the bytes that the result there has in the arena, or 0
    size: int


def arena_for(launches: Sequence[Launch], members: int, parts: int) -> Arena:
    """Room for one of `parts` equal shares of each result that has been freed since it was recorded."""
    uses = defaultdict(list)
    for index, launch in enumerate(launches):
        for place, result in enumerate(launch.results):
            if result and result.storage() is None:
                uses[result].append((index, place))

    arguments, size = [list(launch.arguments) for launch in launches], 0
    shares = np.zeros((len(launches), MAX_ARGUMENTS), np.int64)
    # Only equal sizes share a slot. Where threads divide the rows, each then keeps to its own memory.
    last_uses: dict[int, dict[int, int]] = defaultdict(dict)
    for result, cells in uses.items():
        share = result.size // parts
        slots = last_uses[share]
        free = [(last, offset) for offset, last in slots.items() if last < cells[0][0]]
        if not free:
            free, size = [(0, size)], size + share + -share % LINE_BYTES
        slots[offset := max(free)[1]] = cells[-1][0]
        for index, place in cells:
            arguments[index][place] += offset - result.start
            shares[index, place] = share
    if sum(share * len(slots) for share, slots in last_uses.items()) * parts > MOST_BYTES_EACH * members:
        raise TooLargeError
    moved = [each._replace(arguments=tuple(own)) for each, own in zip(launches, arguments, strict=True)]
    return Arena(moved, shares, size)
