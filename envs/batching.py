"""From an `EnvSource` to a `Batch`: compiled where the task is built in, through Gymnasium otherwise."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar

import torch

from .batch import Batch, Step
from .errors import EnvError, UsageError
from .global_streams import global_streams
from .group import Arrays, Final, Group
from .gym_batch import GymBatch
from .probes import Probe, examine
from .registry import find_task, is_borrowed
from .sources import EnvSource
from .tasks import task_batch
from .vector_batch import VectorBatch
from .workers import Workers

MAX_UNASKED_WORKERS = 256
Result = TypeVar("Result")


def _serving(function: Callable[[], Any], labels: Sequence[str]) -> Any:
    return SimpleNamespace(call=function, close=lambda: None)


def _seeded(function: Callable[[], Result], seed: int) -> Result:
    with global_streams(seed):
        return function()


def apart_if_isolated(source: EnvSource, function: Callable[[], Result], seed: int = 0) -> Result:
    """Call a function that builds one copy of the environment: in a worker, if each copy needs its own."""
    function = partial(_seeded, function, seed)
    if not source.isolated or is_borrowed(source) or find_task(source):
        return function()
    with closing(Workers(partial(_serving, function), [source.name], 1)) as worker:
        result: Result = worker.ask("call")[0]
    return result


def probe(source: EnvSource, state_key: str | None = None) -> Probe:
    """Build, reset and close one copy. With `state_key`, batches will give the true state too."""
    return apart_if_isolated(source, partial(examine, source, state_key))


class GroupBatch(GymBatch):
    """A `Batch` of single Gymnasium environments."""

    def __init__(
        self,
        source: EnvSource,
        found: Probe,
        shape: tuple[int, int],
        device: torch.device,
        workers: int,
        seed: int,
    ) -> None:
        super().__init__(found, shape, device, torch.device("cpu"))
        labels = [
            f"environment {env}" + (f" of member {member}" if shape[0] > 1 else "")
            for member in range(shape[0])
            for env in range(shape[1])
        ]
        workers = len(labels) if source.isolated else workers
        with self._opening(seed) as stack:
            self.group = _spread(partial(Group, source, found, seed), labels, workers)
            stack.callback(self.group.close)
        self._latest: tuple[Arrays, Step] | None = None

    def _reset(self, seeds: list[int]) -> Step:
        return self._tensors(*self.group.reset(seeds))

    def step(self, actions: torch.Tensor) -> Step:
        return self._tensors(*self.group.step(actions.cpu().numpy().reshape(-1, actions.shape[-1])))

    def _tensors(self, arrays: Arrays, finals: list[Final]) -> Step:
        for slot, first, length, numbers in finals:
            self.longest_episode = max(self.longest_episode, length)
            for key, number in numbers.items():
                if (table := self._table(key)) is not None:
                    table.numpy()[: 1 + first, :, slot] += number, 1
        if self.true_state:
            self._show_state(torch.from_numpy(arrays.state), torch.from_numpy(arrays.next_state))
        # An in-process group refills the same arrays, of which tensors on the CPU are views.
        if self._latest is None or self._latest[0] is not arrays or self.device.type != "cpu":
            *tensors, mask = (
                torch.from_numpy(array.reshape(*self.shape, *array.shape[1:])).to(self.device)
                for array in arrays[: len(Step._fields)]
            )
            self._latest = arrays, Step._make([*tensors, mask if self.layout.masked else None])
        return self._latest[1]


def _spread(make: Any, labels: list[str], workers: int) -> Group | Workers:
    """One copy has been built before, so a failure to build more suggests a limit of one per process."""
    try:
        return Workers(make, labels, workers) if workers else make(labels)
    except (EnvError, UsageError) as error:
        if not workers < len(labels) <= MAX_UNASKED_WORKERS:
            raise
        try:
            apart = Workers(make, labels, len(labels))
        except (EnvError, UsageError):
            raise error from None
    warnings.warn("This environment's copies cannot share a process, so each gets its own.", stacklevel=1)
    return apart


def make_batch(
    source: EnvSource,
    found: Probe,
    members: int,
    num_envs: int,
    device: torch.device,
    workers: int = 0,
    seed: int = 0,
) -> Batch:
    """`seed` is for constructors that draw from the global random streams."""
    task = find_task(source) if found.compiled else None
    if task:
        return task_batch(task, members, num_envs, device, bool(found.state_key))
    if found.batched:
        return VectorBatch(source, found, (members, num_envs), device, seed)
    return GroupBatch(source, found, (members, num_envs), device, workers, seed)
