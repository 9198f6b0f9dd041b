"""Small tasks that each ask for one kind of memory. A perfect episode returns 1."""

from typing import Any

import gymnasium as gym
from gymnasium import spaces

Outcome = tuple[int, float, bool, bool, dict[str, Any]]


class Recall(gym.Env[Any, Any]):
    """One of four symbols, then blanks, then the question. Chance returns 0.25."""

    BLANK, QUESTION = 4, 5

    def __init__(self, delay: int = 100) -> None:
        self.delay, self.observation_space, self.action_space = delay, spaces.Discrete(6), spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.time, self.symbol = 0, int(self.np_random.integers(4))
        return self.symbol, {}

    def step(self, action: int) -> Outcome:
        self.time += 1
        over = self.time > self.delay
        shown = self.QUESTION if self.time == self.delay else self.BLANK
        return shown, float(over and action == self.symbol), over, False, {}


class Repeat(gym.Env[Any, Any]):
    """Name the symbol, of four, that was shown `lag` steps ago, 50 times. Chance returns 0.25."""

    QUESTIONS = 50

    def __init__(self, lag: int = 15) -> None:
        self.lag, self.observation_space, self.action_space = lag, spaces.Discrete(4), spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.time, self.symbols = 0, self.np_random.integers(4, size=self.lag + self.QUESTIONS + 1).tolist()
        return self.symbols[0], {}

    def step(self, action: int) -> Outcome:
        right = self.time >= self.lag and action == self.symbols[self.time - self.lag]
        self.time += 1
        over = self.time == self.lag + self.QUESTIONS
        return self.symbols[self.time], right / self.QUESTIONS, over, False, {}


class PaidRepeat(Repeat):
    """`Repeat`, with 1 more for every step. A perfect episode returns 66, and chance 65.25."""

    def step(self, action: int) -> Outcome:
        shown, reward, terminated, truncated, info = super().step(action)
        return shown, reward + 1, terminated, truncated, info


class Doors(gym.Env[Any, Any]):
    """Try as many doors as there are; each pays the first time only. Chance returns 0.64 with 40."""

    def __init__(self, doors: int = 40) -> None:
        self.doors, self.observation_space, self.action_space = (
            doors,
            spaces.Discrete(2),
            spaces.Discrete(doors),
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.time, self.tried = 0, set[int]()
        return 0, {}

    def step(self, action: int) -> Outcome:
        fresh = action not in self.tried
        self.tried.add(int(action))
        self.time += 1
        return int(fresh), fresh / self.doors, self.time == self.doors, False, {}
