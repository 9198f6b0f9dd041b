"""A register-blocked matrix product for a few rows, which a BLAS call would spend on setting up.

Every output is summed in the same order whatever tile holds it, so a row's result does not depend on
which rows are multiplied beside it.
"""

from typing import Any

from numba.core import cgutils, types

from agent.kernels.cpu.simd import FUSE, LANES, Floats, helper, intrinsic, load, spread, store, vector_at

# Rows of an unpacked matrix read side by side: few enough for the processor to prefetch them all.
BAND = 16


@intrinsic(prefer_literal=True)
def _tile(typing: Any, rows: Any, vectors: Any, out: Any, left: Any, right: Any, strides: Any) -> Any:
    """out += left @ right for `rows` × `vectors` vectors of output, which stay in registers throughout."""
    cells = [(row, column) for row in range(rows.literal_value) for column in range(vectors.literal_value)]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, left, right = values[2:5]
        depth, out_stride, left_stride, right_stride, panel_stride = cgutils.unpack_tuple(builder, values[5])

        def advance(pointer: Any, count: int, stride: Any) -> Any:
            return builder.gep(pointer, [builder.mul(stride, stride.type(count))])

        lanes = depth.type(LANES)
        outputs = [vector_at(builder, advance(advance(out, r, out_stride), c, lanes)) for r, c in cells]
        sums = [cgutils.alloca_once_value(builder, builder.load(output, align=4)) for output in outputs]
        with cgutils.for_range(builder, depth) as loop:
            factors = builder.gep(left, [loop.index])
            weights = builder.gep(right, [builder.mul(loop.index, right_stride)])
            for (row, column), total in zip(cells, sums, strict=True):
                factor = spread(builder, builder.load(advance(factors, row, left_stride)))
                weight = builder.load(vector_at(builder, advance(weights, column, panel_stride)), align=4)
                product = builder.fmul(factor, weight, flags=FUSE)
                builder.store(builder.fadd(builder.load(total), product, flags=FUSE), total)
        for output, total in zip(outputs, sums, strict=True):
            builder.store(builder.load(total), output, align=4)

    return types.void(rows, vectors, out, left, right, strides), emit


@helper
def _panels(out: Floats, left: Floats, right: Floats, rows: int, panels: int, strides: Any) -> int:
    """Multiplies all rows by as many of the next `panels` as suits them, and returns how many."""
    _, out_stride, left_stride, _, _ = strides
    # Few rows need wide tiles, or each multiply-add would wait for the one before it.
    if rows == 1 and panels >= 4:
        _tile(1, 4, out, left, right, strides)
        return 4
    if rows <= 3 and panels >= 2:
        if rows == 1:
            _tile(1, 2, out, left, right, strides)
        elif rows == 2:
            _tile(2, 2, out, left, right, strides)
        else:
            _tile(3, 2, out, left, right, strides)
        return 2
    while rows > 0:
        if rows == 6 or rows > 9:
            _tile(6, 1, out, left, right, strides)
            done = 6
        elif rows == 5 or rows == 9:
            _tile(5, 1, out, left, right, strides)
            done = 5
        elif rows >= 4:
            _tile(4, 1, out, left, right, strides)
            done = 4
        elif rows == 3:
            _tile(3, 1, out, left, right, strides)
            done = 3
        else:
            _tile(1, 1, out, left, right, strides)
            done = 1
        out, left, rows = out + done * out_stride, left + done * left_stride, rows - done
    return 1


@helper
def padded(width: int) -> int:
    return (width + LANES - 1) // LANES * LANES


@helper
def multiply(out: Floats, left: Floats, right: Floats, rows: int, depth: int, width: int) -> None:
    """out [rows, padded(width)] += left [rows, depth] @ right [depth, width], with `right` read in place."""
    stride, whole = padded(width), width // LANES
    for top in range(0, depth, BAND):
        strides = (min(BAND, depth - top), stride, depth, width, LANES)
        panel = 0
        while panel < whole:
            column = panel * LANES
            panel += _panels(
                out + column, left + top, right + top * width + column, rows, whole - panel, strides
            )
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
    strides = (depth, panels * LANES, depth, LANES, depth * LANES)
    groups = (panels + 3) // 4
    for group in range(groups):
        panel = 4 * (groups - 1 - group if backwards else group)
        end = min(panel + 4, panels)
        while panel < end:
            panel += _panels(
                out + panel * LANES, left, right + panel * depth * LANES, rows, end - panel, strides
            )


@helper
def pack(packed: Floats, matrix: Floats, depth: int, width: int) -> None:
    """Rearranges [depth, width] into consecutive panels [depth, LANES], padding the last with zeros."""
    for top in range(0, depth, BAND):
        for column in range(0, width, LANES):
            for index in range(top, min(top + BAND, depth)):
                line = load(matrix + index * width + column, width - column)
                store(packed + column * depth + index * LANES, LANES, line)


@helper
def pack_transposed(packed: Floats, matrix: Floats, depth: int, width: int) -> None:
    """As `pack`, for a matrix stored as [width, depth]."""
    for column in range(0, width, LANES):
        for index in range(depth):
            line, source = packed + column * depth + index * LANES, matrix + column * depth + index
            if column + LANES <= width:
                for lane in range(LANES):
                    line[lane] = source[lane * depth]
            else:
                for lane in range(LANES):
                    line[lane] = source[lane * depth] if column + lane < width else 0.0
