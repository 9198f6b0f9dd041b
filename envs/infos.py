"""What is read from `info`: the numbers that come with an episode's end, and the true state."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .contract import ContractError
from .masks import MASK_NAMES

_NOT_NUMBERS = {*MASK_NAMES, "final_obs", "final_observation", "final_info"}


def info_leaves(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each entry's name, its value and, from a vector environment, which slots reported it."""
    for key, value in info.items():
        if key in _NOT_NUMBERS or str(key).startswith("_"):
            continue
        if not isinstance(value, Mapping):
            yield f"{prefix}{key}", value, info.get(f"_{key}")
        elif prefix.count("/") < 3:
            yield from info_leaves(value, f"{prefix}{key}/")


def numbers_in(info: Mapping[Any, Any]) -> dict[str, float]:
    numbers = {}
    for name, value, _ in info_leaves(info):
        if getattr(value, "shape", None) in ((), (1,)):
            value = value.item()
        if isinstance(value, int | float) and abs(value) < 1e300:
            numbers[name] = float(value)
    return numbers


def state_leaves(info: Mapping[Any, Any], key: str) -> Iterator[tuple[str, Any]]:
    """The true state's arrays, by name. It may be an array, a number, or dicts and tuples of them."""

    def leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, tuple):
            value = dict(enumerate(value))
        if not isinstance(value, Mapping):
            yield name, value
            return
        for part in sorted(value, key=str):
            if not str(part).startswith("_"):
                yield from leaves(f"{name}/{part}", value[part])

    if info.get(key) is None:
        raise ContractError(f"info[{key!r}], the true state, must come with every reset and step")
    return leaves(key, info[key])


def write_state(info: Mapping[Any, Any], key: str, out: np.ndarray) -> None:
    try:
        flat = np.concatenate([np.asarray(leaf, np.float32).ravel() for _, leaf in state_leaves(info, key)])
    except (TypeError, ValueError):
        raise ContractError(f"info[{key!r}] must hold numbers") from None
    if flat.size != out.size or not np.isfinite(flat).all():
        raise ContractError(f"info[{key!r}] must hold {out.size} finite numbers, as it did at first")
    out[:] = flat


def state_size(parts: Mapping[str, tuple[int, ...]]) -> int:
    return sum(map(math.prod, parts.values()))
