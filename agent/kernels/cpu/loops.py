"""A replay's loops on the CPU. Each kind of loop is compiled once, for any sizes and strides."""

import functools
import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from ..replay.loops import FOLDS, MOST_AXES, Loop, loop
from ..replay.recording import Launch
from ..threads import pool
from .chain import Chain, Shared
from .exponential import exp, tanh
from .launch import Kernel, Launches, jobs_for, threads_for
from .simd import Doubles, Flags, Floats, Words

MOST_BYTES, MOVES_RESULTS = 2**27, True
# Cells per member up to which log and its like, which the compiler leaves scalar, beat a call to torch.
MOST_COSTLY = 2**13
SHORT_ROW = 8
# About how many multiply-adds of a matrix product take as long as one cell of a loop.
CELL_WORK, COSTLY_CELL_WORK = 32, 128

_NAMES = {torch.float32: "float32", torch.float64: "float64", torch.int64: "int64", torch.bool: "uint8"}
_POINTERS = {"float32": Floats, "float64": Doubles, "int64": Words, "uint8": Flags}
_FUNCTIONS = {name: getattr(math, name) for name in ("exp", "log", "log1p", "tanh", "pow")}
VECTORISED = {"exp": exp, "tanh": tanh}  # for float32

_TEMPLATE = """
def run(member: int, scratch: Floats, table: Words, {parameters}) -> None:
    rows, columns, cells, step, last = table[0], table[1], table[2], table[3], table[4] - 1
    {strides}
    for row in range(rows):
        for column in range(columns):
            {pointers}
            {before}
            for cell in range(cells):
                {body}
            {after}
"""


def suits(loop: Loop) -> bool:
    scalar = _FUNCTIONS.keys() - (VECTORISED if loop.kind is torch.float32 else ())
    return loop.tensors[0][0].numel() <= MOST_COSTLY or not any(name in loop.formula for name in scalar)


def chain(runs: Sequence[Sequence[Launch]], members: int) -> list[Launches]:
    return [(Chain if members >= pool.size else Shared)(run, members) for run in runs]


def steps_for(step: Loop) -> Iterator[Launch]:
    out, operands = step.tensors[0], step.operands
    if step.fold:
        once = out[tuple(slice(None if stride else 1) for stride in out.stride())]
        fill = loop("a", once, FOLDS[step.fold][0])
        yield from (each._replace(alive=(each.alive, fill.tensors[1])) for each in steps_for(fill))
    axes = [(1, [0] * len(operands))] * MOST_AXES + step.axes()
    if axes[-1][0] < SHORT_ROW:
        axes.sort(key=lambda axis: axis[0])
    axes = [(len(out), [tensor.stride(0) for tensor in operands]), *axes[-MOST_AXES:]]
    costly = any(name in step.formula for name in _FUNCTIONS)
    threads = threads_for(out.numel() * (COSTLY_CELL_WORK if costly else CELL_WORK))
    if len(out) == 1 and threads > 1:
        axes = _in_parts(axes, jobs_for(threads))
    (jobs, *sizes), strides = zip(*axes, strict=True)
    table = [*sizes, step.step, step.count, *(axis[at] for at in range(len(operands)) for axis in strides)]
    array = np.array(table, np.int64)
    # The compiler uses vectors only if it knows the innermost strides.
    known = tuple(strides[-1]) if max(strides[-1]) <= 1 else None
    types = tuple(_NAMES[tensor.dtype] for tensor in operands)
    formula = step.formula
    for name in VECTORISED if step.kind is torch.float32 else ():
        formula = formula.replace(name, f"vector_{name}")
    kernel = _kernel(formula, _NAMES[step.kind], types, known, step.fold, step.indexed)
    addresses = (array.ctypes.data, *(tensor.data_ptr() for tensor in operands))
    yield Launch(kernel.compiled.address, jobs, threads, 0, addresses, array)


def _in_parts(axes: list[tuple[int, list[int]]], most: int) -> list[tuple[int, list[int]]]:
    """In a lone member's place, equal parts of the output's outermost axis that will divide."""
    for at in sorted(range(1, len(axes)), key=lambda at: -axes[at][1][0]):
        size, strides = axes[at]
        parts = max(count for count in range(1, most + 1) if size % count == 0)
        if strides[0] and parts > 1:
            first = (parts, [stride * size // parts for stride in strides])
            return [first, *axes[1:at], (size // parts, strides), *axes[at + 1 :]]
    return axes


@functools.cache
def _kernel(
    formula: str,
    kind: str,
    types: tuple[str, ...],
    known: tuple[int, ...] | None,
    fold: str,
    indexed: tuple[int, ...],
) -> Kernel:
    count = len(types)
    cells = [f"cell * {f'stride{at}' if known is None else known[at]}" for at in range(count)]
    before: list[str] = []
    body: list[str] = []
    after: list[str] = []
    if indexed:
        steady = known is not None and known[-1] == 0
        place = f"at{count - 1}[{0 if steady else cells[-1]}]"
        (before if steady else body).append(f"shift = step * min(max({place}, 0), last)")
        cells = [f"{cell} + shift" if at in indexed else cell for at, cell in enumerate(cells)]
    for at in range(1, count - bool(indexed)):
        value = f"T(at{at}[{cells[at]}]{' != 0' * (kind == 'uint8')})"
        if known is not None and known[at] == 0 and at not in indexed:
            # The compiler cannot know that writing the output leaves a broadcast input alone.
            before.append(f"same{at} = {value.replace(cells[at], '0')}")
            value = f"same{at}"
        body.append(f"{'abc'[at - 1]} = {value}")
    target = f"at0[{cells[0]}]"
    if fold and known is not None and known[0] == 0:
        before.append("total = T(at0[0])")
        after, target = ["at0[0] = total"], "total"
    if fold:
        body += [f"b = T({formula})", f"a = T({target})", f"{target} = T({FOLDS[fold][1]})"]
    else:
        body.append(f"{target} = ({formula}){' != 0' * (types[0] == 'uint8')}")
    source = _TEMPLATE.format(
        parameters=", ".join(f"base{at}: POINTERS['{name}']" for at, name in enumerate(types)),
        strides="; ".join(f"stride{at} = table[{8 + 4 * at}]" for at in range(count)),
        pointers="; ".join(
            f"at{at} = base{at} + (member * table[{5 + 4 * at}] + row * table[{6 + 4 * at}] "
            f"+ column * table[{7 + 4 * at}])"
            for at in range(count)
        ),
        before="; ".join(before),
        body="; ".join(body),
        after="; ".join(after),
    )
    names: dict[str, Any] = {"__name__": __name__, "T": getattr(np, kind), "sqrt": math.sqrt, **_FUNCTIONS}
    names |= {f"vector_{name}": function for name, function in VECTORISED.items()}
    names |= {"POINTERS": _POINTERS, "Floats": Floats, "Words": Words}
    exec(compile(source, __file__, "exec"), names)
    names["run"].__qualname__ = "loop_" + hashlib.sha256((kind + source).encode()).hexdigest()[:16]
    return Kernel(names["run"], fastmath={"reassoc"} if fold == "sum" else False)
