"""A fully observed task that never ends, where memory can only do harm."""

from typing import Any

import gymnasium as gym
from gymnasium import spaces


class Lamps(gym.Env[Any, Any]):
    """Press the lit lamp, of four. A step pays 1, and 0.25 by chance."""

    def __init__(self) -> None:
        self.observation_space, self.action_space = spaces.Discrete(4), spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.lit = 0
        return self.lit, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        reward = float(action == self.lit)
        self.lit = int(self.np_random.integers(4))
        return self.lit, reward, False, False, {}
