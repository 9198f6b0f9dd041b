"""A built-in task's step within a replay."""

from typing import Any

from torch import Tensor

from ..selection import digest
from .recording import Launch, as_it_is, current

# The `digest` of each method that `CpuBatch.step_in_c` stands in for. Once edited, they run as they are.
WRITTEN_FOR = {"step": "88967189", "_run": "a99ddb35"}


def step_of(batch: Any, actions: Tensor) -> Any:
    """`batch.step(actions)`. As a launch, it lets a replay take all a rollout's steps without Python."""
    offered = current.note and getattr(batch, "step_in_c", None)
    if not offered or any(digest(getattr(batch, name)) != known for name, known in WRITTEN_FOR.items()):
        return as_it_is(batch.step, actions)
    function, arguments = batch.step_in_c(actions := actions.long().contiguous())
    launch = Launch(function, len(actions), 1, 0, arguments, numbers=(0, 1))
    return as_it_is(batch.step, actions, replayed=launch)
