"""Flags made from the fields of a settings dataclass, and commands written out for a shell."""

import argparse
import dataclasses
import os
import shlex
import sys
import typing
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

from ..settings.fields import described, flag, held_type

_HOME = Path().resolve()  # the shell's folder, which an environment may leave


def add_flags(
    group: Any, settings: type, more_help: Mapping[str, str] | None = None, lists: Collection[str] = ()
) -> None:
    """Only flags that the user gives reach the namespace, as the last layer of the settings.

    Those in `lists` take several values, although their fields hold one.
    """
    for field in dataclasses.fields(settings):
        kind = held_type(field)
        origin, arguments = typing.get_origin(kind), typing.get_args(kind)
        options: dict[str, Any] = {}
        if kind is bool:
            options["action"] = argparse.BooleanOptionalAction
        elif origin is Literal:
            options["choices"] = arguments
        elif origin is tuple:
            options = {"nargs": "*", "action": "extend"}  # with no values, it switches a list off
            kind = arguments[0]
        if field.name in lists:
            options |= {"nargs": "+", "action": "extend"}
        if kind in (int, float):
            options |= {"type": number, "metavar": "N" if kind is int else "X"}
        if field.metadata["per_member"]:
            options = {"nargs": "+"} | options | {"action": "store"}
            options |= {"type": numbers} if origin is tuple else {}
        options |= field.metadata["argparse"]
        text = described(field, (more_help or {}).get(field.name, ""))
        group.add_argument(
            flag(field.name), default=argparse.SUPPRESS, help=text.replace("%", "%%"), **options
        )


def number(text: str) -> int | float:
    """Counts too may be written 1e6 or 1_000_000. The settings check that they are whole."""
    try:
        return int(text)
    except ValueError:
        return float(text)


def numbers(text: str) -> float | tuple[float, ...]:
    return tuple(map(float, text.split(","))) if "," in text else float(text)


def command(name: str, *arguments: object) -> str:
    """A command that works when pasted into the shell that started this one."""
    script = Path(sys.argv[0])
    if (
        name != "tensorboard"
        and script.suffix == ".py"
        and (_HOME / script).with_name(f"{name}.py").is_file()
    ):
        words = [_program("python", Path(sys.executable)), str(script.with_name(f"{name}.py"))]
    else:
        program = name if name == "tensorboard" else f"ld-{name}"
        words = [_program(program, Path(sys.executable).with_name(program))]
    return shlex.join([*words, *map(_argument, arguments)])


def _program(name: str, path: Path) -> str:
    """Its bare name if the shell finds it by that, as in an activated virtual environment."""
    if not path.exists() or (path.name == name and str(path.parent) in os.get_exec_path()):
        return name
    return str(path.relative_to(_HOME) if path.is_relative_to(_HOME) else path)


def _argument(value: object) -> str:
    return f"./{value}" if isinstance(value, Path) and str(value).startswith("-") else str(value)
