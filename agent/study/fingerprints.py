"""Digests of the user's code, so that a study never mixes members from before and after an edit."""

import argparse
import ast
import dis
import hashlib
import itertools
import json
import numbers
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.sources import EnvSource
from lambda_discrepancy.envs.user_code import project_of

from ..run.storage import write_atomically
from ..settings.config import Config
from ..settings.parts import given_classes, own_parts

FILE = "fingerprints.json"
# By "environment: what was digested". None marks a value that training changes, such as a counter.
Fingerprint = dict[str, str | None]
_INSIDES = ("co_code", "co_consts", "co_names", "__func__", "__self__", "func", "args", "keywords", "fget")


def take(env: str, config: Config, source: EnvSource) -> Fingerprint:
    """Of the environment, its wrappers and the network's parts, be they named or given as objects."""
    code = _Code()
    for name in [*own_parts(config), *[source.name] * bool(source.imports)]:
        place, _, attribute = name.rpartition(":")
        if place.endswith(".py"):
            code.add_file(Path(place), f"the file of {attribute}")
        elif place == "__main__":
            code.add(attribute, given_classes.get(name))
        else:
            code.add_module(place, [source.folder or ".", *sys.path])
    code.add_id(source.name)
    for at, given in source.objects.items():
        code.add((source.name, *source.wraps)[at], given.fn)
    return {f"{env}: {name}": digest.hexdigest()[:16] for name, digest in code.digests.items()}


def load(study: Path) -> Fingerprint:
    """A study of an earlier release has none."""
    try:
        return dict(json.loads((study / FILE).read_bytes()).items())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, AttributeError):
        raise UsageError(f"{study / FILE} is damaged. Delete it, if your code is as it was.") from None


def require_same(study: Path, stored: Fingerprint, now: Fingerprint) -> None:
    for name in now:
        if stored.get(name) not in (None, now[name]):
            raise UsageError(
                f"{name} has changed since {study} began. Undo that, or choose another --run-dir. "
                f"If the change cannot affect any result, delete {study / FILE}."
            )


def of_files(fingerprint: Fingerprint) -> Fingerprint:
    return {name: digest for name, digest in fingerprint.items() if ": the file " in name}


@contextmanager
def recording(study: Path, before: Fingerprint, retake: Callable[[], Fingerprint]) -> Iterator[None]:
    """Store the fingerprint. A value that the block changes is state, and counts no more."""
    write_atomically(study / FILE, json.dumps(before, indent=1).encode())
    try:
        yield
    finally:
        after = retake()
        if state := [name for name in after.keys() - of_files(after) if before.get(name) != after[name]]:
            write_atomically(study / FILE, json.dumps(before | dict.fromkeys(state), indent=1).encode())


class _Code:
    """Digests, by name, of files and objects and of all the user's code that these refer to."""

    def __init__(self) -> None:
        self.digests: dict[str, Any] = {}
        self._seen: set[Any] = set()

    def add(self, name: str, value: Any) -> None:
        with suppress(RecursionError):  # a value that holds itself
            text = re.sub(r" at 0x\w+", "", ascii(self._plain(value)))
            self.digests.setdefault(name, hashlib.sha256()).update(text.encode())

    def add_id(self, name: str) -> None:
        """The registration and the code of a Gymnasium id, if this is one."""
        if not (spec := gym.registry.get(name)) or name in self._seen:
            return
        self._seen.add(name)
        module, _, attribute = str(spec.entry_point).partition(":")
        in_script = getattr(sys.modules["__main__"], attribute, None) if module == "__main__" else None
        self.add(
            f"the registration of {name}",
            (in_script or spec.entry_point, spec.kwargs, spec.max_episode_steps),
        )
        if module != "__main__":
            self.add_module(module, sys.path)

    def add_module(self, module: str, folders: Iterable[str | Path]) -> None:
        """Its file and its packages', with nothing imported."""
        path = module.split(".")
        if path[0] == "lambda_discrepancy" or not all(map(str.isidentifier, path)):
            return
        stems = list(itertools.accumulate(path, os.path.join))
        for folder in folders:
            candidates = [Path(folder, stem + end) for stem in stems for end in (".py", "/__init__.py")]
            if files := [file.resolve() for file in candidates if os.path.isfile(file)]:
                for file in itertools.filterfalse(_is_installed, files):
                    self.add_file(file, f"the file {file.relative_to(project_of(file))}")
                return

    def add_file(self, file: Path, name: str) -> None:
        """Without comments or a script's main block. Imports count in functions and as entry points too."""
        if file in self._seen:
            return
        self._seen.add(file)
        with suppress(OSError, SyntaxError, ValueError):  # importing it will say so
            tree = ast.parse(file.read_bytes())
            tree.body = [each for each in tree.body if not ast.unparse(each).startswith("if __name__ ==")]
            self.add(name, ast.unparse(tree))
            for node in ast.walk(tree):
                level = getattr(node, "level", 0)
                folders = file.parents[level - 1 : level] if level else [project_of(file), file.parent]
                if isinstance(node, ast.Import | ast.ImportFrom):
                    for alias in node.names:
                        module = f"{getattr(node, 'module', None) or ''}.{alias.name}"
                        self.add_module(module.strip(".*"), folders)
                elif isinstance(node, ast.Constant) and re.fullmatch(r"[\w.]+:\w+", str(node.value)):
                    self.add_module(str(node.value).partition(":")[0], folders)

    def _plain(self, value: Any) -> Any:
        """As data that has no file name or line number in it."""
        match value:
            case type() | FunctionType() | ModuleType():
                self._add_definition(value)
                return value.__name__
            case str():
                self.add_id(value)
                return value
            case None | numbers.Number() | bytes() | range() | Path() | gym.Space():
                return value
            case set() | frozenset():
                return sorted(ascii(self._plain(each)) for each in value)
            case list() | tuple():
                return [self._plain(each) for each in value]
            case dict():
                return self._plain(list(value.items()))
            case CodeType() | MethodType() | partial() | property() | staticmethod() | classmethod():
                return self._plain([getattr(value, name, None) for name in _INSIDES])
            case np.ndarray() if value.dtype != object:
                return value.shape, hashlib.sha256(value.tobytes()).digest()
        if hasattr(type(value), "tolist"):  # as tensors have
            return self._plain(value.tolist())
        contents = getattr(value, "__dict__", {})
        if not (isinstance(value, argparse.Namespace | SimpleNamespace) or _is_users(type(value))):
            # Of a library's object, only the function or the environments that it wraps.
            contents = [contents.get(name) for name in ("__wrapped__", "env", "env_fns")]
        return self._plain((type(value), contents))

    def _add_definition(self, value: Any) -> None:
        if isinstance(value, ModuleType):
            return self.add_module(value.__name__, sys.path)
        if value in self._seen or not _is_users(value):
            return None
        self._seen.add(value)
        name = value.__qualname__
        if isinstance(value, type):
            self.add(name, (value.__bases__, [key for key, each in vars(value).items() if callable(each)]))
            for key, each in list(vars(value).items()):
                if callable(each) or not key.startswith("__"):
                    self.add(f"{name}.{key}", each)
            return None
        self.add(name, (value.__code__, value.__defaults__, value.__kwdefaults__))
        for key, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # an empty cell
                self.add(key, cell.cell_contents)
        for each in _instructions(value.__code__):
            if each.opname == "LOAD_GLOBAL" and each.argval in value.__globals__:
                self.add(each.argval, value.__globals__[each.argval])
            elif each.opname == "IMPORT_NAME":
                self.add_module(each.argval, sys.path)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        yield from (
            _instructions(instruction.argval) if isinstance(instruction.argval, CodeType) else [instruction]
        )


def _is_installed(file: Any) -> bool:
    return "-packages" in str(file) or str(file).startswith(sysconfig.get_path("stdlib"))


def _is_users(definition: Any) -> bool:
    module = str(definition.__module__)
    if module.partition(".")[0] in ("lambda_discrepancy", *sys.stdlib_module_names):
        return False
    return not _is_installed(getattr(sys.modules.get(module), "__file__", ""))
