"""Gymnasium spaces as plain data, so that a checkpoint describes its inputs without any environment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from .actions import ActionDecoder
from .observations import ObservationEncoder
from .readings import FIRST, LATEST


def to_record(space: spaces.Space[Any], reading: int = LATEST) -> dict[str, Any]:
    return _record(space) | {"reading": reading}


def coders(records: Sequence[dict[str, Any]]) -> tuple[ObservationEncoder, ActionDecoder]:
    """For the records of both spaces, by the rules of the run that stored them."""
    seen, done = records
    reading = seen.get("reading", FIRST)
    return ObservationEncoder(from_record(seen), reading), ActionDecoder(from_record(done), reading)


def _record(space: spaces.Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"kind": "dict", "parts": [[_key(key), _record(part)] for key, part in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"kind": "tuple", "parts": [_record(part) for part in space.spaces]}
    if isinstance(space, spaces.Discrete):
        return {"kind": "discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "multi_binary", "shape": [int(side) for side in space.shape]}
    if isinstance(space, spaces.MultiDiscrete):
        counts = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"kind": "multi_discrete", "dtype": str(space.dtype), **counts}
    if isinstance(space, spaces.Box):
        bounds = {"low": _compact(space.low), "high": _compact(space.high)}
        return {"kind": "box", "dtype": str(space.dtype), "shape": list(space.shape), **bounds}
    return {"kind": "text"}  # the only other leaf that an encoder accepts, and it drops it


def from_record(record: dict[str, Any]) -> spaces.Space[Any]:
    match record["kind"]:
        case "dict":
            return spaces.Dict([(key, from_record(part)) for key, part in record["parts"]])
        case "tuple":
            return spaces.Tuple([from_record(part) for part in record["parts"]])
        case "discrete":
            return spaces.Discrete(record["n"], start=record["start"])
        case "multi_binary":
            return spaces.MultiBinary(record["shape"])
        case "multi_discrete":
            return spaces.MultiDiscrete(record["nvec"], record["dtype"], start=record["start"])
        case "box":
            low, high = (np.full(record["shape"], record[side], record["dtype"]) for side in ("low", "high"))
            return spaces.Box(low, high, dtype=record["dtype"])
    return spaces.Text(1)


def describe(records: Sequence[dict[str, Any]]) -> tuple[str, ...]:
    """One phrase per field. Spaces with the same phrases mean the same to a network."""
    encoder, decoder = coders(records)
    return (*encoder.description, decoder.description)


def _key(key: Any) -> str | int:
    return int(key) if isinstance(key, int | np.integer) else str(key)


def _compact(bound: np.ndarray) -> Any:
    return bound.flat[0].item() if bound.size and (bound == bound.flat[0]).all() else bound.tolist()
