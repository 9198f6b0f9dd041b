"""Settings as a file: TOML, or a run's own config.json."""

import json
import tomllib
from pathlib import Path
from typing import Any

from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.sources import parse_kwargs

from .chain import Layer
from .config import Config, Runtime, Scheduling, Tuning
from .fields import checked, fields_of, flag, require_known, setting, settings_class
from .parts import checked_names
from .upgrades import is_from_earlier_release, upgrade_settings
from .variation import Variation, read_axes

# A list of these makes a study.
LISTS = ("env", "agent")


@settings_class
class _Placing:
    """The keywords that are no settings."""

    run_dir: str = setting("", "")
    overwrite: bool = setting(False, "")
    quiet: bool = setting(False, "")
    space: dict[str, Any] = setting({}, "")


def read_settings(path: str | Path | None) -> Layer:
    """Each value is checked here, so that an error can name the file."""
    if path is None:
        return {}
    try:
        text = Path(path).expanduser().read_text("utf-8-sig")
        is_json = text.lstrip().startswith("{")  # as no TOML does
        settings = json.loads(text) if is_json else tomllib.loads(text)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML or JSON in UTF-8: {error}.") from None
    if is_json and is_from_earlier_release(settings):
        settings = upgrade_settings(settings)
    return without_lists_of_one({name: _checked(name, value, path) for name, value in settings.items()})


def without_lists_of_one(settings: Layer) -> Layer:
    """One environment and one agent are a single run, however they are written."""
    lists = {name: settings[name] for name in LISTS if isinstance(settings.get(name), list)}
    return settings | {name: values[0] for name, values in lists.items() if len(values) == 1}


def is_single_run(settings: Layer) -> bool:
    lists = any(isinstance(settings.get(name), list) for name in LISTS)
    return not lists and all(settings.get(name) is None for name in fields_of(Scheduling, Variation))


def _checked(name: str, value: Any, path: str | Path) -> Any:
    kinds = (Config, Runtime, Scheduling, Variation, Tuning, _Placing)
    try:
        require_known([name], *kinds)
        field = fields_of(*kinds)[name]
        if name == "vary":
            value = parse_kwargs(value) if isinstance(value, str) and value.startswith("{") else value
            read_axes(value)
            return value
        if name in LISTS and isinstance(value, list):
            return [checked(each, field) for each in value]
        if name == "env_kwargs" and isinstance(value, str):  # as TOML has no null
            return parse_kwargs(value)
        return checked_names(name, checked(value, field))
    except UsageError as error:
        raise UsageError(f"{path}: {str(error).replace(flag(name) + ' ', name + ' ', 1)}") from None


def as_toml(settings: Layer) -> str:
    lines = []
    for name, value in settings.items():
        if name == "entropy_target":
            value = value or ()  # which switches off a recipe's
        try:
            lines.append(f"# {name} is not set" if value is None else f"{name} = {_toml(value)}")
        except TypeError:
            lines.append(f"{name} = {_toml(json.dumps(value))}")
    return "\n".join(lines)


def _toml(value: Any) -> str:
    if value is None:
        raise TypeError("TOML has no null")
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, float):
        return repr(value)
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")  # which only JSON allows bare
