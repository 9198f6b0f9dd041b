"""Continuous tasks whose hidden state, or lack of it, is known by construction."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


class Linear(gymnasium.Env[np.ndarray, np.ndarray]):
    """A noisy damped rotation. The motor's unseen gain may drift, and rewards may have heavy tails."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Box(-1, 1, (1,))
    DYNAMICS = np.array([[0.9, 0.2, 0], [-0.2, 0.9, 0.1], [0, 0, 0.8]])

    def __init__(self, gain: float = 0, tails: float = 0) -> None:
        self.gain, self.tails = gain, tails

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.hidden, self.time = self.np_random.normal(size=3), self.np_random.normal(), 0
        return self.state.astype(np.float32), {}

    def step(self, action: np.ndarray) -> Step:
        noise = self.np_random.normal(size=4)
        self.hidden = 0.995 * self.hidden + 0.1 * noise[3]
        self.state = self.DYNAMICS @ self.state + 0.2 * noise[:3]
        self.state[2] += 0.5 * (1 + self.gain * self.hidden) * action[0]
        self.time += 1
        reward = -self.state @ self.state + self.tails * self.np_random.standard_t(1.5)
        return self.state.astype(np.float32), float(reward), False, self.time == 200, {}


class TwoMotors(gymnasium.Env[dict[str, Any], np.ndarray]):
    """A point, and which of two motors pushes it: one pushes the wrong way. They swap at random."""

    observation_space = spaces.Dict(motor=spaces.Discrete(2), point=spaces.Box(-np.inf, np.inf, (2,)))
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        self.motor, self.point = int(self.np_random.integers(2)), self.np_random.normal(size=2)
        return {"motor": self.motor, "point": self.point.astype(np.float32)}, {}

    def step(self, action: np.ndarray) -> Any:
        self.point = 0.9 * self.point + (0.5 - self.motor) * action + 0.1 * self.np_random.normal(size=2)
        self.motor ^= self.np_random.random() < 0.05
        observation = {"motor": self.motor, "point": self.point.astype(np.float32)}
        return observation, -float(np.abs(self.point).sum()), False, False, {}


class DriftingGravity(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Pendulum, whose gravity wanders by about a fifth over 200 steps."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("Pendulum-v1"))
        self.hidden = 0.0

    def step(self, action: np.ndarray) -> Any:
        self.hidden = 0.995 * self.hidden + 0.1 * self.np_random.normal()
        self.env.set_wrapper_attr("g", 10 + 2 * self.hidden)
        return super().step(action)


class Cue(gymnasium.Env[np.ndarray, Any]):
    """Shows a noisy cue, a clock and two distractors. The action 10 steps after the cue must match it."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self._observe(), {}

    def step(self, action: int) -> Step:
        self.time += 1
        ended = self.time == 11
        return self._observe(), ended * (1.0 if action == self.cue else -1.0), ended, False, {}

    def _observe(self) -> np.ndarray:
        signal = [(2 * self.cue - 1) * (self.time == 0), self.time / 10, 0, 0]
        return (signal + self.np_random.normal(size=4) * [0.1, 0, 1, 1]).astype(np.float32)


class Late(gymnasium.Env[np.ndarray, Any]):
    """A cue at the first step is asked for `delay` steps later. Each step may also cost a little."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, delay: int = 250, noise: float = 1, cost: float = 0) -> None:
        self.delay, self.noise, self.cost = delay, noise, cost

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self._observe(2 * self.cue - 1), {}

    def step(self, action: int) -> Step:
        self.time += 1
        ended = self.time > self.delay
        reward = ended * (1 if action == self.cue else -1) - self.cost * self.np_random.random()
        return self._observe(2 * (self.time == self.delay)), reward, ended, False, {}

    def _observe(self, signal: int) -> np.ndarray:
        return np.array([signal, self.noise * self.np_random.normal()], np.float32)


class Wearing(gymnasium.Env[np.ndarray, Any]):
    """A machine wears once it is run in, and yields less. Two noisy sensors show it. Action 1 replaces it.

    Random play replaces it every few steps, long before any wear.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.age = self.time = 0
        return self.np_random.normal(0, 0.5, 2).astype(np.float32), {}

    def step(self, action: int) -> Step:
        self.age, self.time = 0 if action else self.age + 1, self.time + 1
        wear = min(max(self.age - 20, 0) / 40, 1)
        reward = 1 - wear - 5 * action + self.np_random.normal(0, 0.3)
        return self.np_random.normal(wear, 0.5, 2).astype(np.float32), reward, False, self.time == 200, {}
