"""Notes down what a call of torch code does, as loops where they serve and as torch's own calls elsewhere."""

import itertools
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from .loops import MOST_AXES, TYPES, Loop, lower
from .recording import current

_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class NotReplayableError(Exception):
    """Its message completes "... because it"."""


class TooLargeError(Exception):
    """A recording keeps every intermediate result. At this size memory matters, and overhead does not."""


class Backend(Protocol):
    MOST_BYTES: int

    def suits(self, loop: Loop) -> bool:
        """Whether the loop would be about as fast as torch's own operation."""

    def chain(self, runs: list[list[Any]], members: int, let_go: Callable[[], dict[int, int]]) -> list[Any]:
        """For each run of loops and kernel launches, one call that does it all.

        `let_go` frees the intermediate results that nothing else holds, and gives their addresses and sizes.
        """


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
        self.bytes = 0
        self.made: set[int] = set()
        self.written: set[int] = set()
        self.shared: set[int] = set()
        self.constants: dict[int, Tensor] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation would spend seconds importing it

    def record(self, function: Callable[[], Any]) -> tuple[Any, Callable[..., None]]:
        """The function's outputs, and a call that computes them again in place, any number of times."""
        current.steps = self.steps
        try:
            with torch.autograd.set_multithreading_enabled(False), self:
                outputs = function()
        finally:
            current.steps = None
        groups = [(plain, list(steps)) for plain, steps in itertools.groupby(self.steps, callable)]
        self.steps = []
        self.runs = [steps for plain, steps in groups if not plain]
        chains = iter(self.backend.chain(self.runs, self.members, self._let_go if len(groups) == 1 else dict))
        self.calls = [call for plain, steps in groups for call in (steps if plain else [next(chains)])]
        return outputs, self.replay

    def _let_go(self) -> dict[int, int]:
        freed = {}
        for place in self.made & self.written:
            size, storage = self.alive[place].nbytes(), weakref.ref(self.alive.pop(place))
            self.alive[place] = storage()
            if self.alive[place] is None:
                freed[place] = size
        return freed

    def replay(self, times: int = 1) -> None:
        if len(self.calls) == 1 and (repeat := getattr(self.calls[0], "repeat", None)):
            repeat(times)
            return
        for _ in range(times):
            for call in self.calls:
                call()

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, operation._schema
        if current.steps is None:
            return operation(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in operation.tags:
            raise NotReplayableError(f"draws random numbers ({schema.name})")
        if _READS_VALUES.intersection(operation.tags):
            raise NotReplayableError(f"looks at a tensor's values ({schema.name})")
        given = {each.name: kwargs.get(each.name, each.default_value) for each in schema.arguments}
        given |= dict(zip(given, args, strict=False))
        inputs = {_place(tensor) for tensor in _tensors(args, kwargs)}
        changed = list(_tensors([given[each.name] for each in schema.arguments if each.is_write]))
        if "batch_norm" in schema.name:  # whose schema does not own up to its running statistics
            changed += _tensors([given.get("running_mean"), given.get("running_var")])
        for tensor in changed:
            if (constant := self.constants.pop(_place(tensor), None)) is not None:
                first = constant.clone()  # which each replay must start from
                loops: list[Any] = self._loops("copy", constant, {"self": constant, "src": first})
                self.steps[:0] = loops or [partial(constant.copy_, first)]
        result = operation(*args, **kwargs)
        made = [tensor for tensor in _tensors(result) if _place(tensor) not in inputs]
        self._keep(made, _tensors(args, kwargs))
        name = schema.name.removeprefix("aten::").removesuffix("_")
        if name == "lift_fresh":  # from torch.tensor(...)
            self.constants[_place(result)] = result.detach()
        if torch.Tag.inplace_view in operation.tags or not any(map(Tensor.numel, made + changed)):
            return result
        if not changed and "empty" not in name and inputs <= self.constants.keys():
            self.constants |= {_place(tensor): tensor.detach() for tensor in made}
            return result
        self.written.update(map(_place, made + changed))
        if "empty" not in name:
            self.steps += self._loops(name, result, given) or [_call(operation, args, kwargs, result, made)]
        return result

    def _keep(self, made: list[Tensor], read: Iterator[Tensor]) -> None:
        self.alive |= {_place(tensor): tensor.untyped_storage() for tensor in (*made, *read)}
        self.made.update(map(_place, made))
        self.bytes += sum(tensor.nbytes for tensor in made)
        if self.bytes > self.backend.MOST_BYTES:
            raise TooLargeError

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
            if not (self._is_own(loop, 0) and self.backend.suits(loop)):
                return []
            shared |= {_place(each) for at, each in enumerate(loop.operands) if not self._is_own(loop, at)}
        if shared & self.written:
            return []
        self.shared |= shared
        workings = [loop.tensors[0] for loop in loops if _place(loop.tensors[0]) not in self.alive]
        self._keep(workings, (each for loop in loops for each in loop.operands))
        self.written.update(map(_place, workings))
        return loops

    def _is_own(self, loop: Loop, operand: int) -> bool:
        """Whether each member stays within its own share of this operand's memory."""
        tensor = loop.operands[operand]
        if self.members == 1:
            return True
        if tensor.shape[:1] != (self.members,):
            return False
        share, *strides = tensor.stride()
        last = int(tensor.storage_offset()) + (operand in loop.indexed) * loop.step * (loop.count - 1)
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
