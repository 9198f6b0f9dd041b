"""How far apart two cores are. A virtual machine's may move between chiplets from one second to the next."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from lambda_discrepancy.agent.kernels.cpu.launch import _atomic_read, _atomic_write
from lambda_discrepancy.agent.kernels.cpu.simd import as_words

TURNS = 200_000


@numba.njit("void(int64, int64)", nogil=True)
def _take_turns(address: int, first: int) -> None:
    for turn in range(first, TURNS, 2):
        while _atomic_read(as_words(address)) != turn:
            pass
        _atomic_write(as_words(address), turn + 1)


def nanoseconds(cores: Sequence[int]) -> int:
    """For one of two cores to see what the other has written."""
    word = np.zeros(1, np.int64)

    def play(first: int) -> None:
        os.sched_setaffinity(0, {cores[first]})
        _take_turns(word.ctypes.data, first)

    began = time.perf_counter()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(play, range(2)))
    return round(1e9 * (time.perf_counter() - began) / TURNS)
