"""exp and tanh for float32 in plain arithmetic, which the compiler vectorises, unlike the C library's."""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import types

from .simd import INTERNAL, intrinsic

# With its own flags, since a loop that sums may reorder its arithmetic, and this must not.
_inlined = numba.njit(forceinline=True, fastmath={"contract"}, **INTERNAL)
F = np.float32
# Beyond these, exp is zero or infinite.
LOWEST, HIGHEST = F(-104), F(89)
# log 2 as a short number, whose multiples are exact, and the rest.
LOG_TWO_HIGH, LOG_TWO_LOW = F(355 / 512), F(math.log(2) - 355 / 512)
TAYLOR = tuple(F(1 / math.factorial(power)) for power in range(7, 0, -1))


@intrinsic
def _two_to(typing: Any, power: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(32)
        exponent = builder.add(builder.fptosi(values[0], word), word(127))
        return builder.bitcast(builder.shl(exponent, word(23)), ir.FloatType())

    return types.float32(types.float32), emit


@_inlined
def _split(x: Any) -> tuple[Any, Any]:
    """n and s such that exp(x) = 2ⁿ (1 + s)."""
    doublings = np.rint(x * F(1 / math.log(2)))
    rest, series = x - doublings * LOG_TWO_HIGH - doublings * LOG_TWO_LOW, F(0)
    for term in TAYLOR:
        series = (series + term) * rest
    return doublings, series


@_inlined
def exp(x: Any) -> Any:
    doublings, series = _split(min(x, HIGHEST) if x > LOWEST else F(0))  # an underflow would be slow
    half = np.floor(F(0.5) * doublings)
    result = (F(1) + series) * _two_to(half) * _two_to(doublings - half)
    return result if x > LOWEST else F(0) if x <= LOWEST else x


@_inlined
def tanh(x: Any) -> Any:
    doublings, series = _split(F(2) * max(F(-10), x if x < F(10) else F(10)))
    less_one = _two_to(doublings) * series + (_two_to(doublings) - F(1))
    return less_one / (less_one + F(2)) if x == x else x
