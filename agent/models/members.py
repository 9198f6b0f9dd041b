"""From a module for one agent to one for every member of a population."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from .. import kernels

Module = TypeVar("Module", bound=nn.Module)


@contextmanager
def drawing_from(stream: torch.Generator) -> Iterator[None]:
    """Inside the block, torch's global random numbers are the stream's."""
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(stream.get_state())
        yield
        stream.set_state(torch.get_rng_state())


def stack(build: Callable[[], Module], streams: Sequence[torch.Generator]) -> Module:
    """Build a module from each member's stream. Returns one whose tensors have the member as a first axis."""
    copies = []
    for stream in streams:
        with drawing_from(stream):
            copies.append(build())
    tensors = [_tensors(copy) for copy in copies]
    for name, tensor in tensors[0].items():
        tensor.data = torch.stack([each[name].detach() for each in tensors])
    return copies[0]


def call(part: nn.Module, *arguments: Any, method: str = "forward") -> Any:
    """Call a stacked part. Its arguments and results all have the member as their first axis.

    A class that says `stackable = True` copes with that axis itself, and so can use the compiled kernels.
    """
    if vars(type(part)).get("stackable"):
        return getattr(part, method)(*arguments)
    bound = _Method(part, method)
    tensors, members = _tensors(bound), len(_first(arguments))
    with kernels.using(kernels.REFERENCE):
        if members > 1 and getattr(part, "vectorised", False):
            with warnings.catch_warnings(action="ignore"):  # about operations that vmap has to loop over
                return vmap(partial(_call_one, bound))(tensors, arguments)
        results = [
            _call_one(bound, *_map(itemgetter(member), (tensors, arguments))) for member in range(members)
        ]
    return _map(lambda *each: torch.stack(each), *results)


def try_to_vectorise(part: nn.Module, *arguments: Any) -> None:
    """From now on `call` takes the part's members all at once, if that works on these arguments."""
    part.vectorised = not list(part.buffers())  # type: ignore[assignment]
    try:
        if part.vectorised:
            call(part, *arguments)
            if hasattr(part, "advise"):
                call(part, arguments[0].outputs[:, 0], method="advise")
            if hasattr(part, "intrinsic_reward"):
                call(part, *arguments, method="intrinsic_reward")
    except Exception:  # such as random numbers, or an `if` on a tensor
        part.vectorised = False  # type: ignore[assignment]


def member_gradients(losses: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Each member's gradient of its own one of `losses [M]`. As they share no weights, it is the sum's."""
    return torch.autograd.grad(_Summed.apply(losses), parameters, materialize_grads=True)


class _Summed(torch.autograd.Function):
    """It has the gradient of a sum but no value, for which members would have to wait for each other.

    Giving `grad` a tensor of ones would do the same, and import sympy.
    """

    @staticmethod
    def forward(context: Any, losses: Tensor) -> Tensor:
        context.members = len(losses)
        return torch.zeros((), dtype=losses.dtype, device=losses.device)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> Tensor:
        return slope.repeat(context.members)


class _Method(nn.Module):
    def __init__(self, part: nn.Module, name: str) -> None:
        super().__init__()
        self.part, self.name = part, name

    def forward(self, *arguments: Any) -> Any:
        return getattr(self.part, self.name)(*arguments)


def _call_one(module: nn.Module, tensors: dict[str, Tensor], arguments: tuple[Any, ...]) -> Any:
    latest = dict(tensors)
    results = functional_call(module, latest, arguments)
    for name, tensor in latest.items():
        if tensor is not tensors[name]:  # the part has assigned to a buffer
            tensors[name].copy_(tensor.detach())
    return results


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def _first(tree: Any) -> Tensor:
    return tree if isinstance(tree, Tensor) else _first(tree[0])


def _map(function: Callable[..., Any], *trees: Any) -> Any:
    first = trees[0]
    if isinstance(first, dict):
        return {key: _map(function, *(tree[key] for tree in trees)) for key in first}
    if isinstance(first, tuple):
        return getattr(first, "_make", tuple)(_map(function, *each) for each in zip(*trees, strict=True))
    return function(*trees)


def repeated(arguments: tuple[Any, ...], members: int) -> tuple[Any, ...]:
    return _map(lambda tensor: torch.stack([tensor.detach()] * members), arguments)
