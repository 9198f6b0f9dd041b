"""Two ways to run a replay's launches: the threads share out the members, or the jobs of each launch."""

import ctypes
from collections.abc import Sequence

import numpy as np
import torch

from ..replay.recording import Launch
from .arena import arena_for
from .launch import FUNCTION, HEADER, JOBS, MAX_ARGUMENTS, WORDS, Kernel, Launches, call
from .simd import Floats, Words, address_of, as_words

ARGUMENT_FLOATS = 48  # whole cache lines for a launch's arguments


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
