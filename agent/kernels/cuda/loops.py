"""A replay's loops on a GPU: one launch for a whole run of them, with a block for each member."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial

import torch

from ..replay.loops import FOLDS, Loop
from .program import BLOCK, Program, read_source

MOST_BYTES, MOVES_RESULTS = 2**31, False
# Cells per member beyond which one block is slower than a launch of torch's own.
MOST_CELLS = 2**14
WORDS = 6  # in a row of the table: which loop, and its operands' addresses

_NAMES = {torch.float32: "float", torch.float64: "double", torch.int64: "Index", torch.bool: "bool"}

_LOOP = """(const Index* at, Index member) {{
    using T = {kind};
    {pointers}
    for (int cell = threadIdx.x; cell < {cells}; cell += BLOCK) {{
        const Index shift = {shift};
        T total = T({first});
        for (int term = 0; term < {terms}; ++term) {{
            {inputs}
            const T value = T({formula});
            {{ const T a = total, b = value; total = {fold}; }}
        }}
        at0[{place}] = total;
    }}
}}
"""
_KERNEL = """
__device__ inline Index within(Index index, Index count) {{
    return index < 0 ? 0 : index < count ? index : count - 1;
}}
{loops}
__global__ void __launch_bounds__(BLOCK) run_loops(const Index* table, Index count) {{
    for (const Index* row = table; row < table + {words} * count; row += {words}) {{
        switch (row[0]) {{ {cases} }}
        __syncthreads();
    }}
}}
"""


def suits(loop: Loop) -> bool:
    return loop.tensors[0][0].numel() <= MOST_CELLS


def steps_for(loop: Loop) -> list[Loop]:
    return [loop]


def chain(runs: Sequence[Sequence[Loop]], members: int) -> list[Callable[[], None]]:
    if not runs:
        return []
    numbers: dict[str, int] = {}
    device, tables = runs[0][0].tensors[0].device, []
    for run in runs:
        rows = [
            [numbers.setdefault(_source(loop), len(numbers)), *(each.data_ptr() for each in loop.operands)]
            for loop in run
        ]
        tables.append(torch.tensor([row + [0] * (WORDS - len(row)) for row in rows], device=device))
    source = _KERNEL.format(
        loops="".join(f"__device__ inline void loop{number}{text}" for text, number in numbers.items()),
        words=WORDS,
        cases=" ".join(f"case {each}: loop{each}(row + 1, blockIdx.x); break;" for each in numbers.values()),
    )
    program = Program(read_source() + source, ("run_loops",), device)
    return [partial(program.launch, "run_loops", members, BLOCK, table, len(table)) for table in tables]


def _source(loop: Loop) -> str:
    """A thread takes a cell of the output, and goes through the terms that are folded into it."""
    spans = {"cell": 1, "term": 1}
    places: list[list[str]] = [["0"] for _ in loop.operands]
    for size, strides in reversed(loop.axes()):
        counter = "term" if loop.fold and not strides[0] else "cell"
        for place, stride in zip(places, strides, strict=True):
            place += [f"Index({counter} / {spans[counter]} % {size}) * {stride}"] * bool(stride)
        spans[counter] *= size
    sums = [" + ".join(place + ["shift"] * (at in loop.indexed)) for at, place in enumerate(places)]
    first, fold = FOLDS.get(loop.fold, (0, "b"))
    return _LOOP.format(
        kind=_NAMES[loop.kind],
        pointers=" ".join(
            f"auto at{at} = ({_NAMES[each.dtype]}*)at[{at}] + member * {each.stride(0)};"
            for at, each in enumerate(loop.operands)
        ),
        cells=spans["cell"],
        terms=spans["term"],
        shift=f"{loop.step} * within(at{len(sums) - 1}[{sums[-1]}], {loop.count})" if loop.indexed else 0,
        first="log(0.0)" if first == -math.inf else first,
        inputs=" ".join(
            f"const T {'abc'[at - 1]} = at{at}[{sums[at]}];" for at in range(1, len(loop.tensors))
        ),
        formula=_in_c(loop.formula),
        fold=_in_c(fold),
        place=sums[0],
    )


def _in_c(formula: str) -> str:
    choice = re.fullmatch(r"(.*?) if (.*?) else (.*)", formula)
    return f"({choice[2]}) ? {choice[1]} : {_in_c(choice[3])}" if choice else formula
