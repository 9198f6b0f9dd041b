"""Number the observations that an agent can tell apart, and name them for the user."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from lambda_discrepancy.envs.contract import ContractError
from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.observations import ObservationEncoder

LONGEST_NAME = 40
MOST_ENTRIES = 1024
MOST_IMAGES = 1000  # new ones, before they must begin to repeat


class Symbols:
    def __init__(self, space: spaces.Space[Any], labels: Sequence[str] = ()) -> None:
        self.numbers: dict[float | bytes, int] = {}
        self.sequence: list[int] = []  # the number of each observation so far
        self.names: dict[int, str] = {}  # of those that have been seen twice
        self.vectors: list[np.ndarray] = []  # of each number, as the agent's input
        self.entries: list[str] = []  # their names; none, if observations can only be told equal or unequal
        self._space, self._labels, self._taken = space, labels, set[str]()
        # A Discrete space may number billions of states, too many for a one-hot vector.
        self._encoder = None if isinstance(space, spaces.Discrete) else ObservationEncoder(space)
        self.size = self._encoder.size if self._encoder else spaces.flatdim(space)
        if self._encoder and not self._encoder.images and self.size <= MOST_ENTRIES:
            self.entries = [each for leaf in self._encoder.fields for each in _entries(leaf.space, leaf.name)]

    def add(self, observation: Any) -> None:
        key: float | bytes
        if self._encoder:
            self._encoder.write(observation, vector := np.empty(self.size, np.float32))
            key = hashlib.sha256((vector + 0).data).digest()  # Adding zero turns -0.0 into 0.0.
        else:
            key = np.asarray(observation).item()
        if (number := self.numbers.get(key)) is None:
            number = self.numbers[key] = len(self.numbers)
            if self._encoder:
                self._encoder.require_finite(vector)
                self._keep(vector)
            elif observation % 1 or int(observation) not in self._space:
                raise ContractError(f"observation is {observation}, outside {self._space}")
        elif number not in self.names:
            name = _name(self._space, observation, self._labels)
            if len(name) > LONGEST_NAME:
                name = name[:LONGEST_NAME] + "..."
            self.names[number] = f"#{number} {name}" if "..." in name or name in self._taken else name
            self._taken.add(name)
        self.sequence.append(number)

    def _keep(self, vector: np.ndarray) -> None:
        if self.entries:
            self.vectors.append(vector)
        elif len(self.numbers) > max(MOST_IMAGES, len(self.sequence) / 2):
            raise UsageError(
                f"the sampled test does not apply to images, or to over {MOST_ENTRIES:,} entries, unless "
                "they repeat. Test a vector of features, or train with --agent memoryless and with "
                "--agent ld."
            )


def _entries(space: spaces.Space[Any], name: str) -> list[str]:
    """A name for each entry that encodes one leaf of the observation."""
    if isinstance(space, spaces.Discrete):
        return [f"{name}={space.start + value}" for value in range(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        parts = enumerate(zip(space.start.ravel(), space.nvec.ravel(), strict=True))
        return [f"{name}[{part}]={start + value}" for part, (start, count) in parts for value in range(count)]
    return [f"{name}[{entry}]" for entry in range(spaces.flatdim(space))]


def _name(space: spaces.Space[Any], value: Any, labels: Sequence[str] = ()) -> str:
    if isinstance(space, spaces.Dict):
        return ", ".join(f"{key}={_name(part, value[key])}" for key, part in space.spaces.items())
    if isinstance(space, spaces.Tuple):
        return f"({', '.join(map(_name, space.spaces, value))})"
    if isinstance(value, str):
        return repr(value)
    array = np.ravel(value)
    if not space.shape:
        return f"{array[0]:.12g}"
    lit = np.flatnonzero(array)
    if (array[lit] == 1).all():
        if len(lit) == 1 and lit[0] < len(labels):
            return labels[lit[0]]
        if len(array) > 6 and len(lit):
            return f"ones at {','.join(map(str, lit[:LONGEST_NAME]))}"
    return "[...]" if len(array) > 16 else f"[{' '.join(f'{entry:g}' for entry in array.tolist())}]"
