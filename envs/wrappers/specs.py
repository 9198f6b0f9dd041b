"""The `--wrap` specs. Checkpoints store them, so they name entries of a fixed table and never run code."""

import difflib
import re
from collections.abc import Callable, Sequence

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import FrameStackObservation, TimeLimit, TransformObservation

from ..errors import UsageError
from ..observations import MAX_SIZE
from .entries import Entry, HideEntries, KeepEntries, check_entries, entries_of
from .motion import PositionsOnly, VelocitiesOnly
from .parts import map_space, with_blank
from .sensors import CopyObservation, Delay, Flicker, GaussianNoise

MAX_FRAMES = 1024

WRAP_HELP = (
    "wrappers, applied in the order given: keep:0,2 or hide:1,3 (observation entries, ranges such as 0-4, "
    "or Dict keys); positions or velocities (classic control and MuJoCo); noise:0.1 (Gaussian, by standard "
    "deviation); flicker:0.5 (chance of a blank frame); delay:2 (steps); stack:4 (the last frames); "
    "limit:200 (a time limit); categories (arrays of whole numbers hold codes, not amounts)"
)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise UsageError(f"{text!r} is not a number; write one such as 0.5") from None


def _count(text: str, least: int, most: int) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text) or not least <= int(text) <= most:
        raise UsageError(f"give a whole number from {least} to {most:,}, not {text!r}")
    return int(text)


def _entries(env: gymnasium.Env, text: str) -> list[Entry]:
    space = env.observation_space
    items = [item.strip() for item in text.split(",")]
    if isinstance(space, spaces.Dict):
        keys = {str(key): key for key in space.spaces}
        return [keys.get(item, item) for item in items]
    entries: list[Entry] = []
    for item in items:
        span = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", item)
        if not span or int(span[1]) > int(span[2] or span[1]):
            raise UsageError(f"{item!r} is neither an index from 0 nor a range; write entries like 0,2,5-8")
        last = int(span[2] or span[1])
        check_entries(space, [last])  # Before the range is spelled out, as it may be vast.
        entries.extend(range(int(span[1]), last + 1))
        if len(entries) > len(entries_of(space)):
            check_entries(space, entries)
    return entries


def _stack(env: gymnasium.Env, text: str) -> gymnasium.Env:
    map_space(with_blank, env.observation_space)  # Gymnasium makes a blank frame even when it is unused.
    frames = _count(text, 1, MAX_FRAMES)
    if (size := frames * spaces.flatdim(env.observation_space)) > MAX_SIZE:
        raise UsageError(f"that makes {size:,} numbers, and the limit is {MAX_SIZE:,}; stack fewer frames")
    stacked = FrameStackObservation(CopyObservation(env), frames)
    stacked.observation_space = map_space(lambda part: _stacked_space(part, frames), env.observation_space)
    return stacked


def _stacked_space(part: spaces.Space, frames: int) -> spaces.Space:
    """Gymnasium stacks MultiDiscrete into a Box, which a network would read as numbers, not categories."""
    if isinstance(part, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(
            np.stack([part.nvec] * frames), part.dtype, start=np.stack([part.start] * frames)
        )
    return batch_space(part, frames)


def _limit(env: gymnasium.Env, text: str) -> gymnasium.Env:
    steps = _count(text, 1, 10**12)
    present = env.spec.max_episode_steps if env.spec else None
    if present is not None and steps > present:
        raise UsageError(
            f"episodes already end after {present} steps, and a wrapper can only shorten them; "
            f"""use --env-kwargs '{{"max_episode_steps": {steps}}}'"""
        )
    return TimeLimit(env, steps)


def _categories(env: gymnasium.Env, text: str) -> gymnasium.Env:
    """Only the space changes, so a policy that was trained on this plays the bare environment too."""

    def coded(part: spaces.Space) -> spaces.Space:
        if not (isinstance(part, spaces.Box) and part.dtype.kind in "iu"):
            return part
        counts = part.high.astype(float) - part.low + 1
        if counts.sum() > MAX_SIZE:
            raise UsageError(f"{part} has over {MAX_SIZE:,} categories in all; give it closer bounds")
        return spaces.MultiDiscrete(counts.astype(np.int64), start=part.low.astype(np.int64))

    if (space := map_space(coded, env.observation_space)) == env.observation_space:
        raise UsageError("the observation has no Box of whole numbers")
    return TransformObservation(env, lambda observation: observation, space)


# By name: an example, and what builds it from the text after the colon.
_KINDS: dict[str, tuple[str, Callable[[gymnasium.Env, str], gymnasium.Env]]] = {
    "keep": ("keep:0,2", lambda env, text: KeepEntries(env, _entries(env, text))),
    "hide": ("hide:1,3", lambda env, text: HideEntries(env, _entries(env, text))),
    "positions": ("positions", lambda env, _: PositionsOnly(env)),
    "velocities": ("velocities", lambda env, _: VelocitiesOnly(env)),
    "noise": ("noise:0.1", lambda env, text: GaussianNoise(env, _number(text))),
    "flicker": ("flicker:0.5", lambda env, text: Flicker(env, _number(text))),
    "delay": ("delay:2", lambda env, text: Delay(env, _count(text, 0, MAX_FRAMES))),
    "stack": ("stack:4", _stack),
    "limit": ("limit:200", _limit),
    "categories": ("categories", _categories),
}


def _apply(env: gymnasium.Env, spec: str) -> gymnasium.Env:
    name, _, text = (piece.strip() for piece in spec.partition(":"))
    if name.lower() not in _KINDS:
        close = difflib.get_close_matches(re.sub(r"[^a-z]", "", name.lower()), _KINDS, n=1)
        hint = f"did you mean {_KINDS[close[0]][0]}? " if close else ""
        examples = "  ".join(example for example, _ in _KINDS.values())
        raise UsageError(f"no such wrapper; {hint}the choices are: {examples}")
    example, build = _KINDS[name.lower()]
    if bool(text) != (":" in example):
        raise UsageError(f"it {'takes no' if text else 'needs a'} value; write it like {example}")
    return build(env, text)


def apply_wraps(env: gymnasium.Env, specs: Sequence[str]) -> gymnasium.Env:
    """Wrap `env` by each spec in turn, so that the first is the innermost. `WRAP_HELP` lists the specs."""
    for spec in [specs] if isinstance(specs, str) else specs:
        try:
            env = _apply(env, spec)
        except UsageError as error:
            raise UsageError(f"--wrap {spec!r}: {error}") from None
    return env
