"""The global random streams of Python, NumPy and torch, from which many environments draw."""

import os
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

_fork_seed: list[int] = []  # empty outside `forks_seeded`


def seed_global_streams(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    for generator in _torch_generators():
        generator.manual_seed(seed)


def global_streams(seed: int) -> ExitStack:
    """For a `with` block, in which they start from `seed`. Afterwards they go on as if nothing was drawn."""
    # Not a generator, which the garbage collector would finish at any moment if a batch were left open.
    stack = ExitStack()
    stack.callback(random.setstate, random.getstate())
    stack.callback(np.random.set_state, np.random.get_state())
    for generator in _torch_generators():
        stack.callback(generator.set_state, generator.get_state())
    seed_global_streams(seed)
    return stack


@contextmanager
def forks_seeded() -> Iterator[None]:
    """A process forked inside starts from a seed drawn here, and not from the same state as its siblings."""
    _fork_seed.append(0)
    try:
        yield
    finally:
        _fork_seed.clear()


def _draw_fork_seed() -> None:
    if _fork_seed:
        _fork_seed[0] = random.getrandbits(32)


def _use_fork_seed() -> None:
    if _fork_seed:
        seed_global_streams(_fork_seed.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_draw_fork_seed, after_in_child=_use_fork_seed)


def _torch_generators() -> list[Any]:
    """Without importing torch or starting CUDA."""
    if not (torch := sys.modules.get("torch")):
        return []
    return [torch.default_generator, *(torch.cuda.default_generators if torch.cuda.is_initialized() else ())]
