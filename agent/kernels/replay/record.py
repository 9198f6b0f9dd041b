"""Notes down what a call of torch code does, as loops where they serve and as torch's own calls elsewhere."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from .loops import MOST_AXES, TYPES, Loop, lower
from .recording import Launch, current
from .results import Results

_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class NotReplayableError(Exception):
    """Its message completes "... because it"."""


class TooLargeError(Exception):
    """A recording keeps its memory between calls. At this size memory matters, and overhead does not."""


class Backend(Protocol):
    MOST_BYTES: int  # of results that a recording may hold on to
    MOVES_RESULTS: bool  # whether `chain` finds room for those that have been freed

    def steps_for(self, loop: Loop) -> Iterable[Any]: ...

    def suits(self, loop: Loop) -> bool:
        """Whether the loop would be about as fast as torch's own operation."""

    def chain(self, runs: Sequence[Sequence[Any]], members: int) -> Sequence[Callable[[], None]]:
        """For each run of loops and kernel launches, one call that does it all."""


class Recorder(TorchDispatchMode):
    """Inside the block, everything runs as usual and is noted down.

    Members go through a run of loops at their own pace. So a loop may write only its member's share of a
    tensor's memory, and read another's only where the recording never writes.
    """

    def __init__(self, backend: Backend, members: int, device: torch.device) -> None:
        super().__init__()
        self.backend, self.members, self.device = backend, members, device
        self.steps: list[Any] = []
        self.alive: dict[int, Any] = {}
        self.bytes = self.run = 0
        self.results = Results()
        self.changed: set[int] = set()
        self.shared: set[int] = set()
        self.constants: dict[int, Tensor] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation would spend seconds importing it

    def record(self, function: Callable[[], Any]) -> tuple[Any, Callable[..., None]]:
        """The function's outputs, and a call that computes them again in place, any number of times."""
        current.note = self._note
        try:
            with torch.autograd.set_multithreading_enabled(False), self:
                outputs = function()
        finally:
            current.note = None
        groups = [(plain, list(steps)) for plain, steps in itertools.groupby(self.steps, callable)]
        # What is still there, such as the outputs, stays where it is.
        self.alive |= {
            each.start: kept for each in self.results.known if (kept := each.storage()) is not None
        }
        self.runs = [steps for plain, steps in groups if not plain]
        chains = iter(self.backend.chain(self.runs, self.members))
        self.calls = [call for plain, steps in groups for call in (steps if plain else [next(chains)])]
        return outputs, self.replay

    def replay(self, times: int = 1) -> None:
        if len(self.calls) == 1 and (repeat := getattr(self.calls[0], "repeat", None)):
            repeat(times)
            return
        for _ in range(times):
            for call in self.calls:
                call()

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, operation._schema
        if not current.note:
            return operation(*args, **kwargs)
        given = {each.name: kwargs.get(each.name, each.default_value) for each in schema.arguments}
        given |= dict(zip(given, args, strict=False))
        # Torch tags fused attention as random whatever its dropout.
        if torch.Tag.nondeterministic_seeded in operation.tags and given.get("dropout_p") != 0:
            raise NotReplayableError(f"draws random numbers ({schema.name})")
        if _READS_VALUES.intersection(operation.tags):
            raise NotReplayableError(f"looks at a tensor's values ({schema.name})")
        inputs = {_place(tensor) for tensor in _tensors(args, kwargs)}
        changed = list(_tensors([given[each.name] for each in schema.arguments if each.is_write]))
        if "batch_norm" in schema.name:  # whose schema does not own up to its running statistics
            changed += _tensors([given.get("running_mean"), given.get("running_var")])
        for tensor in changed:
            if (constant := self.constants.pop(_place(tensor), None)) is not None:
                first = constant.clone()  # which each replay must start from
                loops = self._loops("copy", constant, {"self": constant, "src": first})
                steps = [step for loop in loops for step in self.backend.steps_for(loop)]
                self.steps[:0] = steps or [partial(constant.copy_, first)]
        places = [_place(tensor) for tensor in changed]
        result = operation(*args, **kwargs)
        if any(place and place != _place(tensor) for place, tensor in zip(places, changed, strict=True)):
            raise NotReplayableError(f"moves a tensor to other memory ({schema.name})")
        made = [tensor for tensor in _tensors(result) if _place(tensor) not in inputs]
        self._keep(_tensors(args, kwargs), movable=True)
        name = schema.name.removeprefix("aten::").removesuffix("_")
        if name == "lift_fresh":  # from torch.tensor(...)
            self.constants[_place(result)] = result.detach()
        if torch.Tag.inplace_view in operation.tags or not any(map(Tensor.numel, made + changed)):
            return result
        if not changed and "empty" not in name and inputs <= self.constants.keys():
            self.constants |= {_place(tensor): tensor.detach() for tensor in made}
            return result
        self.changed.update(self.alive.keys() & map(_place, changed))
        for tensor in made:
            self.results.add(tensor, self.run)
        self._keep(made, movable=True)
        if "empty" in name:
            return result
        if loops := self._loops(name, result, given):
            for loop in loops:
                for step in self.backend.steps_for(loop):
                    self._note(step)
        else:
            self._keep(_tensors(args, kwargs, result), movable=False)
            self._note(_call(operation, args, kwargs, result, made))
        return result

    def _note(self, step: Any) -> None:
        if isinstance(step, Tensor):
            self._before_kernel_reads(step)
            return
        self.run += callable(step)  # a call ends a run of loops and launches
        if isinstance(step, Launch):
            addresses = (0 if place in step.numbers else each for place, each in enumerate(step.arguments))
            step = step._replace(results=tuple(map(self.results.find, addresses)))
            for result in step.results:
                if result and result.run != self.run:  # which must outlast its run's turn
                    self._hold(result.storage())
        self.steps.append(step)

    def _before_kernel_reads(self, tensor: Tensor) -> None:
        """If that is across members, they must first all catch up, and the tensor cannot move."""
        if tensor.numel() and not self._is_own(tensor):
            if self._is_written(_place(tensor)):
                self._note(lambda: None)
            self._hold(tensor.untyped_storage())
            self.shared.add(_place(tensor))

    def _is_written(self, place: int) -> bool:
        return place in self.changed or self.results.find(place) is not None

    def _hold(self, storage: Any) -> None:
        if storage.data_ptr() not in self.alive and self.results.find(storage.data_ptr()):
            self.bytes += storage.nbytes()
        self.alive[storage.data_ptr()] = storage
        if self.bytes > self.backend.MOST_BYTES:
            raise TooLargeError

    def _keep(self, tensors: Iterable[Tensor], movable: bool) -> None:
        for tensor in tensors:
            if not (movable and self.backend.MOVES_RESULTS and self.results.find(_place(tensor))):
                self._hold(tensor.untyped_storage())

    def _loops(self, name: str, out: Any, given: dict[str, Any]) -> list[Loop]:
        tensors = list(_tensors(out, given))
        usual = all(each.dtype in TYPES and each.device == self.device for each in tensors)
        if not (usual and isinstance(out, Tensor)) or "out" in given or _place(out) in self.shared:
            return []
        loops = list(lower(name, out.detach(), _detached(given)))
        if self.members == 1:
            loops = [_with_member_axis(loop) for loop in loops]
        shared = set()
        for loop in loops:
            if not loop.tensors[0].numel() or len(loop.axes()) > MOST_AXES:
                return []
            reach = loop.step * (loop.count - 1)
            own = [self._is_own(each, reach * (at in loop.indexed)) for at, each in enumerate(loop.operands)]
            if not (own[0] and self.backend.suits(loop)):
                return []
            shared |= {_place(each) for each, is_own in zip(loop.operands, own, strict=True) if not is_own}
        if any(map(self._is_written, shared)):
            return []
        self.shared |= shared
        for loop in loops:
            if _place(loop.tensors[0]) != _place(out):  # a working on the way to it
                self.results.add(loop.tensors[0], self.run)
            self._keep(loop.operands, movable=True)
        return loops

    def _is_own(self, tensor: Tensor, reach: int = 0) -> bool:
        """Whether each member stays within its own share of the memory, even `reach` cells further on."""
        if self.members == 1:
            return True
        if tensor.shape[:1] != (self.members,):
            return False
        share, *strides = tensor.stride()
        last = int(tensor.storage_offset()) + reach
        last += sum(stride * (size - 1) for stride, size in zip(strides, tensor.shape[1:], strict=True))
        return last < share and self.members * share * tensor.itemsize == tensor.untyped_storage().nbytes()


def _place(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _tensors(*trees: Any) -> Iterator[Tensor]:
    for tree in trees:
        if isinstance(tree, Tensor):
            yield tree
        elif isinstance(tree, tuple | list | dict):
            yield from _tensors(*(tree.values() if isinstance(tree, dict) else tree))


def _detached(tree: Any) -> Any:
    """Aliases keep today's shape whatever happens to the originals."""
    if isinstance(tree, dict):
        return {name: _detached(value) for name, value in tree.items()}
    if isinstance(tree, tuple | list):
        return [_detached(value) for value in tree]
    return tree.detach() if isinstance(tree, Tensor) else tree


def _with_member_axis(loop: Loop) -> Loop:
    index = None if loop.index is None else loop.index[None]
    return replace(loop, tensors=tuple(tensor[None] for tensor in loop.tensors), index=index)


def _call(operation: Any, args: Any, kwargs: Any, result: Any, made: list[Tensor]) -> Callable[[], Any]:
    """Torch's own operation, with its results put where they are now."""
    args, kwargs, outputs = _detached([args, kwargs, list(_tensors(result))])
    if not made:
        return partial(operation, *args, **kwargs)
    wanted = [(each.name, each.type) for each in operation._schema.arguments]
    for name in operation.overloadpacket.overloads():
        overload = getattr(operation.overloadpacket, name)
        listed = [(each.name, each.type) for each in overload._schema.arguments]
        if isinstance(result, Tensor) and listed[:-1] == wanted and overload._schema.arguments[-1].is_out:
            return partial(overload, *args, **kwargs, **{listed[-1][0]: outputs[0]})

    def recompute() -> None:
        for output, fresh in zip(outputs, _tensors(operation(*args, **kwargs)), strict=True):
            output.copy_(fresh)

    return recompute
