"""Faulty sensors: noise, lost frames and delay. Rewards, end flags and `info` pass through untouched."""

import math
from collections import deque
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs

from ..errors import UsageError
from ..stacks import layers
from .parts import blank, fresh, map_space, map_value, with_blank

# Sets the wrappers' streams apart from any that an environment spawns from the same seed.
_STREAM_FAMILY = 0x77726170


class CopyObservation(gymnasium.ObservationWrapper, RecordConstructorArgs):
    """Copy each observation, so that wrappers which store them work on environments that reuse one array."""

    def __init__(self, env: gymnasium.Env) -> None:
        RecordConstructorArgs.__init__(self)
        gymnasium.ObservationWrapper.__init__(self, env)

    def observation(self, observation: Any) -> Any:
        return fresh(observation)


class _RandomSensor(gymnasium.ObservationWrapper):
    """Has a stream of its own: `np_random` is the environment's, and drawing from it would alter episodes."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._random = np.random.default_rng()
        self._sensors_below = sum(isinstance(layer, _RandomSensor) for layer in layers(env))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            key = (_STREAM_FAMILY, self._sensors_below)
            self._random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
        return self.observation(observation), info


def _is_image(part: spaces.Box) -> bool:
    return part.dtype == np.uint8 and len(part.shape) >= 2


def _noisy_type(part: spaces.Box) -> Any:
    return np.float64 if part.dtype == np.float64 else np.float32


class GaussianNoise(_RandomSensor, RecordConstructorArgs):
    """Add independent normal noise, of standard deviation `scale`, to every Box part of the observation.

    Those parts become unbounded floats. Images (uint8) are rounded and clipped, and so stay images.
    """

    def __init__(self, env: gymnasium.Env, scale: float) -> None:
        RecordConstructorArgs.__init__(self, scale=scale)
        _RandomSensor.__init__(self, env)
        if not 0 <= scale <= 1e30:
            raise UsageError(f"the noise's standard deviation must be finite and at least 0, not {scale}")
        self.scale = scale
        boxes = []

        def widen(part: spaces.Space) -> spaces.Space:
            if not isinstance(part, spaces.Box):
                return part
            boxes.append(part)
            if _is_image(part):
                return spaces.Box(0, 255, part.shape, np.uint8)
            return spaces.Box(-math.inf, math.inf, part.shape, _noisy_type(part))

        self.observation_space = map_space(widen, env.observation_space)
        if not boxes:
            raise UsageError(
                f"noise needs numbers (a Box), but the observation is {env.observation_space}; "
                "flicker:P works on categories"
            )

    def _perturb(self, part: spaces.Space, value: Any) -> Any:
        if not isinstance(part, spaces.Box):
            return fresh(value)
        noisy = value + self._random.normal(0, self.scale, part.shape)
        return np.asarray(noisy.round().clip(0, 255) if _is_image(part) else noisy, part.dtype)

    def observation(self, observation: Any) -> Any:
        return map_value(self._perturb, self.observation_space, observation)


class Flicker(_RandomSensor, RecordConstructorArgs):
    """Replace each observation, the first included, by a blank one with chance `probability`."""

    def __init__(self, env: gymnasium.Env, probability: float) -> None:
        RecordConstructorArgs.__init__(self, probability=probability)
        _RandomSensor.__init__(self, env)
        if not 0 <= probability <= 1:
            raise UsageError(f"the chance of a blank frame must be from 0 to 1, not {probability}")
        self.probability = probability
        self.observation_space = map_space(with_blank, env.observation_space)

    def observation(self, observation: Any) -> Any:
        lost = self._random.random() < self.probability
        return blank(self.observation_space) if lost else fresh(observation)


class Delay(gymnasium.ObservationWrapper, RecordConstructorArgs):
    """Show the observation of `steps` steps ago, and blanks until the episode's first one arrives.

    Gymnasium's `DelayObservation` pads with zeros, which may lie outside the space or be a real category.
    """

    def __init__(self, env: gymnasium.Env, steps: int) -> None:
        RecordConstructorArgs.__init__(self, steps=steps)
        gymnasium.ObservationWrapper.__init__(self, env)
        if not isinstance(steps, int | np.integer) or steps < 0:
            raise UsageError(f"the delay must be a whole number of steps, at least 0, not {steps}")
        self.steps = steps
        self.observation_space = map_space(with_blank, env.observation_space)
        self._waiting: deque[Any] = deque()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        self._waiting.clear()
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Any) -> Any:
        self._waiting.append(fresh(observation))
        return self._waiting.popleft() if len(self._waiting) > self.steps else blank(self.observation_space)
