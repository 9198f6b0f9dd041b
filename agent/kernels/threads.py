"""The CPU threads that help the compiled kernels. Their number changes no bit of a result."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

# The words through which the threads meet. From DESKS on each has a desk, far from the others' cache lines.
SCRATCH, SCRATCH_BYTES, THREADS, OPEN, YIELD, SLEEP = range(6)
DESKS = DESK = 32
_ALIGNMENT = 64


class Pool(threading.local):
    """One calling thread's helpers, which start at its first launch, and scratch memory for them all."""

    def __init__(self) -> None:
        self.size = 1
        self._board = self._blank_board()
        self._helpers: list[threading.Thread] = []

    def _blank_board(self) -> Any:
        words = DESKS + self.size * DESK
        memory = ctypes.create_string_buffer(8 * words + _ALIGNMENT)
        return (ctypes.c_int64 * words).from_buffer(memory, -ctypes.addressof(memory) % _ALIGNMENT)

    def ready(self, scratch_bytes: int, serve: Callable[..., None]) -> Any:
        board = self._board
        if scratch_bytes > board[SCRATCH_BYTES]:
            self._scratch = ctypes.create_string_buffer(self.size * scratch_bytes + _ALIGNMENT)
            board[SCRATCH] = -(-ctypes.addressof(self._scratch) // _ALIGNMENT) * _ALIGNMENT
            board[SCRATCH_BYTES] = scratch_bytes
        if self.size > 1 and not self._helpers:
            system = ctypes.CDLL(None)
            for word, function in (YIELD, system.sched_yield), (SLEEP, system.usleep):
                board[word] = ctypes.cast(function, ctypes.c_void_p).value or 0
            board[OPEN], board[THREADS] = 1, self.size
            for index in range(1, self.size):
                self._helpers.append(threading.Thread(target=serve, args=(board, index), daemon=True))
                self._helpers[-1].start()
        return board

    def resize(self, size: int) -> None:
        self._board[OPEN] = 0
        while self._helpers:
            self._helpers.pop().join()
        self.size = size if os.name == "posix" else 1
        self._board = self._blank_board()


pool = Pool()


@contextmanager
def using_threads(count: int, for_torch: bool) -> Iterator[None]:
    """Give the threads to torch's own operations or to the kernels. Two sets would compete for the cores."""
    before = torch.get_num_threads(), pool.size
    torch.set_num_threads(count if for_torch else 1)
    pool.resize(1 if for_torch else count)
    try:
        yield
    finally:
        torch.set_num_threads(before[0])
        pool.resize(before[1])
