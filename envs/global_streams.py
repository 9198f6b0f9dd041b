"""The global random streams of Python, NumPy and torch, from which many environments draw."""

import random
import sys
from contextlib import ExitStack
from typing import Any

import numpy as np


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


def _torch_generators() -> list[Any]:
    """Without importing torch or starting CUDA."""
    if not (torch := sys.modules.get("torch")):
        return []
    return [torch.default_generator, *(torch.cuda.default_generators if torch.cuda.is_initialized() else ())]
