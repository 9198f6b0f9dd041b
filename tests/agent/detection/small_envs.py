"""Small environments whose hidden state, or lack of it, is known."""

import gymnasium
import numpy as np
from gymnasium import spaces

from lambda_discrepancy.agent.detection.play import play
from lambda_discrepancy.agent.detection.sampled import judge


def random_look(env, steps, seed=0, discount=0.99):
    """The test on random play alone, which spares the training."""
    rng = np.random.default_rng(seed)
    return judge(play(env, steps, rng), discount, rng)


class Corridor(gymnasium.Env):
    """The T-maze walked straight: blue 0 or red 1, five grey cells 2, the junction 3, worth 4 or -0.1."""

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.position = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.position += 1
        ended = self.position == 7
        return 2 + (self.position >= 6), ended * (4, -0.1)[self.cue], ended, False, {}


class Clock(gymnasium.Env):
    """Always looks the same, pays 1 a step, and stops after `length` steps."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(1)

    def __init__(self, length, terminates=True, noise=0.0):
        self.length, self.terminates, self.noise = length, terminates, noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        over = self.time == self.length
        reward = 1 + self.noise * self.np_random.normal()
        return 0, reward, over and self.terminates, over and not self.terminates, {}


class Hub(gymnasium.Env):
    """An MDP: state 0 mostly leads to one of a billion others, which pay 1 and lead back. Cut at 6 steps."""

    observation_space = spaces.Discrete(10**9)
    action_space = spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.time = 0
        return 0, {}

    def step(self, action):
        away = self.state != 0
        self.state = 0 if away or self.np_random.random() < 0.2 else int(self.np_random.integers(1, 10**9))
        self.time += 1
        return self.state, float(away), False, self.time == 6, {}


class Scored(gymnasium.Wrapper):
    """Pays the change in a running score, which is the inner reward up to rounding."""

    def __init__(self, env, dtype):
        super().__init__(env)
        self.dtype = dtype

    def reset(self, **options):
        self.score = self.dtype(0)
        return super().reset(**options)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        before, self.score = self.score, self.score + self.dtype(reward - 0.1)
        return observation, self.score - before, *rest


class RandomMDP(gymnasium.Env):
    """Three successors per state and action, and a reward with chance `paying`. Starts in state 0."""

    action_space = spaces.Discrete(3)

    def __init__(self, states=6, ending=0.0, limit=None, paying=0.5, masked=False):
        rng = np.random.default_rng(0)
        self.observation_space = spaces.Discrete(states)
        self.successors = rng.integers(states, size=(states, 3, 3)).tolist()
        self.prizes = rng.normal(size=states).tolist()
        self.ending, self.limit, self.paying, self.masked = ending, limit, paying, masked

    def info(self):
        self.forbidden = int(self.np_random.integers(3)) if self.masked else None
        return {"action_mask": (np.arange(3) != self.forbidden).astype(np.int8)} if self.masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.time = 0
        return 0, self.info()

    def step(self, action):
        assert action != self.forbidden
        move, pay, end = self.np_random.random(3).tolist()
        self.state = self.successors[self.state][action][int(3 * move)]
        self.time += 1
        reward = self.prizes[self.state] * (pay < self.paying)
        return self.state, reward, end < self.ending, self.time == self.limit, self.info()
