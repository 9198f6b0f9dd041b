"""A register-blocked matrix product for a few rows, which a BLAS call would spend on setting up.

Every output is summed in the same order whatever tile holds it, so a row's result does not depend on
which rows are multiplied beside it.
"""

import math
from typing import Annotated, Any

from llvmlite import binding, ir
from numba.core import cgutils, types

from . import simd
from .simd import FUSE, LANES, Float, Floats, Word, helper, instruction, load, spread, store, vector_at

Matrices = Annotated[Any, types.UniTuple(types.CPointer(types.float32), 4)]  # out, start, left, right
# The depth; from row to row in `out`, `start` and `left`; from column to column in `left`; from row to row
# and from panel to panel in `right`.
Strides = Annotated[Any, types.UniTuple(types.int64, 7)]

# Rows of an unpacked matrix read side by side: few enough for the processor to prefetch them all.
BAND = 16
# AVX-512 holds 32 whole vectors, and needs more sums under way than one panel gives. AVX2 holds 8.
MANY_REGISTERS = bool(binding.get_host_cpu_features().get("avx512f"))
# The heights of tile that are compiled, by their width in vectors.
HEIGHTS = (
    {4: (1, 2, 3, 4, 5, 6), 2: (1, 2, 3, 4, 8), 1: (1, 2, 4, 8)}
    if MANY_REGISTERS
    else {4: (1,), 2: (1, 2, 3), 1: (1, 3, 4, 5, 6)}
)
TALLEST = tuple(max(HEIGHTS.get(vectors, [0])) for vectors in range(5))


@instruction
def _tile(
    builder: Any, rows: Word, vectors: Word, matrices: Matrices, floor: Float, strides: Strides
) -> Word:
    """Computes the tallest tile of this width within `rows`, and returns its height."""
    done = cgutils.alloca_once_value(builder, rows.type(0))
    chosen = builder.append_basic_block()
    for width, heights in HEIGHTS.items():
        for height in reversed(heights):
            wide = builder.icmp_signed("==", vectors, vectors.type(width))
            with builder.if_then(builder.and_(wide, builder.icmp_signed(">=", rows, rows.type(height)))):
                _emit_tile(builder, height, width, matrices, floor, strides)
                builder.store(rows.type(height), done)
                builder.branch(chosen)
    builder.branch(chosen)
    builder.position_at_end(chosen)
    return builder.load(done)


def _emit_tile(builder: Any, rows: int, vectors: int, matrices: Any, floor: Any, strides: Any) -> None:
    """out = max(start + left @ right, floor) for `rows` × `vectors` vectors, which stay in registers."""
    cells = [(row, column) for row in range(rows) for column in range(vectors)]
    out, start, left, right = cgutils.unpack_tuple(builder, matrices)
    depth, out_stride, start_stride, left_stride, left_step, right_stride, panel_stride = (
        cgutils.unpack_tuple(builder, strides)
    )

    def advance(pointer: Any, count: int, stride: Any) -> Any:
        return builder.gep(pointer, [builder.mul(stride, stride.type(count))])

    def tile_at(pointer: Any, stride: Any) -> list[Any]:
        return [
            vector_at(builder, advance(advance(pointer, r, stride), c, depth.type(LANES))) for r, c in cells
        ]

    sums = [
        cgutils.alloca_once_value(builder, builder.load(cell, align=4))
        for cell in tile_at(start, start_stride)
    ]
    with cgutils.for_range(builder, depth) as loop:
        factors = builder.gep(left, [builder.mul(loop.index, left_step)])
        line = builder.gep(right, [builder.mul(loop.index, right_stride)])
        weights = [
            builder.load(vector_at(builder, advance(line, c, panel_stride)), align=4) for c in range(vectors)
        ]
        for (row, column), total in zip(cells, sums, strict=True):
            if column == 0:
                factor = spread(builder, builder.load(advance(factors, row, left_stride)))
            product = builder.fmul(factor, weights[column], flags=FUSE)
            builder.store(builder.fadd(builder.load(total), product, flags=FUSE), total)
    floor = spread(builder, floor)
    for output, total in zip(tile_at(out, out_stride), map(builder.load, sums), strict=True):
        # A NaN fails the comparison and so survives.
        builder.store(builder.select(builder.fcmp_ordered(">", floor, total), floor, total), output, align=4)


@instruction
def _transpose(builder: Any, packed: Floats, matrix: Floats, stride: Word) -> None:
    """Writes the first four columns of LANES rows as four vectors."""
    quad = ir.VectorType(ir.FloatType(), 4).as_pointer()

    def shuffle(first: Any, second: Any, order: list[int]) -> Any:
        return builder.shuffle_vector(first, second, ir.VectorType(simd.INT32, len(order))(order))

    def joined(rows: range) -> Any:
        if len(rows) == 1:
            row = builder.gep(matrix, [builder.mul(stride, stride.type(rows[0]))])
            return builder.load(builder.bitcast(row, quad), align=4)
        half = len(rows) // 2
        return shuffle(joined(rows[:half]), joined(rows[half:]), list(range(4 * len(rows))))

    # What is left is a 4 × 4 transposition within each group of four lanes, which processors do fast.
    lines = [joined(range(first, LANES, 4)) for first in range(4)]
    low = [lane // 4 * 4 + lane % 4 // 2 + lane % 2 * LANES for lane in range(LANES)]
    high = [lane + 2 for lane in low]
    for _ in range(2):
        lines = [shuffle(lines[first], lines[first + 2], order) for first in (0, 1) for order in (low, high)]
    for index, line in enumerate(lines):
        builder.store(line, vector_at(builder, builder.gep(packed, [stride.type(index * LANES)])), align=4)


@helper
def multiply_panels(matrices: Matrices, rows: int, panels: int, floor: float, strides: Strides) -> int:
    """Multiplies all rows by as many of the next `panels` as suits them, and returns how many."""
    out, start, left, right = matrices
    _, out_stride, start_stride, left_stride, _, _, _ = strides
    # Few rows need wide tiles, or each multiply-add would wait for the one before it.
    vectors = 4
    while vectors > 1 and not (panels >= vectors and (MANY_REGISTERS or rows <= TALLEST[vectors])):
        vectors //= 2
    while rows > 0:
        wanted = (rows + 1) // 2 if TALLEST[vectors] < rows < 2 * TALLEST[vectors] else rows
        done = _tile(wanted, vectors, (out, start, left, right), floor, strides)
        out, start = out + done * out_stride, start + done * start_stride
        left, rows = left + done * left_stride, rows - done
    return vectors


@helper
def padded(width: int) -> int:
    return (width + LANES - 1) // LANES * LANES


@helper
def multiply(out: Floats, left: Floats, right: Floats, rows: int, depth: int, width: int) -> None:
    """out [rows, padded(width)] += left [rows, depth] @ right [depth, width], with `right` read in place."""
    stride, whole = padded(width), width // LANES
    for top in range(0, depth, BAND):
        strides = (min(BAND, depth - top), stride, stride, depth, 1, width, LANES)
        panel = 0
        while panel < whole:
            sums = out + panel * LANES
            matrices = (sums, sums, left + top, right + top * width + panel * LANES)
            panel += multiply_panels(matrices, rows, whole - panel, -math.inf, strides)
    column = whole * LANES
    for row in range(rows if column < width else 0):
        total = load(out + row * stride + column, LANES)
        for index in range(depth):
            total = total + left[row * depth + index] * load(right + index * width + column, width - column)
        store(out + row * stride + column, LANES, total)


@helper
def multiply_packed(
    out: Floats, left: Floats, right: Floats, rows: int, depth: int, width: int, backwards: bool
) -> None:
    """As `multiply`, for a packed `right`.

    Callers alternate `backwards`, so that a pass begins with what the last one left in the cache.
    """
    panels = padded(width) // LANES
    strides = (depth, panels * LANES, panels * LANES, depth, 1, LANES, depth * LANES)
    groups = (panels + 3) // 4
    for group in range(groups):
        panel = 4 * (groups - 1 - group if backwards else group)
        end = min(panel + 4, panels)
        while panel < end:
            sums, weights = out + panel * LANES, right + panel * depth * LANES
            panel += multiply_panels((sums, sums, left, weights), rows, end - panel, -math.inf, strides)


@helper
def pack(packed: Floats, matrix: Floats, depth: int, width: int, stride: int) -> None:
    """Rearranges [depth, width] into consecutive panels [depth, LANES], padding the last with zeros."""
    for top in range(0, depth, BAND):
        for column in range(0, width, LANES):
            for index in range(top, min(top + BAND, depth)):
                line = load(matrix + index * stride + column, width - column)
                store(packed + column * depth + index * LANES, LANES, line)


@helper
def pack_transposed(packed: Floats, matrix: Floats, depth: int, width: int, stride: int) -> None:
    """As `pack`, for a matrix stored as [width, depth]."""
    for column in range(0, width, LANES):
        panel, source = packed + column * depth, matrix + column * stride
        whole = depth // 4 * 4 if column + LANES <= width else 0
        for index in range(0, whole, 4):
            _transpose(panel + index * LANES, source + index, stride)
        for index in range(whole, depth):
            store(panel + index * LANES, LANES, simd.zeros())
            for lane in range(min(LANES, width - column)):
                panel[index * LANES + lane] = source[lane * stride + index]
