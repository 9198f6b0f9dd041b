"""Torch's small operations as loops over strided arrays, which the CPU and CUDA backends both compile."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

TYPES = (torch.float32, torch.float64, torch.int64, torch.bool)
MOST_AXES = 3  # besides the member's

# Formulas are in the inputs a, b and c, all of the type T. They read the same in Python and in C++,
# but for `x if test else y`, which may stand only at the top or after another `else`.
LARGER, SMALLER = "a if a > b or a != a else b", "a if a < b or a != a else b"
FORMULAS = {
    "mul": "a * b",
    "div": "a / b",
    "neg": "-a",
    "reciprocal": "T(1) / a",
    "sqrt": "sqrt(a)",
    "rsqrt": "T(1) / sqrt(a)",
    "abs": "-a if a < 0 else a",
    "sign": "T(a > 0) - T(a < 0)",
    "exp": "exp(a)",
    "log": "log(a)",
    "log1p": "log1p(a)",
    "tanh": "tanh(a)",
    "sigmoid": "T(1) / (T(1) + exp(-a))",
    "relu": "T(0) if a < 0 else a",
    "maximum": LARGER,
    "minimum": SMALLER,
    "where": "b if a != 0 else c",
    "masked_fill": "c if b != 0 else a",
    "threshold_backward": "T(0) if b <= c else a",
    "sigmoid_backward": "a * b * (T(1) - b)",
    "tanh_backward": "a * (T(1) - b * b)",
    "clone": "a",
}
TESTS = {
    **{name: f"a {sign} b" for name, sign in {"eq": "==", "ne": "!=", "gt": ">", "lt": "<"}.items()},
    **{name: f"a {sign} b" for name, sign in {"ge": ">=", "le": "<="}.items()},
    "logical_and": "a != 0 and b != 0",
    "logical_or": "a != 0 or b != 0",
    "logical_not": "a == 0",
}
FILLS = {"zero": 0, "zeros": 0, "zeros_like": 0, "new_zeros": 0, "ones": 1, "ones_like": 1, "new_ones": 1}
# Each fold's first value, and its formula in the total so far, a, and the next term, b.
FOLDS = {"sum": (0, "a + b"), "max": (-math.inf, LARGER), "min": (2**31, SMALLER)}


@dataclass(frozen=True)
class Loop:
    """`tensors[0] = formula(*tensors[1:])`, over one shape whose first axis is the member.

    With a `fold`, the terms are combined along the axes where the output's stride is 0.
    With an `index`, the tensors in `indexed` are displaced by `step` times its entry, which is below `count`.
    """

    formula: str
    kind: torch.dtype  # T
    tensors: tuple[Tensor, ...]
    fold: str = ""
    index: Tensor | None = None
    indexed: tuple[int, ...] = ()
    step: int = 0
    count: int = 0

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.tensors if self.index is None else (*self.tensors, self.index)

    def axes(self) -> list[tuple[int, list[int]]]:
        """Each axis's length and its stride in every operand: as few as will do, the densest last."""
        strides = zip(*(tensor.stride()[1:] for tensor in self.operands), strict=True)
        found = [(size, list(each)) for size, each in zip(self.tensors[0].shape[1:], strides, strict=True)]
        axes: list[tuple[int, list[int]]] = []
        for size, each in sorted(found, key=lambda axis: -axis[1][bool(self.fold)]):
            if axes and axes[-1][1] == [size * stride for stride in each]:
                axes[-1] = (axes[-1][0] * size, each)
            elif size > 1:
                axes.append((size, each))
        return axes


def loop(formula: str, out: Tensor, *inputs: Any, kind: torch.dtype | None = None, **rest: Any) -> Loop:
    kind = kind or out.dtype
    tensors = [each if isinstance(each, Tensor) else out.new_full((), each, dtype=kind) for each in inputs]
    return Loop(formula, kind, tuple(torch.broadcast_tensors(out, *tensors)), **rest)


def lower(name: str, out: Tensor, given: dict[str, Any]) -> Iterator[Loop]:
    """The loops for the operation `name` with the arguments `given`, or none if it is not known here."""
    values = list(given.values())
    if name.startswith("bitwise") and out.dtype is torch.bool:
        name = name.replace("bitwise", "logical")
    if name in FORMULAS and not given.get("rounding_mode"):
        yield loop(FORMULAS[name], out, *(each for each in values if isinstance(each, Tensor | int | float)))
    elif name in TESTS:
        yield loop(TESTS[name], out, *values, kind=torch.result_type(values[0], values[-1]))
    elif name in FILLS:
        yield loop("a", out, FILLS[name])
    elif name in _RULES:
        yield from _RULES[name](name, out, *values)


def _add(name: str, out: Tensor, first: Any, second: Any, alpha: float) -> Iterator[Loop]:
    first, second = (second, first) if name == "rsub" else (first, second)
    yield loop("a + c * b", out, first, second, alpha if name == "add" else -alpha)


def _copy(name: str, out: Tensor, own: Tensor, source: Any, *_: Any) -> Iterator[Loop]:
    yield loop("a", out, own if name == "_to_copy" else source)


def _power(name: str, out: Tensor, base: Any, exponent: Any) -> Iterator[Loop]:
    if not isinstance(exponent, Tensor) and exponent in (1, 2):
        yield loop("a" if exponent == 1 else "a * a", out, base)
    elif out.is_floating_point():
        yield loop("pow(a, b)", out, base, exponent)


def _clamp(name: str, out: Tensor, source: Tensor, low: Any, high: Any) -> Iterator[Loop]:
    if low is None or high is None:
        yield loop(SMALLER, out, source, high) if low is None else loop(LARGER, out, source, low)
    else:
        formula = "a + b + c if a != a or b != b or c != c else c if a > c or b > c else b if a < b else a"
        yield loop(formula, out, source, low, high)


def _finite(name: str, out: Tensor, source: Tensor, *fills: float | None) -> Iterator[Loop]:
    largest = torch.finfo(out.dtype).max
    if fills == (0, 0, 0):
        yield loop("a if -b <= a and a <= b else T(0)", out, source, largest)
    elif fills == (None, None, None):
        yield loop("T(0) if a != a else b if a > b else -b if a < -b else a", out, source, largest)


def _join(name: str, out: Tensor, parts: Sequence[Tensor], axis: int) -> Iterator[Loop]:
    parts = [part for part in parts if part.numel()]
    places = out.unbind(axis) if name == "stack" else out.split([part.shape[axis] for part in parts], axis)
    for place, part in zip(places, parts, strict=True):
        yield loop("a", place, part)


def _pad(name: str, out: Tensor, source: Tensor, shape: Any, axis: int, *where: int) -> Iterator[Loop]:
    yield loop("a", out, 0)
    place = where[0] if name == "select_backward" else slice(*where)
    yield loop("a", out[(slice(None),) * (axis % out.ndim) + (place,)], source)


def _reduce(name: str, out: Tensor, source: Tensor, axes: Any = None, *_: Any) -> Iterator[Loop]:
    if not isinstance(axes, list) or not axes or out.dtype is not source.dtype or not out.is_floating_point():
        return
    folded = {axis % source.ndim for axis in axes}
    kept = out.view([1 if axis in folded else size for axis, size in enumerate(source.shape)])
    if name == "amax":
        yield loop("a", kept, source, fold="max")
    else:
        yield loop("a * b", kept, source, 1 if name == "sum" else out.numel() / source.numel(), fold="sum")


def _argmax(name: str, out: Tensor, source: Tensor, axis: int | None, *_: Any) -> Iterator[Loop]:
    if axis in (-1, source.ndim - 1) and source.is_floating_point() and source.shape[-1] < 2**24:
        top = source.new_empty(*source.shape[:-1], 1)
        places = torch.arange(source.shape[-1], dtype=source.dtype, device=source.device)
        yield loop("a", top, source, fold="max")
        formula = "c if a == b or a != a else T(1e9)"
        yield loop(formula, out.view(top.shape), source, top, places, kind=source.dtype, fold="min")


def _log_softmax(name: str, out: Tensor, source: Tensor, axis: int, *_: Any) -> Iterator[Loop]:
    top, total = (source.sum(axis, keepdim=True) for _ in range(2))
    yield loop("a", top, source, fold="max")
    yield loop("exp(a - b)", total, source, top, fold="sum")
    yield loop("log(a)", total, total)
    yield loop("a - b - c", out, source, top, total)


def _log_softmax_backward(name: str, out: Tensor, slope: Tensor, logs: Tensor, *rest: Any) -> Iterator[Loop]:
    total = slope.sum(rest[0], keepdim=True)
    yield loop("a * b", total, slope, 1, fold="sum")
    yield loop("a - exp(b) * c", out, slope, logs, total)


def _along(tensor: Tensor, axis: int, index: Tensor) -> tuple[Tensor, dict[str, Any]]:
    strides = list(tensor.stride())
    step, strides[axis] = strides[axis], 0
    return tensor.as_strided(index.shape, strides), {"index": index, "step": step, "count": tensor.size(axis)}


def _gather(name: str, out: Tensor, source: Tensor, axis: int, index: Tensor, *_: Any) -> Iterator[Loop]:
    first, how = _along(source, axis, index)
    yield loop("a", out, first, indexed=(1,), **how)


def _scatter(
    name: str, out: Tensor, own: Tensor, axis: int, index: Tensor, source: Any, *reduce: Any
) -> Iterator[Loop]:
    # With one entry along the axis, no two threads can meet in a cell.
    if reduce or (isinstance(source, Tensor) and (index.size(axis) > 1 or source.shape != index.shape)):
        return
    if own.data_ptr() != out.data_ptr():
        yield loop("a", out, own)
    first, how = _along(out, axis, index)
    if name == "scatter_add":
        yield loop("a + b", first, first, source, indexed=(0, 1), **how)
    else:
        yield loop("a", first, source, indexed=(0,), **how)


_RULES: dict[str, Callable[..., Iterator[Loop]]] = {
    **dict.fromkeys(("add", "sub", "rsub"), _add),
    **dict.fromkeys(("copy", "fill", "_to_copy"), _copy),
    **dict.fromkeys(("cat", "stack"), _join),
    **dict.fromkeys(("select_backward", "slice_backward"), _pad),
    **dict.fromkeys(("sum", "mean", "amax"), _reduce),
    **dict.fromkeys(("scatter", "scatter_add"), _scatter),
    "pow": _power,
    "clamp": _clamp,
    "nan_to_num": _finite,
    "argmax": _argmax,
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": _log_softmax_backward,
    "gather": _gather,
}
