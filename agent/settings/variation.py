"""`--suite` and `--vary`: from names and values to the combinations that a study trains."""

import itertools
import json
import re
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from lambda_discrepancy.envs.errors import UsageError

from .chain import Layer
from .config import GRID, Config, Runtime, Scheduling
from .fields import Takes, checked, fields_of, flag, held_type, require_known, setting, settings_class
from .parts import checked_names
from .suites import SUITES

OPTION = "env_kwargs."  # before the name of an environment's option
Axes = dict[str, list[Any]]
_WORD = r'(?:\[[^\]]*\]|\([^)]*\)|\{[^}]*\}|"[^"]*"|[^,])+'  # up to a comma outside brackets and quotes
_SWITCHES = {"on": True, "off": False}
_CONSTANTS = {"True": True, "False": False, "None": None}


@settings_class
class Variation:
    """What a study compares."""

    suite: str | None = setting(None, f"in place of --env, the tasks of {', '.join(SUITES)}", metavar="NAME")
    vary: Takes[Mapping[str, Any] | Sequence[str] | None, tuple[str, ...] | None] = setting(
        None,
        "train every combination of these values, as in core=gru,lstm env-kwargs.length=10,20",
        "nothing",
        metavar="NAME=A,B",
    )


def separate(file: Layer, flags: Layer) -> tuple[Layer, Layer, Axes]:
    """The two layers without `suite` and `vary`, and the axes. Environments and agents become lists."""
    file, flags = _with_tasks(file), _with_tasks(flags)
    in_file, axes = read_axes(file.pop("vary", None)), read_axes(flags.pop("vary", None))
    given = flat(flags)
    for name in given.keys() & axes.keys():
        raise UsageError(f"{name} is both given and varied. Drop one of the two.")
    axes = {name: values for name, values in in_file.items() if name not in given} | axes
    file = {name: value for name, value in file.items() if name not in axes}
    lists = {name: axes.pop(name) for name in ("env", "agent") if name in axes}
    return file, flags | lists, axes


def _with_tasks(layer: Layer) -> Layer:
    suite, rest = layer.get("suite"), {name: value for name, value in layer.items() if name != "suite"}
    if suite is None:
        return rest
    if str(suite) not in SUITES:
        raise UsageError(f"unknown suite {suite!r}. Choose from {', '.join(SUITES)}.")
    if "env" in layer:
        raise UsageError("--suite stands in place of --env. Drop one of the two.")
    return rest | {"env": list(SUITES[suite])}


def flat(settings: Mapping[str, Any]) -> Layer:
    """With each of the environment's options as a setting of its own, as TOML's dotted keys write them."""
    if not isinstance(options := settings.get("env_kwargs"), Mapping):
        return dict(settings)
    rest = {name: value for name, value in settings.items() if name != "env_kwargs"}
    return rest | {f"{OPTION}{key}": value for key, value in options.items()}


def combinations(axes: Axes) -> Iterator[Layer]:
    """Values that can share a population stay together, as a grid."""
    choices = [_grids(values) if name in GRID else values for name, values in axes.items()]
    for values in itertools.product(*choices):
        yield dict(zip(axes, values, strict=True))


def _grids(values: list[Any]) -> list[Any]:
    """Members can differ in a number, but not in whether they have one, nor in the length of a list."""
    by_length: dict[int, list[Any]] = {}
    for value in values:
        if value is not None:
            by_length.setdefault(len(value) if isinstance(value, tuple) else 1, []).append(value)
    return [None] * (None in values) + list(by_length.values())


def read_axes(vary: Any) -> Axes:
    """From a mapping of names to lists, or from words such as `core=gru,lstm`."""
    axes: Axes = {}
    for typed, given in flat(vary).items() if isinstance(vary, Mapping) else _pairs(vary or ()):
        head, dot, option = str(typed).lstrip("-").partition(".")
        name = head.replace("-", "_") + dot + option
        several = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
        values = [_checked(name, each) for each in (given if several else [given])]
        if name in axes:
            raise UsageError(f"--vary names {typed} twice. List all its values once.")
        # A study knows the user's parts by the names of their classes.
        if not values or len({repr(each).rpartition(".py:")[2] for each in values}) < len(values):
            raise UsageError(f"--vary {typed} needs different values, and classes need different names.")
        axes[name] = values
    return axes


def _pairs(vary: Any) -> Iterator[tuple[str, Any]]:
    for word in vary if isinstance(vary, list | tuple) else [vary]:
        name, _, text = str(word).partition("=")
        if not text:
            raise UsageError(f"--vary takes NAME=A,B with no spaces, as in core=gru,lstm, not {word!r}.")
        yield name, _values(text)


def _values(text: str) -> list[Any]:
    """JSON values between commas, where text needs quotes only if it has a comma itself."""
    with suppress(ValueError, RecursionError):
        return list(json.loads(f"[{text}]"))
    return [_value(word.strip()) for word in re.findall(_WORD, text)]


def _value(word: str) -> Any:
    for parse in (json.loads, int, float):
        with suppress(ValueError, RecursionError):
            return parse(word)
    return _values(word[1:-1]) if re.fullmatch(r"\[.*\]|\(.*\)", word) else _CONSTANTS.get(word, word)


def _checked(name: str, value: Any) -> Any:
    fields = fields_of(Config)
    if name.startswith(OPTION):
        return checked({name: value}, fields["env_kwargs"])[name]
    if name in ("seed", "seeds"):
        raise UsageError("every setting trains on the same seeds. Give --seed and --seeds, not --vary.")
    if name == "env_kwargs":
        raise UsageError("--vary takes an environment's options one by one, as in env-kwargs.length=10,20.")
    if name in ("log_every", "grid", *fields_of(Runtime, Scheduling)):
        raise UsageError(f"{flag(name)} does not change what is learnt, so --vary does not take it.")
    require_known([name], Config)
    field, kind = fields[name], held_type(fields[name])
    if value is None or (isinstance(value, str) and value == "none"):
        value = () if typing.get_origin(kind) is tuple and field.default is not None else None
    elif kind is bool and isinstance(value, str):
        value = _SWITCHES.get(value, value)
    return checked([value] if name in GRID and value is not None else checked_names(name, value), field)
