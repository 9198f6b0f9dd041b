import copy

import gymnasium
import numpy as np
from gymnasium import spaces

SPACES = {
    "box": spaces.Box(1, np.array([2, 3, 4], np.float32)),
    "integers": spaces.Box(-5, -2, (2, 2), np.int16),
    "image": spaces.Box(0, 255, (4, 4, 3), np.uint8),
    "discrete": spaces.Discrete(3, start=-1),
    "multi_discrete": spaces.MultiDiscrete([2, 3, 4], start=[5, 0, -1]),
    "narrow": spaces.MultiDiscrete([255, 3], dtype=np.uint8),
    "multi_binary": spaces.MultiBinary([2, 2]),
    "tuple": spaces.Tuple([spaces.Discrete(4), spaces.Box(1, 2, (2,), np.float64)]),
    "dict": spaces.Dict(
        b=spaces.Box(1, 2, ()), a=spaces.Tuple([spaces.Discrete(2)]), c=spaces.MultiBinary(2)
    ),
}


class Sampler(gymnasium.Env):
    """Shows random members of any space, drawn with the environment's own generator."""

    def __init__(self, space):
        self.observation_space = copy.deepcopy(space)
        self.action_space = spaces.Discrete(2)

    def show(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.shown = self.observation_space.sample()
        return self.shown

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(), {}

    def step(self, action):
        return self.show(), 0.0, False, False, {}


class ReusingCounter(gymnasium.Env):
    """Writes (t, 10 t) into one array, from t = 1. Only action t mod 2 is legal."""

    observation_space = spaces.Box(1, 1e6, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.array = np.zeros(2, np.float32)

    def show(self):
        self.array[:] = self.time, 10 * self.time
        return self.array, {"action_mask": np.eye(2, dtype=np.int8)[self.time % 2]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 1
        return self.show()

    def step(self, action):
        self.time += 1
        observation, info = self.show()
        return observation, 1.0, False, False, info


def watch(env, steps, seed=0):
    return [env.reset(seed=seed)[0]] + [env.step(0)[0] for _ in range(steps)]
