"""What a task's rules are written with: one row of integers as the state, and its random stream."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Numbers = NDArray[np.float64]
Observation = NDArray[np.float32]
Mask = NDArray[np.bool_]
Function = TypeVar("Function", bound=Callable[..., Any])

# Every state opens with its random stream and the episode's step count. A task's fields start at OWN.
STREAM, STEPS, OWN = range(3)

# Every task's settings open with PRIVILEGED, which is 0, 1, or TRUE_STATE, which may show more still.
PRIVILEGED, TRUE_STATE = 0, 2

# The stream is SplitMix64, in exact arithmetic, so a seed gives the same episodes on every device.
# Unsigned throughout: numba turns a mix of signed and unsigned integers into floats.
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_FACTOR = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_FACTOR = np.uint64(0x94D049BB133111EB)

RULE_FUNCTIONS: list[Callable[..., Any]] = []


def rule(function: Function) -> Function:
    """Mark a function as callable from compiled code, on the CPU and the GPU. It stays plain Python.

    A rule works on scalars and on the arrays that it is given. It allocates nothing and raises nothing.
    """
    RULE_FUNCTIONS.append(function)
    return function


@rule
def uniform(state: Integers) -> float:
    """A number in [0, 1)."""
    bits = np.uint64(state[STREAM]) + _INCREMENT
    state[STREAM] = np.int64(bits)
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_FACTOR
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_FACTOR
    bits ^= bits >> np.uint64(31)
    return float(bits >> np.uint64(11)) * 2.0**-53


@rule
def below(state: Integers, count: int) -> int:
    """One of 0, ..., count - 1."""
    return int(uniform(state) * count)


@rule
def no_mask(state: Integers, mask: Mask) -> None:
    """For tasks in which every action is always legal."""


class Rules(NamedTuple):
    """The functions that define a task. One compilation of them serves all its sizes and options."""

    name: str
    # (state, settings, tables): draw an episode's first state. The task's fields arrive as zeros.
    begin: Callable[[Integers, Integers, Numbers], None]
    # (state, settings, tables, action) -> (reward, terminated). STEPS already counts this step.
    advance: Callable[[Integers, Integers, Numbers, int], tuple[float, bool]]
    # (state, settings, observation): fill in a vector of zeros. Must not draw from the stream.
    observe: Callable[[Integers, Integers, Observation], None]
    # (state, mask): write which actions are legal.
    allow: Callable[[Integers, Mask], None] = no_mask
