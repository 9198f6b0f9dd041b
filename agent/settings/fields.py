"""Dataclass fields that carry their own help and limits, so flags, keywords and files are checked alike."""

import dataclasses
import difflib
import json
import math
import numbers
import os
import types
import typing
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, dataclass_transform

from lambda_discrepancy.envs.errors import UsageError

Given = TypeVar("Given")
Held = TypeVar("Held")
Kind = TypeVar("Kind")

# Other libraries' names, where the nearest spelling is no help.
_SYNONYMS = {"learning_rate": "lr", "n_steps": "rollout_steps", "discount": "gamma"}


class Takes(Generic[Given, Held]):
    """The type of a setting that may be given in more forms than it is held in."""

    if TYPE_CHECKING:

        def __get__(self, instance: Any, owner: Any) -> Held: ...
        def __set__(self, instance: Any, value: Given) -> None: ...


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(dataclasses.field,))
def settings_class(kind: type[Kind]) -> type[Kind]:
    return dataclasses.dataclass(frozen=True, kw_only=True)(kind)


def setting(
    default: Any,
    help: str,
    shown: str | None = None,
    low: float = -math.inf,
    high: float = 1e15,
    per_member: bool = False,
    **argparse: Any,
) -> Any:
    """A field. `shown` says in words what a default of None stands for.

    A `per_member` field takes several values too, which make a grid. It then holds a tuple of them.
    """
    metadata = {
        "help": help,
        "shown": shown,
        "limits": (low, high),
        "per_member": per_member,
        "argparse": argparse,
    }
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def fields_of(*kinds: type) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for kind in kinds for field in dataclasses.fields(kind)}


def given_type(field: dataclasses.Field[Any]) -> Any:
    return typing.get_args(field.type)[0] if typing.get_origin(field.type) is Takes else field.type


def held_type(field: dataclasses.Field[Any]) -> Any:
    """Of one member's value, where that is not None."""
    kind = typing.get_args(field.type)[1] if typing.get_origin(field.type) is Takes else field.type
    optional = typing.get_origin(kind) in (types.UnionType, typing.Union)
    return typing.get_args(kind)[0] if optional else kind


def alternatives(value: Any, field: dataclasses.Field[Any]) -> tuple[Any, ...]:
    """The values of a `per_member` field, be they one or several."""
    if not _is_list(value):
        return (value,)
    values = tuple(value)
    one_list = typing.get_origin(held_type(field)) is tuple and not any(map(_is_list, values))
    return (values,) if one_list else values


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | dict)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def described(field: dataclasses.Field[Any], more: str = "") -> str:
    """Its help and its default."""
    text = f"{field.metadata['help']} {more}".strip()
    if field.metadata["per_member"] and typing.get_origin(held_type(field)) is not tuple:
        text += "; several make a grid"
    default = field.metadata["shown"] or shown(field.default)
    return f"{text} (default: {default})" if default else text


def shown(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if value in (None, (), dataclasses.MISSING):
        return "none"
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def require_known(names: Iterable[str], *kinds: type) -> None:
    known = fields_of(*kinds)
    for name in names:
        if name not in known:
            meant = _SYNONYMS.get(name, name)
            raise UsageError(f"unknown setting {name!r}.{_nearest(meant, known)}")


def _nearest(word: Any, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(word), known, n=1, cutoff=0.5)
    return f" Did you mean {close[0]!r}?" if close else ""


def check_fields(settings: Any) -> None:
    for field in dataclasses.fields(settings):
        object.__setattr__(settings, field.name, checked(getattr(settings, field.name), field))


def checked(value: Any, field: dataclasses.Field[Any]) -> Any:
    """Refuse a wrong value, and turn the rest into plain Python ones, the only kind a checkpoint can load."""
    if value is None and field.default is None:
        return None
    given = alternatives(value, field) if field.metadata["per_member"] else (value,)
    values = [_plain(each, held_type(field), field) for each in given]
    if len(values) == 1:
        return values[0]
    if not values:
        raise UsageError(f"{flag(field.name)} needs one or more values.")
    return tuple(values)


def _plain(value: Any, kind: Any, field: dataclasses.Field[Any]) -> Any:
    origin, arguments, hint = typing.get_origin(kind), typing.get_args(kind), ""
    if origin is tuple:
        return tuple(_plain(item, arguments[0], field) for item in (value if _is_list(value) else [value]))
    if origin is Literal:
        if value in arguments:
            return str(value)
        wanted, hint = " or ".join(arguments), _nearest(value, arguments)
    elif origin is dict:
        with suppress(TypeError, ValueError):
            # JSON would quietly turn tuples into lists and keys into text.
            if (stored := json.loads(json.dumps(dict(value)))) == value:
                return stored
        wanted = "a JSON object (text keys; numbers, text, lists and such objects as values)"
    elif kind is str:
        if isinstance(value, str | os.PathLike):
            return str(value)
        wanted = "text"
    elif kind is bool:
        if value in (True, False):
            return bool(value)
        wanted = "true or false"
    else:
        low, high = field.metadata["limits"]
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if is_number and low <= value <= high and (kind is float or value % 1 == 0):
            return kind(value)
        wanted = f"a {'whole ' if kind is int else ''}number from {low:g} to {high:g}"
    raise UsageError(f"{flag(field.name)} must be {wanted}, not {value!r}.{hint}")
