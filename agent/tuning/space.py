"""What a search may try: for each setting a list of choices, or a range with `low`, `high` and `scale`."""

import json
from typing import Any

from lambda_discrepancy.envs.errors import UsageError

from ..settings.config import Config
from ..settings.variation import read_axes
from ..study.labels import flat

Space = dict[str, Any]
SCALES = ("linear", "log", "horizon")  # the last is the logarithm of 1/(1 − x)
_FIXED = ("env", "total_steps")


def default_space(config: Config) -> Space:
    """Around the config's own values, in settings that members of a population need not share."""
    space = {"lr": _around(config.lr, 5), "entropy_coef": _around(config.entropy_coef, 10)}
    space["gae_lambda"] = _horizons(config.gae_lambda, 8)
    gamma = config.gamma if config.train_gamma is None else config.train_gamma
    assert gamma is not None
    space["train_gamma"] = _horizons(gamma, 10)
    if config.heads != 1:
        space["ld_weight"] = {"low": 0.0, "high": min(2 * config.ld_weight, 1) or 0.5, "scale": "linear"}
    return {name: each for name, each in space.items() if each["low"] < each["high"]}


def _around(value: float, factor: float) -> dict[str, Any]:
    return {"low": rounded(value / factor), "high": rounded(value * factor), "scale": "log"}


def _horizons(value: float, factor: float) -> dict[str, Any]:
    gaps = _around(max(1 - value, 1e-3), factor)
    return {"low": max(complement(gaps["high"]), 0.0), "high": complement(gaps["low"]), "scale": "horizon"}


def rounded(value: float) -> float:
    """To as many digits as make a difference, since values become the names of folders."""
    return float(f"{value:.3g}")


def complement(value: float) -> float:
    return round(1 - value, 12)


def checked_space(space: Any) -> Space:
    """In the plain form in which it is stored."""
    if not isinstance(space, dict) or not space:
        raise UsageError("the space needs one or more settings to search, as in lr = [1e-3, 3e-3].")
    if isinstance(space.get("env_kwargs"), dict):  # TOML's dotted keys
        space = flat(space)
    try:
        return json.loads(json.dumps(dict(_checked_entry(name, each) for name, each in space.items())))
    except UsageError as error:
        raise UsageError(f"in the space, {error}".replace("--vary", "a search")) from None


def _checked_entry(typed: str, entry: Any) -> tuple[str, Any]:
    is_range = isinstance(entry, dict) and entry.keys() - {"scale"} == {"low", "high"}
    if not (is_range or isinstance(entry, list)):
        raise UsageError(f"{typed} needs a list of choices, or a range with low, high and any scale.")
    ((name, values),) = read_axes({typed: [entry["low"], entry["high"]] if is_range else entry}).items()
    if name in _FIXED:
        raise UsageError(f"{name} must be the same for all trials.")
    if not is_range:
        return name, values
    (low, high), scale = values, entry.get("scale", "linear")
    if not {type(low), type(high)} <= {int, float} or low > high:
        raise UsageError(f"{name} needs a list of choices, or two numbers with low below high.")
    if scale not in SCALES:
        raise UsageError(f"the scale of {name} must be {' or '.join(SCALES)}, not {scale!r}.")
    if scale == "log" and low <= 0:
        raise UsageError(f"on a log scale, {name} must stay above 0.")
    if scale == "horizon" and high >= 1:
        raise UsageError(f"on a horizon scale, {name} must stay below 1.")
    return name, {"low": low, "high": high, "scale": scale}
