"""exp, tanh and the sigmoid for float32 in plain arithmetic, which vectorises, unlike the C library's."""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir

from .simd import INT32, INTERNAL, Float, instruction, intrinsic, spread, vector

# With its own flags, since a loop that sums may reorder its arithmetic, and this must not.
_inlined = numba.njit(forceinline=True, fastmath={"contract"}, **INTERNAL)
F = np.float32
# Beyond these, exp is zero or infinite.
LOWEST, HIGHEST = F(-104), F(89)
# log 2 as a short number, whose multiples are exact, and the rest.
LOG_TWO_HIGH, LOG_TWO_LOW = F(355 / 512), F(math.log(2) - 355 / 512)
TAYLOR = tuple(F(1 / math.factorial(power)) for power in range(7, -1, -1))
# tanh(x) / x in x²: a minimax rational fit on ±9.1 (relative error 2.4e-8), beyond which tanh rounds to ±1.
NUMERATOR = tuple(map(F, (1.32429022e-8, 2.05341192e-5, 3.4912919e-3, 0.133775009, 1)))
DENOMINATOR = tuple(map(F, (7.73248027e-7, 3.27842351e-4, 2.58609197e-2, 0.467108212, 1)))


@instruction
def _two_to(builder: Any, power: Float) -> Float:
    exponent = builder.add(builder.fptosi(power, INT32), INT32(127))
    return builder.bitcast(builder.shl(exponent, INT32(23)), ir.FloatType())


@intrinsic
def _clamp(typing: Any, value: Any, limit: Any) -> Any:
    """Limits a number or a vector's lanes to ±limit. A NaN fails both comparisons and so survives."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x, high = values[0], spread(builder, values[1]) if value == vector else values[1]
        x = builder.select(builder.fcmp_ordered("<", high, x), high, x)
        return builder.select(builder.fcmp_ordered(">", builder.fneg(high), x), builder.fneg(high), x)

    return value(value, numba.float32), emit


@_inlined
def _polynomial(x: Any, coefficients: Any) -> Any:
    total = coefficients[0] * x + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


@_inlined
def exp(x: Any) -> Any:
    within = min(x, HIGHEST) if x > LOWEST else F(0)  # an underflow would be slow
    doublings = np.rint(within * F(1 / math.log(2)))
    rest, half = within - doublings * LOG_TWO_HIGH - doublings * LOG_TWO_LOW, np.floor(F(0.5) * doublings)
    result = _polynomial(rest, TAYLOR) * _two_to(half) * _two_to(doublings - half)
    return result if x > LOWEST else F(0) if x <= LOWEST else x


@_inlined
def tanh(x: Any) -> Any:
    """Of a number or a vector. The fit passes 1 before 12, so the outer limit makes saturation exact."""
    x = _clamp(x, 12.0)
    return _clamp(x * _polynomial(x * x, NUMERATOR) / _polynomial(x * x, DENOMINATOR), 1.0)


@_inlined
def sigmoid(x: Any) -> Any:
    return 0.5 + 0.5 * tanh(0.5 * x)
