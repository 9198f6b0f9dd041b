"""Two ways to run a replay's launches: the threads share out the members, or the jobs of each launch."""

import ctypes
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ..replay.record import TooLargeError
from ..replay.recording import Launch
from .launch import FUNCTION, HEADER, JOBS, MAX_ARGUMENTS, WORDS, Kernel, Launches, call
from .simd import Floats, Words, address_of, as_words

ARGUMENT_FLOATS = 48  # whole cache lines for a launch's arguments
LINE_BYTES = 64
MOST_BYTES_EACH = 2**26


class Arena(NamedTuple):
    """One intermediate result takes the place of another, so that a run of launches stays in the cache."""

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


@Kernel
def _follow(
    member: int, scratch: Floats, times: int, members: int, count: int, table: Words, shares: Words, size: int
) -> None:
    arena, spare = address_of(scratch), scratch + size // 4
    arguments, base = as_words(address_of(spare)), address_of(spare + ARGUMENT_FLOATS)
    for _ in range(times):
        for index in range(count):
            launch = table + index * WORDS
            for place in range(MAX_ARGUMENTS):
                # A kernel adds its member's offset, and so arrives at the one share that the arena has.
                share = shares[index * MAX_ARGUMENTS + place]
                arguments[place] = launch[HEADER + place] + (arena - member * share if share else 0)
            jobs = launch[JOBS] // members
            for job in range(member * jobs, (member + 1) * jobs):
                call(launch[FUNCTION], job, base, arguments)


class Chain(Launches):
    """A thread takes one member through all the launches, with the arena in its own scratch memory."""

    def __init__(self, launches: Sequence[Launch], members: int) -> None:
        arena = arena_for(launches, members, parts=members)
        followed = Launches(arena.launches)
        addresses = ctypes.addressof(followed.table), arena.shares.ctypes.data
        arguments = (1, members, followed.count, *addresses, arena.size)
        floats = arena.size // 4 + ARGUMENT_FLOATS + followed.scratch_floats
        super().__init__(
            [Launch(_follow.compiled.address, members, members, floats, arguments, (followed, arena.shares))]
        )

    def repeat(self, times: int) -> None:
        self.table[HEADER] = times  # the first argument of `_follow`
        self()


class Shared(Launches):
    """The threads share each launch's jobs, and one arena."""

    def __init__(self, launches: Sequence[Launch], members: int) -> None:
        arena = arena_for(launches, members, parts=1)
        super().__init__(arena.launches)
        self.memory = torch.empty(arena.size, dtype=torch.uint8, device="cpu")
        arguments = np.ctypeslib.as_array(self.table).reshape(-1, WORDS)[:, HEADER:]
        arguments[arena.shares > 0] += self.memory.data_ptr()
