"""A function that is recorded at its first call, checked, and replayed for as long as that is faithful."""

import importlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ...notices import brief, notify
from ..cuda import graphs
from .record import NotReplayableError, Recorder, TooLargeError
from .watch import Watch

# A value that has changed this often is a schedule, and recording again would cost more than it saves.
MOST_CHANGES = 2
CURE = "docs/extending.md says how to keep the speed."


class Stateful(Protocol):
    def state_dict(self) -> Any: ...
    def load_state_dict(self, state: Any, /) -> Any: ...


class _Recording(NamedTuple):
    inputs: list[Tensor]
    outputs: Any
    names: list[str]  # of the outputs' columns, if they are scalars
    replay: Callable[..., None]
    watch: Watch


class Replay:
    """`function` takes tensors. It returns tensors that the next call may overwrite, scalars, or nothing.

    Scalars are a dict of tensors `[M]`, and are the caller's to keep.

    `state` is all that it changes. The first replay must leave that as the function itself does.
    With no `device`, the function is simply called. With `in_place`, every call returns the same tensors,
    which another replay may then read.
    """

    def __init__(
        self,
        title: str,
        function: Callable[..., Any],
        state: Sequence[Stateful],
        members: int,
        device: torch.device | None,
        in_place: bool = False,
    ) -> None:
        self.title, self.function, self.state = title, function, state
        self.members, self.device = members, device
        self.recordings: dict[tuple[Any, ...], _Recording] = {}
        self.in_place, self._outputs, self._changes = in_place, None, 0

    def __call__(self, *arguments: Tensor | None, times: int = 1) -> Any:
        self._forget_if_stale()
        names, outputs = self._call(arguments, times)
        if self.in_place:
            outputs = self._outputs = _written_into(self._outputs, outputs)
        return unpacked(names, outputs.clone()) if names else outputs

    def _call(self, arguments: Sequence[Tensor | None], times: int) -> tuple[list[str], Any]:
        if self.device is None:
            return packed([self.function(*arguments) for _ in range(times)][-1])
        if recording := self.recordings.get(_key(arguments)):
            if recording.inputs:
                torch._foreach_copy_(recording.inputs, [each for each in arguments if each is not None])
            recording.replay(times)
            return recording.names, recording.outputs
        result = self._first_call(self.device, arguments)
        return result if times == 1 else self._call(arguments, times - 1)

    def _forget_if_stale(self) -> None:
        for recording in self.recordings.values():
            if name := recording.watch.changed():
                self.recordings.clear()
                self._changes += 1
                if self._changes > MOST_CHANGES:
                    self._give_up(f"reads the Python value `{name}`, which changes")
                return

    def _first_call(self, device: torch.device, arguments: Sequence[Any]) -> tuple[list[str], Any]:
        inputs = [each if each is None else each.contiguous().clone() for each in arguments]
        names: list[str] = []

        def call() -> Any:
            names[:], result = packed(self.function(*inputs))
            return result

        watch = Watch()
        before, places = self._snapshot(), self._places()
        wanted = watch.call(call)
        after = self._snapshot()
        try:
            if watch.impure:
                raise NotReplayableError(f"calls `{watch.impure}`")
            if name := watch.changed():
                raise NotReplayableError(f"changes the Python value `{name}`")
            if places != self._places():
                raise NotReplayableError("replaces a buffer, in place of writing into it")
            self._restore(before)
            outputs, replay = _record(call, self.members, device, partial(self._restore, before))
            self._restore(before)
            replay()
            for got, right in zip(tree_leaves(outputs), tree_leaves(wanted), strict=True):
                _require_close("result", got, right)
            for part, state in zip(self.state, after, strict=True):
                for name, got in part.state_dict().items():
                    _require_close(name, got.cpu(), state[name])
        except Exception as error:  # drivers and libraries raise many kinds
            self._restore(after)
            if isinstance(error, TooLargeError):
                self.device = None
            else:
                self._give_up(
                    str(error) if isinstance(error, NotReplayableError) else f"failed ({brief(error)})"
                )
            return names, wanted
        given = [each for each in inputs if each is not None]
        self.recordings[_key(arguments)] = _Recording(given, outputs, names, replay, watch)
        return names, outputs

    def _give_up(self, cause: str) -> None:
        notify(f"note: the {self.title} runs without replay, and so more slowly, because it {cause}. {CURE}")
        self.device = None
        self.recordings.clear()

    def _snapshot(self) -> list[dict[str, Tensor]]:
        return [{name: _copy(value) for name, value in part.state_dict().items()} for part in self.state]

    def _places(self) -> list[int]:
        modules = (part for part in self.state if isinstance(part, torch.nn.Module))
        return [buffer.data_ptr() for module in modules for buffer in module.buffers()]

    def _restore(self, snapshot: list[dict[str, Tensor]]) -> None:
        for part, state in zip(self.state, snapshot, strict=True):
            part.load_state_dict(state)


def _copy(tensor: Tensor) -> Tensor:
    """On the host, where there is more room. Zeros, such as a new run's moments, take none."""
    copy = tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
    blank = copy.numel() > 2**16 and not copy.flatten().view(torch.uint8).any()
    return copy.new_zeros(()).expand_as(copy) if blank else copy


def _key(arguments: Sequence[Tensor | None]) -> tuple[Any, ...]:
    return tuple([None if each is None else each.shape for each in arguments])


def packed(result: Any) -> tuple[list[str], Any]:
    """Scalars become their names and one tensor."""
    if not isinstance(result, dict):
        return [], result
    return list(result), torch.stack([value.detach() for value in result.values()], 1)


def unpacked(names: list[str], columns: Any) -> dict[str, Tensor]:
    return dict(zip(names, columns.unbind(1), strict=True))


def _written_into(old: Any, new: Any) -> Any:
    if old is None:
        return new
    for buffer, value in zip(tree_leaves(old), tree_leaves(new), strict=True):
        if buffer is not value:
            buffer.copy_(value)
    return old


def _record(
    call: Callable[[], Any], members: int, device: torch.device, rewind: Callable[[], None]
) -> tuple[Any, Callable[..., None]]:
    if device.type == "cpu":
        return Recorder(_backend("cpu"), members, device).record(call)
    outputs = replay = None
    with suppress(TooLargeError, ImportError):  # a graph of torch's own launches still saves their Python
        outputs, replay = Recorder(_backend("cuda"), members, device).record(call)
    rewind()  # a capture first runs the work, and a second step might lie past the rollout's end
    captured, graph = graphs.capture(replay or call)
    return outputs if replay else captured, graph


def _backend(name: str) -> Any:
    return importlib.import_module(f"..{name}.loops", __package__)  # late, as each needs its compiler


def _require_close(name: str, replayed: Tensor | None, eager: Tensor) -> None:
    if replayed is None:
        return
    # In pieces, as the comparison makes several copies. Loops add up in another order than torch does.
    pieces = (torch.atleast_1d(each).tensor_split(1 + eager.numel() // 2**18) for each in (replayed, eager))
    for got, wanted in zip(*pieces, strict=True):
        if not torch.allclose(got, wanted, 1e-3, 1e-4, equal_nan=True):
            raise NotReplayableError(f"gave another `{name}` when replayed")
