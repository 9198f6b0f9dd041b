"""The names of a network's parts: built-in ones, and a user's own. A run stores names, and never code."""

import dataclasses
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from lambda_discrepancy.envs.errors import UsageError

# name: module and class, under agent/models/
ENCODERS = {"dense": "encoders:DenseEncoder", "skip": "encoders:SkipEncoder"}
CORES = {
    "gru": "cores.gru:GRU",
    "lstm": "cores.lstm:LSTM",
    "lru": "cores.lru:LRU",
    "matrix": "cores.matrix:MatrixMemory",
    "attention": "cores.attention:Attention",
    "dense": "cores.memoryless:Memoryless",
}
AUXILIARY = {"prediction": "prediction:Prediction", "feed": "prediction:Feed"}
CUMULANTS = {"reward": "cumulants:Reward", "observation": "cumulants:Observation"}
BUILT_IN = {"encoder": ENCODERS, "core": CORES, "aux": AUXILIARY, "cumulants": CUMULANTS}
# The largest number that may follow a name: a weight, and a discount.
_LIMITS = {"aux": 1e15, "cumulants": 1.0}
_LONGEST_SPAN = 4096

# The classes that this process was handed, by their names.
given_classes: dict[str, type] = {}

Settings = TypeVar("Settings", bound=Any)


def listed(names: Iterable[str]) -> str:
    return f"{', '.join(names)} or FILE.py:Name"


def split_number(text: str) -> tuple[str, float | None]:
    """NAME[:NUMBER]."""
    name, _, number = text.rpartition(":")
    try:
        return (text, None) if number.isidentifier() or not name else (name, float(number))
    except ValueError:
        return text, None


def split_span(core: str) -> tuple[str, dict[str, int]]:
    """The core's name, and the keyword that attention:SPAN gives its class."""
    name, span = split_number(core)
    if name != "attention" or span is None:
        return core, {}
    if not (span.is_integer() and 1 <= span <= _LONGEST_SPAN):
        raise UsageError(f"the span in --core {core} must be a whole number from 1 to {_LONGEST_SPAN}.")
    return name, {"span": int(span)}


def name_of(part: Any) -> Any:
    """The name of a class, or of a (class, number) pair. Anything else is left for the settings to check."""
    if _is_pair(part):
        return f"{name_of(part[0])}:{part[1]}"
    if not isinstance(part, type):
        return part
    # A script or a notebook cannot be imported, nor can a class that a function made.
    file = getattr(sys.modules.get(part.__module__), "__file__", None)
    importable = file and part.__module__ != "__main__" and part.__qualname__ == part.__name__
    name = f"{Path(file).resolve() if file and importable else '__main__'}:{part.__name__}"
    given_classes[name] = part
    return name


def not_stored(kind: str) -> UsageError:
    return UsageError(
        f"this run was given the class {kind} from Python, and stores no code. Pass the class again, or its "
        f"place as FILE.py:{kind}: in `parts` to evaluate, and under its first keyword to resume."
    )


def _is_pair(part: Any) -> bool:
    return isinstance(part, tuple) and len(part) == 2 and isinstance(part[1], int | float)


def check_parts(settings: Any) -> None:
    """Turn classes into their names, and refuse names that lead nowhere."""
    for field, value in vars(settings).items():
        vars(settings)[field] = checked_names(field, value)


def checked_names(field: str, value: Any) -> Any:
    if field not in (*BUILT_IN, "parts"):
        return value
    several = isinstance(value, list | tuple) and not _is_pair(value)
    names = [name_of(each) for each in (value if several else [value])]
    for text in names:
        if not isinstance(text, str):
            raise UsageError(f"--{field} takes a name or a class, not a {type(text).__name__} object.")
        name, number = split_number(text) if field in _LIMITS else (text, None)
        if field == "core":
            name, _ = split_span(name)
        known = BUILT_IN.get(field, {})
        if name not in known and not (":" in name and name.rpartition(":")[2].isidentifier()):
            raise UsageError(f"--{field} must be {listed(known).removeprefix(' or ')}, not {text!r}.")
        if number is not None and not 0 <= number <= _LIMITS[field]:
            raise UsageError(f"the number in --{field} {text} must be from 0 to {_LIMITS[field]:g}.")
    return tuple(names) if several else names[0]


def own_parts(config: Any) -> Iterator[str]:
    """The names of the parts that are not built in."""
    for field in BUILT_IN:
        value = getattr(config, field)
        for text in value if isinstance(value, tuple) else [value]:
            if ":" in (name := split_number(text)[0]):
                yield name


def renamed(config: Settings, new: dict[str, str]) -> Settings:
    def rename(text: str) -> str:
        name = split_number(text)[0]
        return new.get(name, name) + text.removeprefix(name)

    values = {field: getattr(config, field) for field in BUILT_IN}
    return dataclasses.replace(
        config,
        **{
            field: tuple(map(rename, value)) if isinstance(value, tuple) else rename(value)
            for field, value in values.items()
        },
    )


def full_path(name: str) -> str:
    source, _, attribute = name.rpartition(":")
    return f"{Path(source).expanduser().resolve()}:{attribute}" if source.endswith(".py") else name


def with_full_paths(config: Settings) -> Settings:
    return renamed(config, {name: full_path(name) for name in own_parts(config)})


def moved(config: Settings, places: Iterable[str]) -> Settings:
    """With each of its own parts at that one of `places` which names the same class."""
    by_class = {place.rpartition(":")[2]: full_path(place) for place in places}
    return renamed(config, {name: by_class.get(name.rpartition(":")[2], name) for name in own_parts(config)})
