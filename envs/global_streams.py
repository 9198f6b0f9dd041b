"""The global random streams of Python, NumPy and torch, from which many environments draw."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def seed_global_streams(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    for generator in _torch_generators():
        generator.manual_seed(seed)


@contextmanager
def global_streams(seed: int) -> Iterator[None]:
    """Inside, they start from `seed`. Afterwards they go on as if nothing had been drawn."""
    python, numpy = random.getstate(), np.random.get_state()
    generators = [(generator, generator.get_state()) for generator in _torch_generators()]
    seed_global_streams(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        for generator, state in generators:
            generator.set_state(state)


def _torch_generators() -> list[Any]:
    """Without importing torch or starting CUDA."""
    if not (torch := sys.modules.get("torch")):
        return []
    return [torch.default_generator, *(torch.cuda.default_generators if torch.cuda.is_initialized() else ())]
