"""Steps of the environments within a replay."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from ..selection import digest
from .recording import Launch, as_it_is, current
from .replay import Replay, Stateful

# The `digest` of each method that `CpuBatch.step_in_c` stands in for. Once edited, they run as they are.
WRITTEN_FOR = {"step": "88967189", "_run": "a99ddb35"}


class Stepping:
    """Repeats `record(*batch.step(act()))`: all in one replay, or else in one on either side of the step."""

    def __init__(
        self,
        replay: Callable[..., Replay],
        batch: Any,
        act: Callable[[], Tensor],
        record: Callable[..., None],
        state: Sequence[Stateful],
    ) -> None:
        self.batch = batch
        self.act, self.record = replay("policy", act, state), replay("rollout", record, state)
        self.whole = replay("rollout", lambda: record(*step_of(batch, act())), [*state, batch])

    def __call__(self, steps: int) -> None:
        if getattr(self.batch, "capturable", False):
            self.whole(times=steps)
        else:
            for _ in range(steps):
                self.record(*self.batch.step(self.act()))


def step_of(batch: Any, actions: Tensor) -> Any:
    """`batch.step(actions)`. As a launch, it lets a replay take all a rollout's steps without Python."""
    offered = current.note and getattr(batch, "step_in_c", None)
    if not offered or any(digest(getattr(batch, name)) != known for name, known in WRITTEN_FOR.items()):
        return as_it_is(batch.step, actions)
    function, arguments = batch.step_in_c(actions := actions.long().contiguous())
    launch = Launch(function, len(actions), 1, 0, arguments, numbers=(0, 1))
    return as_it_is(batch.step, actions, replayed=launch)
