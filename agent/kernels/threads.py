"""The CPU threads that help the compiled kernels. Their number changes no bit of a result."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

# The control block's words. From QUEUES on each thread has a queue of jobs, on cache lines of its own.
SCRATCH, SCRATCH_BYTES, THREADS, OPEN, YIELD, SLEEP = range(6)
QUEUES = QUEUE = 32


def _aligned_words(count: int) -> Any:
    """Zeros that begin on a cache line."""
    memory = ctypes.create_string_buffer(8 * count + 64)
    return (ctypes.c_int64 * count).from_buffer(memory, -ctypes.addressof(memory) % 64)


class Pool(threading.local):
    """One calling thread's workers, which start at its first launch, and scratch memory for them all."""

    def __init__(self) -> None:
        self.size = 1
        self._control = _aligned_words(QUEUES + QUEUE)
        self._workers: list[threading.Thread] = []

    def ready(self, scratch_bytes: int, serve: Callable[..., None]) -> Any:
        control = self._control
        if scratch_bytes > control[SCRATCH_BYTES]:
            self._scratch = _aligned_words(self.size * scratch_bytes // 8)
            control[SCRATCH], control[SCRATCH_BYTES] = ctypes.addressof(self._scratch), scratch_bytes
        if self.size > 1 and not self._workers:
            system = ctypes.CDLL(None)
            for word, function in (YIELD, system.sched_yield), (SLEEP, system.usleep):
                control[word] = ctypes.cast(function, ctypes.c_void_p).value or 0
            control[OPEN], control[THREADS] = 1, self.size
            for index in range(1, self.size):
                self._workers.append(threading.Thread(target=serve, args=(control, index), daemon=True))
                self._workers[-1].start()
        return control

    def resize(self, size: int) -> None:
        self._control[OPEN] = 0
        while self._workers:
            self._workers.pop().join()
        self.size = size if os.name == "posix" else 1
        self._control = _aligned_words(QUEUES + self.size * QUEUE)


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
