"""The loop that applies a task's rules to many environments, which `cpu` and `cuda` compile."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .rules import STEPS, Integers, Mask, Numbers, Observation, Rules, rule
from .task import Task

Kernel = Callable[..., None]

# What one call does. Gymnasium's environments STEP; a batch also resets those that have just ended.
RESET, STEP, STEP_AND_RESET = range(3)


class Slots(NamedTuple):
    """The arrays that a kernel writes, with one row per environment."""

    states: Any
    observations: Any
    successors: Any
    rewards: Any
    terminated: Any
    truncated: Any
    masks: Any


def allocate(task: Task, count: int) -> Slots:
    size = task.layout.observation_size
    return Slots(
        states=np.zeros((count, task.state_size), np.int64),
        observations=np.zeros((count, size), np.float32),
        successors=np.zeros((count, size), np.float32),
        rewards=np.zeros(count, np.float32),
        terminated=np.zeros(count, np.bool_),
        truncated=np.zeros(count, np.bool_),
        masks=np.ones((count, task.layout.choices[0]), np.bool_),
    )


@rule
def _clear(entries: Any, start: int) -> None:
    for entry in range(start, len(entries)):
        entries[entry] = 0


@rule
def _copy(source: Observation, target: Observation) -> None:
    # Four reads at a time: the arrays might overlap, so a GPU would wait for each read before the next.
    whole = len(source) // 4 * 4
    for at in range(0, whole, 4):
        four = source[at], source[at + 1], source[at + 2], source[at + 3]
        target[at], target[at + 1], target[at + 2], target[at + 3] = four
    for at in range(whole, len(source)):
        target[at] = source[at]


def build_kernel(rules: Rules, share: Callable[[], tuple[int, int]]) -> Kernel:
    """The uncompiled loop. `share` gives the first environment and the stride of the calling thread."""
    name, begin, advance, observe, allow = rules

    def kernel(
        mode: int,
        actions: Integers,
        max_steps: int,
        settings: Integers,
        tables: Numbers,
        states: Integers,
        observations: Observation,
        successors: Observation,
        rewards: Observation,
        terminated: Mask,
        truncated: Mask,
        masks: Mask,
    ) -> None:
        first, stride = share()
        for slot in range(first, len(states), stride):
            state, observation, successor = states[slot], observations[slot], successors[slot]
            reward, over, late = 0.0, False, False
            if mode != RESET:
                # Nothing checks bounds in compiled code, so a wild action must not become an index.
                action = min(max(actions[slot], 0), masks.shape[1] - 1)
                state[STEPS] += 1
                reward, over = advance(state, settings, tables, action)
                late = state[STEPS] >= max_steps
                _clear(successor, 0)
                observe(state, settings, successor)
            if mode == RESET or (mode == STEP_AND_RESET and (over or late)):
                _clear(state, STEPS)
                begin(state, settings, tables)
                _clear(observation, 0)
                observe(state, settings, observation)
            else:
                _copy(successor, observation)
            if mode == RESET:
                _copy(observation, successor)
            rewards[slot], terminated[slot], truncated[slot] = reward, over, late
            allow(state, masks[slot])

    # numba names cache files after the function and watches only this file for edits. This name gives
    # each task and device its own files, and retires them when any rule changes.
    kernel.__qualname__ = f"{name}_{share.__name__.strip('_')}_{_source_digest()}"
    return kernel


@functools.cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:16]
