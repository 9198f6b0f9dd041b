"""How many CPU threads work, and when.

The compiled kernels give the same bits on any number of threads. So they may follow the machine's load,
which torch's own operations may not, and those stay on one thread wherever they have little to do.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from agent.config import Config
from envs.layout import Layout

# Threads that can share one member's matrix products, and the multiply-adds that each needs to pay its way.
MOST_PER_MEMBER = 16
WORK_PER_THREAD = 1_500_000
# Trying the slower way again may cost one part in this many.
PATIENCE = 40


class Team(threading.local):
    """The kernels' threads. Threads that share their cores spend their time waiting for each other."""

    def __init__(self) -> None:
        self.reset(None)

    def reset(self, size: int | None) -> None:
        self.size = size  # None follows torch
        self.alone = False
        self._seconds = {False: 0.0, True: 0.0}  # per update, by `alone`
        self._spent = 0.0  # since the last change of way
        self._warm = False

    def threads(self) -> int:
        return 1 if self.alone else self.size or torch.get_num_threads()

    @contextmanager
    def timed(self) -> Iterator[None]:
        began, used = time.perf_counter(), time.process_time()
        yield
        self.note(time.perf_counter() - began, time.process_time() - used)

    def note(self, seconds: float, cpu_seconds: float) -> None:
        """Take in one update's times, and choose the faster way for the next: together or alone."""
        if self.size is None or self.size == 1 or not self._warm:
            self._warm = True  # the first update also makes the tapes
            return
        current, other = self.alone, not self.alone
        self._seconds[current] = (self._seconds[current] + seconds) / 2 if self._spent else seconds
        self._spent += seconds
        if not self.alone and cpu_seconds > 0.8 * self.size * seconds:  # every thread had a core
            return
        if self._spent > PATIENCE * (self._seconds[other] - self._seconds[current]):
            self.alone, self._spent = other, 0.0


team = Team()


def default_threads(config: Config, layout: Layout) -> int:
    """As many as the work can feed, up to torch's own choice."""
    rows = config.steps_per_update // min(config.minibatches, config.num_envs)
    work = rows * config.hidden_size * (3 * config.hidden_size + layout.observation_size)
    sharing = MOST_PER_MEMBER if layout.images else min(work // WORK_PER_THREAD, MOST_PER_MEMBER)
    return min(torch.get_num_threads(), max(config.population, sharing))


@contextmanager
def using_threads(count: int, kernels_only: bool) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1 if kernels_only else count)
    team.reset(count if kernels_only else None)
    try:
        yield
    finally:
        team.reset(None)
        torch.set_num_threads(before)
