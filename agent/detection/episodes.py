"""What the test works on: episodes as arrays, and the wrapper that records them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from lambda_discrepancy.envs.contract import ContractError, reset_env, step_env
from lambda_discrepancy.envs.errors import UsageError

from .symbols import Symbols

TERMINAL = -1
MOST_CHOICES = 256
LARGEST_REWARD = 1e100  # Squared sums of returns must fit in float64.


@dataclass(frozen=True)
class Track:
    """The observations, or the memories, before and after each step, as row numbers of `vectors`."""

    now: np.ndarray
    after: np.ndarray  # TERMINAL at a termination, but not at a truncation
    vectors: np.ndarray  # with no columns, if observations can only be told equal or unequal
    entries: list[str] = field(default_factory=list)  # the columns' names
    names: dict[int, str] = field(default_factory=dict)  # of the rows that were seen twice

    @cached_property
    def visits(self) -> np.ndarray:
        return np.bincount(self.now, minlength=len(self.vectors))

    @cached_property
    def finite(self) -> bool:
        """Whether a table serves. A float Box may well be a grid, so the values decide, not the space."""
        return not self.vectors.size or bool(np.mean(self.visits[self.now] >= 5) > 0.9)


@dataclass(frozen=True)
class Episodes:
    """Episodes end to end: each array has one row per step."""

    observed: Track
    state: Track  # what is under test: `observed` itself, or an agent's memory
    action: np.ndarray  # one-hot where discrete
    choice: np.ndarray  # equal actions have equal numbers
    reward: np.ndarray
    time: np.ndarray  # steps since the reset
    ended: np.ndarray  # whether the environment terminated or truncated
    cut: np.ndarray  # whether we ended the episode, and it would have gone on

    @property
    def pair(self) -> np.ndarray:
        """A code for the state with its action, or alone where actions are continuous."""
        return self.state.now * len(self.time) + self.choice * (self.action.dtype == bool)


class Recorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps every step, whoever acts, and truncates episodes after `longest` steps."""

    def __init__(self, env: gymnasium.Env[Any, Any], longest: int, labels: Sequence[str] = ()) -> None:
        super().__init__(env)
        self.symbols, self.longest, self.ends = Symbols(env.observation_space, labels), longest, 0
        self._absorbing: set[int] = set()
        self._actions: list[np.ndarray] = []
        self._steps: list[tuple[int, float, int, bool, bool, bool]] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = reset_env(self.env, seed)
        self.symbols.add(observation)
        self._time = 0
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._actions.append(np.array(action).ravel())  # a copy, which the environment cannot change
        observation, reward, terminated, truncated, info = step_env(self.env, action)
        reward, terminated, ended = _checked(reward), bool(terminated), bool(terminated or truncated)
        absorbed = self._absorbing.issuperset(self.symbols.sequence[-3:])
        cut = not ended and (absorbed or self._time + 1 >= self.longest)
        self._steps.append((len(self.symbols.sequence) - 1, reward, self._time, terminated, ended, cut))
        if not terminated:
            self.symbols.add(observation)
        self._time += 1
        self.ends += ended
        return observation, reward, terminated, truncated or cut, info

    def close(self) -> None:
        """The environment is its owner's to close."""

    def cut_when_absorbed(self) -> None:
        """From now on, also cut short a stay at an observation that was reached often and never left."""
        track = self.episodes().observed
        moves = track.after != track.now
        reached = np.flatnonzero(np.bincount(track.after[moves & (track.after != TERMINAL)]) >= 5)
        self._absorbing = set(np.setdiff1d(reached, track.now[moves]).tolist())

    def episodes(self, memories: np.ndarray | None = None) -> Episodes:
        """`memories`, one for each observation that was not terminal, are tested in their place."""
        place, reward, time, terminated, ended, cut = map(np.array, zip(*self._steps, strict=True))
        symbols, following = self.symbols, np.where(terminated, TERMINAL, place + 1)
        sequence = np.array([*symbols.sequence, TERMINAL])
        vectors = np.array(symbols.vectors) if symbols.entries else np.empty((len(symbols.numbers), 0))
        observed = Track(sequence[place], sequence[following], vectors, symbols.entries, symbols.names)
        tested = observed if memories is None else Track(place, following, memories)
        actions = np.array(self._actions)
        choice = np.unique(actions, axis=0, return_inverse=True)[1].ravel()
        if isinstance(self.action_space, gymnasium.spaces.Box):
            actions = actions.astype(np.float32)
        else:
            actions = np.hstack([part[:, None] == commonest(part, MOST_CHOICES) for part in actions.T])
        return Episodes(observed, tested, actions, choice, reward, time, ended, cut)


def commonest(numbers: np.ndarray, most: int) -> np.ndarray:
    values, counts = np.unique(numbers, return_counts=True)
    return values[np.argsort(-counts, kind="stable")[:most]]


def _checked(reward: Any) -> float:
    value = float(np.asarray(reward).item())
    if not math.isfinite(value):
        raise ContractError(f"reward is {value}")
    if abs(value) > LARGEST_REWARD:
        raise UsageError(
            f"a reward of {value:g} is past the limit of {LARGEST_REWARD:g}. Scale rewards down."
        )
    return value
