"""Settings as a file: TOML, or a run's own config.json."""

import json
import tomllib
from pathlib import Path
from typing import Any

from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.recipes import parse_kwargs

from .chain import Layer
from .config import Config, Runtime, Scheduling
from .fields import checked, fields_of, flag, require_known, setting, settings_class
from .parts import checked_names
from .upgrades import is_from_earlier_release, upgrade_settings

# A list of these makes a study.
LISTS = ("env", "agent")


@settings_class
class _Placing:
    """The keywords of `train` that are no settings."""

    run_dir: str = setting("", "")
    overwrite: bool = setting(False, "")
    quiet: bool = setting(False, "")


def read_settings(path: str | Path | None) -> Layer:
    """Each value is checked here, so that an error can name the file."""
    if path is None:
        return {}
    file = Path(path).expanduser()
    try:
        text = file.read_text("utf-8-sig")
        settings = json.loads(text) if file.suffix.lower() == ".json" else tomllib.loads(text)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML or JSON in UTF-8: {error}.") from None
    if not isinstance(settings, dict):
        raise UsageError(f"{path} must hold settings by their names.")
    if is_from_earlier_release(settings):
        settings = upgrade_settings(settings)
    return {name: _checked(name, value, path) for name, value in settings.items()}


def _checked(name: str, value: Any, path: str | Path) -> Any:
    kinds = (Config, Runtime, Scheduling, _Placing)
    try:
        require_known([name], *kinds)
        field = fields_of(*kinds)[name]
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
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
