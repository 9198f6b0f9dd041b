"""How work that torch does not see gets into a recording."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from .results import Result

Answer = TypeVar("Answer")


class Launch(NamedTuple):
    """Calls of the C function `f(job, scratch, *arguments)` on the CPU, for jobs 0 to `jobs` − 1."""

    function: int
    jobs: int
    threads: int
    scratch_floats: int
    arguments: tuple[int, ...]
    alive: Any = None  # what it reaches through addresses that are not among its arguments
    numbers: tuple[int, ...] = ()  # which arguments are not addresses
    results: tuple[Result | None, ...] = ()  # in a recording, what each argument points into


class _Current(threading.local):
    note: Callable[[Any], None] | None = None


current = _Current()


def note(step: Any) -> None:
    """`step` is a launch, a call, or a tensor that a kernel is about to read."""
    if current.note:
        current.note(step)


def as_it_is(function: Callable[..., Answer], *arguments: Any, replayed: Launch | None = None) -> Answer:
    """Call a function that a replay must call too. It has to return the same tensors every time."""
    noting, current.note = current.note, None
    try:
        return function(*arguments)
    finally:
        current.note = noting
        note(replayed or partial(function, *arguments))
