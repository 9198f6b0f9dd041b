"""How work that torch does not see gets into a recording."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

Result = TypeVar("Result")


class Launch(NamedTuple):
    """Calls of the C function `f(job, scratch, *arguments)` on the CPU, for jobs 0 to `jobs` − 1."""

    function: int
    jobs: int
    threads: int
    scratch_floats: int
    arguments: tuple[int, ...]
    alive: Any = None  # what it reaches through addresses that are not among its arguments


class _Current(threading.local):
    steps: list[Any] | None = None


current = _Current()


def note(step: Any) -> None:
    if current.steps is not None:
        current.steps.append(step)


def as_it_is(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function that a replay must call too. It has to return the same tensors every time."""
    steps, current.steps = current.steps, None
    try:
        return function(*arguments)
    finally:
        current.steps = steps
        note(partial(function, *arguments))


def step_of(batch: Any, actions: Tensor) -> Any:
    """`batch.step(actions)`. As a launch, it lets a replay take all a rollout's steps without Python."""
    if current.steps is None or not getattr(batch, "step_in_c", None):
        return as_it_is(batch.step, actions)
    actions = actions.long().contiguous()
    answer, (function, arguments) = as_it_is(batch.step, actions), batch.step_in_c(actions)
    current.steps[-1] = Launch(function, len(actions), 1, 0, arguments)
    return answer
