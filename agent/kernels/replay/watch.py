"""Finds the Python values that a call reads, so that a replay can tell when it has gone stale."""

import collections
import gc
import itertools
import operator
import random
import sys
import types
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn

# Code in these packages does the same whenever it is given the same.
_PURE = ("torch", "numpy", "numba", "cuda", *sys.stdlib_module_names)
_OURS = ("lambda_discrepancy.envs", "lambda_discrepancy.agent.kernels")
# A replay would leave out these calls, whose results or effects it cannot foresee.
_IMPURE_MODULES = ("time", "datetime", "random", "os", "posix", "logging", "pdb")
_IMPURE_FUNCTIONS = ("print", "next", "open", "input", "breakpoint", "tolist", "numpy")
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_PLAIN = (int, float, str, bytes, np.generic)
_ABSENT = object()


def _is_watched(module: str) -> bool:
    return module.partition(".")[0] not in _PURE and not module.startswith(_OURS)


def _stored(value: Any, name: str) -> Any:
    """The attribute or None, without a class's own `__getattr__`, which may raise anything."""
    try:
        return object.__getattribute__(value, name)
    except AttributeError:
        return None


def _has_state(value: Any) -> bool:
    return _stored(value, "__dict__") is not None or isinstance(value, types.MethodType)


def _same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and _all_same(first, second)
    return isinstance(first, _PLAIN) and isinstance(second, _PLAIN) and bool(first == second)


def _all_same(firsts: Sequence[Any], seconds: Sequence[Any]) -> bool:
    others = itertools.compress(itertools.count(), map(operator.is_not, firsts, seconds))
    return all(_same(firsts[at], seconds[at]) for at in others)


class Watch:
    """Follows every name in the code that runs, from its globals and arguments, to the values behind it."""

    def __init__(self) -> None:
        self.impure: str | None = None  # a call that no replay could stand in for
        self._values: dict[tuple[int, str], tuple[str, Callable[[], Any], Any]] = {}
        self._entered: dict[tuple[int, str], tuple[Any, str, Any]] = {}  # a table, a name in it, its value
        self._seen: dict[tuple[int, int], Any] = {}
        self._imports = 0

    def call(self, function: Callable[[], Any]) -> Any:
        before, collecting = sys.getprofile(), gc.isenabled()
        gc.disable()  # or other libraries' callbacks and finalisers would pass for the function's own calls
        sys.setprofile(self._event)
        try:
            return function()
        finally:
            sys.setprofile(before if callable(before) else None)
            getattr(before, "enable", int)()  # as cProfile is put back
            if collecting:
                gc.enable()
            self._seen.clear()
            self._readers = [read for _, read, _ in self._values.values()]
            self._first = [value for _, _, value in self._values.values()]
            self._columns = [[entry[at] for entry in self._entered.values()] for at in range(3)]

    def changed(self) -> str | None:
        """The name of a value that is no longer what it was when first read."""
        tables, names, values = self._columns
        with suppress(KeyError):  # this runs at every step, so the usual case stays in C
            entries_stand = all(map(operator.is_, map(operator.getitem, tables, names), values))
            if entries_stand and _all_same(list(map(operator.call, self._readers)), self._first):
                return None
        now = [(name, table.get(name, _ABSENT), value) for table, name, value in self._entered.values()]
        now += [(name, read(), value) for name, read, value in self._values.values()]
        return next((name for name, found, value in now if not _same(found, value)), None)

    def _event(self, frame: types.FrameType, event: str, argument: Any) -> None:
        code, module, caller = frame.f_code, frame.f_globals.get("__name__", ""), frame.f_back
        if (
            module.endswith(("importlib._bootstrap", "_frozen_importlib"))
            and code.co_name == "_find_and_load"
        ):
            self._imports += (event == "call") - (event == "return")
        if self._imports:  # which happen once, and handle half-built objects
            return
        from_watched = caller is not None and _is_watched(caller.f_globals.get("__name__", ""))
        if event == "call" and from_watched and module in _IMPURE_MODULES:
            self.impure = f"{module}.{code.co_name}"
        if not _is_watched(module):
            if event == "call" and from_watched and code.co_name == "__array__":
                self.impure = "numpy"
        elif event == "c_call":
            if argument.__name__ in _IMPURE_FUNCTIONS or argument.__module__ in _IMPURE_MODULES:
                self.impure = argument.__name__
        elif event == "call":
            names = (*code.co_names, code.co_name)
            self._entries(frame.f_globals, code, names)
            # Lists and dicts that are passed around are made afresh, or are reached through a name elsewhere.
            for name, value in frame.f_locals.items():
                if _has_state(value):
                    self._follow(name, value, code, names)
        elif event == "return" and caller is not None and _has_state(argument):
            self._follow(code.co_name, argument, caller.f_code, caller.f_code.co_names)

    def _keep(self, owner: Any, name: str, read: Callable[[], Any]) -> Any:
        return self._values.setdefault((id(owner), name), (name, read, read()))[2]

    def _entries(self, table: Any, code: types.CodeType, names: Collection[str], owner: Any = None) -> None:
        for name in names:
            if name in table:
                entry = self._entered.setdefault((id(owner or table), name), (table, name, table[name]))
                self._follow(name, entry[2], code, names)

    def _follow(self, name: str, value: Any, code: types.CodeType, names: Collection[str]) -> None:
        if isinstance(value, (Tensor, *_PLAIN)) or (id(value), id(code)) in self._seen:
            return
        self._seen[id(value), id(code)] = value
        if isinstance(value, _GENERATORS) or isinstance(_stored(value, "__self__"), _GENERATORS):
            self.impure = name
        elif isinstance(value, np.ndarray):
            self._keep(value, name, value.tobytes)
        elif isinstance(value, tuple | list | set | dict | collections.deque):
            read = partial(tuple, value.values() if isinstance(value, dict) else value)
            for item in value if isinstance(value, tuple) else self._keep(value, name, read):
                self._follow(name, item, code, names)
        elif isinstance(value, types.FunctionType):
            if _is_watched(value.__globals__.get("__name__", "")):
                self._entries(vars(value), code, names)
                self._follow(name, value.__defaults__, code, names)
                for free, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                    self._follow(free, self._keep(cell, free, partial(_content, cell)), code, names)
        elif isinstance(value, types.ModuleType):
            if _is_watched(value.__name__) or value.__name__ in ("numpy", "numpy.random", "random", "os"):
                self._entries(vars(value), code, names)
        else:
            if not isinstance(value, type):
                self._entries(_stored(value, "__dict__") or {}, code, names)
            if isinstance(value, nn.Module) and hasattr(value, "training"):  # not still under construction
                self._follow(name, tuple(value.children()), code, names)
            for kind in (value if isinstance(value, type) else type(value)).__mro__:
                if _is_watched(kind.__module__):
                    self._entries(vars(kind), code, names, kind)
                    for default in vars(kind).keys() & names:  # which the instance may come to override
                        if isinstance(vars(kind)[default], (*_PLAIN, tuple, types.NoneType)):
                            self._keep(value, default, partial(getattr, value, default))
                    for slot in set(names).intersection(getattr(kind, "__slots__", ())):
                        read = partial(getattr, value, slot, _ABSENT)
                        self._follow(slot, self._keep(value, slot, read), code, names)


def _content(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return _ABSENT
