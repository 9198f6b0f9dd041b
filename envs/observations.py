"""Gymnasium observations of every usual space as one flat float32 vector."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Env, spaces

from .contract import ContractError, step_env
from .errors import UsageError
from .readings import FIRST, LATEST, SECOND
from .stacks import Transparent

MAX_SIZE = 2**24
_FAR = 1000
# Small images of whole numbers are mostly boards and maps, on which a 5 is no nearer to a 6 than to a 1.
_GRID_SIDE, _GRID_SIZE, _CODES = 16, 1024, 11
Path = tuple[Any, ...]


class _Field:
    """One leaf of the observation space, which fills `size` entries of the vector."""

    size: int
    kind: str

    def __init__(self, path: Path, space: spaces.Space[Any]) -> None:
        self.path = path
        self.name = _name(path)
        self.space = space
        self.shape = space.shape or ()

    def array(self, value: Any) -> np.ndarray:
        array = np.asarray(value)
        if array.shape != self.shape:
            raise ContractError(f"{self.name} has shape {array.shape}, but its space has {self.shape}")
        if array.dtype.kind not in "fiub":
            raise ContractError(f"{self.name} is {value!r}, not numbers")
        return array

    def outside(self, value: Any) -> ContractError:
        return ContractError(f"{self.name} is {value}, outside {self.space}")

    def write(self, value: Any, out: np.ndarray) -> None:
        raise NotImplementedError


class _Numbers(_Field):
    def __init__(self, path: Path, space: spaces.Box | spaces.MultiBinary, reading: int) -> None:
        super().__init__(path, space)
        self.size = math.prod(self.shape)
        self.binary = isinstance(space, spaces.MultiBinary)
        self.kind = f"numbers {self.shape}"
        # Counted from a bound that is far from 0, small changes survive in float32.
        self.origin = None
        if isinstance(space, spaces.Box) and reading > FIRST:
            nearest = np.clip(0, space.low.astype(float), space.high.astype(float))
            if (far := np.isfinite(nearest) & (np.abs(nearest) > _FAR)).any():
                self.origin = np.where(far, nearest, 0)
                self.kind += f" from {self.origin.tolist()}"

    def write(self, value: Any, out: np.ndarray) -> None:
        array = self.array(value)
        if self.binary and ((array != 0) & (array != 1)).any():
            raise self.outside(value)
        if self.origin is not None:
            array = array - self.origin
        out[...] = array if array.ndim == 1 else array.ravel()


class _Category(_Field):
    def __init__(self, path: Path, space: spaces.Discrete[Any]) -> None:
        super().__init__(path, space)
        self.size, self.start = int(space.n), int(space.start)
        self.kind = f"{self.size} categories from {self.start}"

    def write(self, value: Any, out: np.ndarray) -> None:
        if not isinstance(value, int | np.integer):
            value = self.array(value).item()
        if not self.start <= value < self.start + self.size or value != int(value):
            raise self.outside(value)
        out.fill(0)
        out[int(value) - self.start] = 1


class _Categories(_Field):
    def __init__(self, path: Path, space: spaces.MultiDiscrete) -> None:
        super().__init__(path, space)
        self.counts, self.starts = space.nvec.ravel().astype(np.int64), space.start.ravel().astype(np.int64)
        self.offsets = np.cumsum(self.counts) - self.counts
        self.size = int(self.counts.sum())
        self.kind = f"{self.counts.tolist()} categories from {self.starts.tolist()}"
        # For a few entries, looking each up is several times quicker than NumPy's calls.
        few = len(self.counts) <= 32 and self.size <= 4096
        self.places = [
            {start + index: offset + index for index in range(count)}
            for start, count, offset in np.c_[self.starts, self.counts, self.offsets][: 32 * few].tolist()
        ]

    def write(self, value: Any, out: np.ndarray) -> None:
        entries = self.array(value).ravel()
        if self.places:
            out.fill(0)
            for entry, places in zip(entries.tolist(), self.places, strict=True):
                if entry not in places:
                    raise self.outside(value)
                out[places[entry]] = 1
            return
        index = entries - self.starts
        if not ((index >= 0) & (index < self.counts) & (index % 1 == 0)).all():
            raise self.outside(value)
        out.fill(0)
        out[self.offsets + index.astype(np.int64)] = 1


class _Image(_Field):
    def __init__(self, path: Path, space: spaces.Box, reading: int) -> None:
        super().__init__(path, space)
        self.axes = _channels_first(self.shape, reading)
        low = space.low.astype(np.float32)
        span = np.where(space.high > space.low, space.high - low, 1).astype(np.float32)
        self.low, self.range = (array.transpose(self.axes).copy() for array in (low, span))
        *channels, height, width = self.low.shape
        order = "first" if self.axes[-1] == len(self.shape) - 1 else "last"
        self.kind = f"image {self.shape}, channels {order}: {math.prod(channels)} of {height} × {width}"
        self.kind += f", from {_some(space.low)} to {_some(space.high)}"
        self.shifted = bool(low.any())
        self.clipped = reading == SECOND
        is_grid = space.dtype.kind in "iu" and max(height, width) <= _GRID_SIDE and low.size <= _GRID_SIZE
        count = min(int(span.max()), _CODES) if reading > SECOND and is_grid and span.max() > 1 else 0
        # After the amounts come planes that mark where each of these values is, counted from the lower bound.
        self.codes = np.arange(1, count + 1, dtype=np.float32).reshape(-1, *(1,) * low.ndim)
        self.kind += f", with its first {count} codes marked" if count else ""
        self.planes = ((1 + count) * math.prod(channels), height, width)
        self.size = math.prod(self.planes)

    def write(self, value: Any, out: np.ndarray) -> None:
        layers = out.reshape(-1, *self.low.shape)
        planes = layers[0]
        planes[...] = self.array(value).transpose(self.axes)
        if self.shifted:
            planes -= self.low
        layers[1:] = planes == self.codes
        planes /= self.range
        if self.clipped:
            np.clip(out, 0, 1, out=out, where=np.isfinite(out))


def _some(bounds: np.ndarray) -> str:
    return "/".join(f"{bound:g}" for bound in np.unique(bounds)[:8].tolist())


def _name(path: Path) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def _channels_last(first: int, middle: int, last: int) -> bool:
    """The picture is the square pair of axes; failing that, a short or the shorter end holds the channels."""
    if (first == middle) != (middle == last):
        return first == middle
    if min(first, last) <= 4:
        return last <= first
    leading, trailing = (max(side, middle) / min(side, middle) for side in (first, last))
    return leading < trailing if min(leading, trailing) <= 1.25 else last < first


def _channels_first(shape: tuple[int, ...], reading: int) -> tuple[int, ...]:
    """The order of axes that puts an image's channels before its height and width."""
    axes = tuple(range(len(shape)))
    if len(shape) < 3:
        return axes
    last = (shape[-1] <= 4 or shape[-1] < shape[-3]) if reading == FIRST else _channels_last(*shape[-3:])
    return (*axes[:-3], axes[-1], *axes[-3:-1]) if last else axes


def _is_image(space: spaces.Box, reading: int) -> bool:
    if len(space.shape) == 2:
        return space.dtype == np.uint8 and min(space.shape) >= 16
    if len(space.shape) not in (3, 4) or 0 in space.shape:
        return False
    if min(space.shape[axis] for axis in _channels_first(space.shape, reading)[-2:]) < 3:
        return False
    return space.dtype == np.uint8 or bool(space.low.min() >= -1 and space.high.max() <= 255)


def _leaves(space: spaces.Space[Any], path: Path = ()) -> Iterator[tuple[Path, spaces.Space[Any]]]:
    if isinstance(space, spaces.Dict):
        # Dict spaces in different orders compare equal, so the order must not matter here either.
        for key in sorted(space.spaces, key=str):
            yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from _leaves(part, (*path, index))
    else:
        yield path, space


def _field(path: Path, space: spaces.Space[Any], reading: int) -> _Field:
    if isinstance(space, spaces.Discrete):
        return _Category(path, space)
    if isinstance(space, spaces.MultiDiscrete):
        return _Categories(path, space)
    if isinstance(space, spaces.Box) and _is_image(space, reading):
        return _Image(path, space, reading)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return _Numbers(path, space, reading)
    raise UsageError(
        f"{_name(path)} is a {type(space).__name__} space, which has no fixed size. "
        "Use Box, Discrete, MultiDiscrete or MultiBinary, or a Tuple or Dict of them."
    )


class ObservationEncoder:
    """Discrete values become one-hot, images go last with their bounds as 0 and 1, text is dropped."""

    def __init__(self, space: spaces.Space[Any], reading: int = LATEST) -> None:
        fields = []
        self.dropped: list[str] = []
        for path, leaf in _leaves(space):
            if isinstance(leaf, spaces.Text) or (leaf.dtype is not None and leaf.dtype.kind == "U"):
                self.dropped.append(_name(path))
            else:
                fields.append(_field(path, leaf, reading))
        fields.sort(key=lambda field: isinstance(field, _Image))
        self.size = sum(field.size for field in fields)
        if not 0 < self.size <= MAX_SIZE:
            raise UsageError(f"the observation has {self.size:,} numbers; it needs 1 to {MAX_SIZE:,}.")
        self.images = tuple(field.planes for field in fields if isinstance(field, _Image))
        self.features = self.size - sum(map(math.prod, self.images))
        self.description = tuple(f"{field.name}: {field.kind}" for field in fields)
        self.notes = [
            *(f"{name} is text, and the agent does not see it." for name in self.dropped),
            *(f"{field.name} is read as an {field.kind}." for field in fields if isinstance(field, _Image)),
        ]
        self.fields = fields
        ends = np.cumsum([field.size for field in fields]).tolist()
        self._slots = [(field, slice(end - field.size, end)) for field, end in zip(fields, ends, strict=True)]

    def write(self, observation: Any, out: np.ndarray) -> None:
        """Fill `out`. Values are copied at once, as an environment may reuse its arrays."""
        for field, slot in self._slots:
            value = observation
            try:
                for key in field.path:
                    value = value[key]
                field.write(value, out if field.size == self.size else out[slot])
            except (LookupError, TypeError, ValueError) as error:
                raise ContractError(f"{field.name} is missing or malformed ({error!r})") from None

    def rounding_notes(self, observation: Any) -> Iterator[str]:
        self.write(observation, encoded := np.zeros(self.size, np.float32))
        for field, slot in self._slots:
            step = np.spacing(np.abs(encoded[slot]).max(initial=0))
            if step >= 1 and field.space.dtype != np.float32:
                yield (
                    f"{field.name} is so large that the agent sees it in steps of {step:g}. "
                    "If less matters, give its Box a bound near its values."
                )

    def require_finite(self, encoded: np.ndarray) -> None:
        for field, slot in self._slots:
            if not np.isfinite(encoded[slot]).all():
                raise ContractError(f"{field.name} contains NaN or infinity")


class CheckObservation(Transparent):
    """Goes beneath other wrappers, whose arithmetic or blank frames could make a broken observation pass."""

    def __init__(self, env: Env[Any, Any]) -> None:
        super().__init__(env)
        self._encoder = ObservationEncoder(env.observation_space)
        self._scratch = np.zeros(self._encoder.size, np.float32)

    def reset(self, **arguments: Any) -> Any:
        return self._checked(super().reset(**arguments))

    def step(self, action: Any) -> Any:
        return self._checked(step_env(self.env, action))

    def _checked(self, result: tuple[Any, ...]) -> Any:
        self._encoder.write(result[0], self._scratch)
        return result
