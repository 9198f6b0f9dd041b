"""A task's rules compiled for the CPU, as a C function that other compiled code can call too."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import carray, types
from numba.extending import overload

from ..compile_cache import compile_cached
from .kernel import Slots, build_kernel
from .rules import RULE_FUNCTIONS, Rules, rule
from .task import Task

# Reference counts and division checks would cost more than the rules themselves, and wrappers compile slowly.
_OPTIONS: Any = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_WHOLE, _NUMBER, _FLAG = map(types.CPointer, (types.int64, types.float32, types.boolean))
_SIGNATURE = types.void(
    *(*[types.int64] * 4, _WHOLE, _WHOLE, _WHOLE, types.CPointer(types.float64)),
    *(_WHOLE, _NUMBER, _NUMBER, _NUMBER, _FLAG, _FLAG, _FLAG),
)


@rule
def _every_slot() -> tuple[int, int]:
    return 0, 1


@functools.cache
def _offer_to_cpu(function: Callable[..., Any]) -> None:
    overload(function, target="cpu", strict=False, jit_options=_OPTIONS)(lambda *args: function)


@functools.cache
def cpu_kernel(rules: Rules) -> Any:
    """A call serves one `part` of the environments, which lie in parts of `count`."""
    loop = build_kernel(rules, _every_slot)
    for function in (*RULE_FUNCTIONS, loop):
        _offer_to_cpu(function)

    def kernel(
        part: int,
        unused: int,
        count: int,
        mode: int,
        actions: Any,
        sizes: Any,
        settings: Any,
        tables: Any,
        states: Any,
        observations: Any,
        successors: Any,
        rewards: Any,
        terminated: Any,
        truncated: Any,
        masks: Any,
    ) -> None:
        first, end = part * count, (part + 1) * count
        loop(
            mode,
            carray(actions, end)[first:],
            sizes[0],
            carray(settings, sizes[1]),
            carray(tables, sizes[2]),
            carray(states, (end, sizes[3]))[first:],
            carray(observations, (end, sizes[4]))[first:],
            carray(successors, (end, sizes[4]))[first:],
            carray(rewards, end)[first:],
            carray(terminated, end)[first:],
            carray(truncated, end)[first:],
            carray(masks, (end, sizes[5]))[first:],
        )

    kernel.__qualname__ = loop.__qualname__
    return compile_cached(functools.partial(numba.cfunc, _SIGNATURE), kernel, error_model="numpy")


class Stepper:
    """A task's kernel, bound to the arrays that it writes."""

    def __init__(self, task: Task, slots: Slots) -> None:
        self.task, self.slots = task, slots
        self.actions = np.zeros(len(slots.states), np.int64)
        widths = (each.shape[1] for each in (slots.states, slots.observations, slots.masks))
        sizes = np.array([task.max_steps, len(task.settings), len(task.tables), *widths], np.int64)
        constants = sizes, np.array(task.settings, np.int64), np.array(task.tables, np.float64)
        self._arrays = (self.actions, *constants, *slots)
        self.addresses = tuple(array.ctypes.data for array in self._arrays)
        self.function: int = cpu_kernel(task.rules).address
        self._call = ctypes.PYFUNCTYPE(None, *[ctypes.c_int64] * len(_SIGNATURE.args))(self.function)

    def __call__(self, mode: int) -> None:
        self._call(0, 0, len(self.actions), mode, *self.addresses)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stepper, (self.task, self.slots)  # a copy has other addresses
