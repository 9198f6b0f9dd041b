"""Tiny environments with known answers. Tests name them as users name their own: `toy("Counter")`."""

import os
import signal
import threading
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def toy(name):
    return f"{__file__}:{name}"


class Counter(gym.Env):
    """Shows the step index, pays 1 per step and ends at step `length`. It reuses its observation array."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, end="terminated", reward=1.0):
        self.lengths, self.end, self.reward = np.ravel(length), end, reward
        self.shown = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.length = self.np_random.choice(self.lengths)
        self.time = self.shown[0] = 0
        return self.shown, {}

    def step(self, action):
        self.time += 1
        self.shown[0] = self.time
        over = self.time == self.length
        return (
            self.shown,
            self.reward,
            over and self.end != "truncated",
            over and self.end != "terminated",
            {},
        )


class Constant(Counter):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown[0] = 1
        return self.shown, {}

    def step(self, action):
        _, *rest = super().step(action)
        self.shown[0] = 1
        return self.shown, *rest


class Cue(gym.Env):
    """Shows a bit, then blanks; the last action earns 1 if it repeats the bit and −1 if not."""

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(2)

    def __init__(self, delay=3):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.time = int(self.np_random.integers(2)), 0
        return self.bit, {}

    def step(self, action):
        self.time += 1
        if self.time > self.delay:
            return 2, 1.0 if action == self.bit else -1.0, True, False, {}
        return 3 if self.time == self.delay else 2, 0.0, False, False, {}


class Aim(gym.Env):
    """One step: pays minus the distance between a Box action in [10, 20] and the target shown."""

    observation_space = spaces.Box(12, 18, (1,))
    action_space = spaces.Box(10, 20, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(12, 18, 1).astype(np.float32)
        return self.target, {}

    def step(self, action):
        return self.target, -abs(action - self.target).item(), True, False, {}


class Strict(gym.Env):
    """Raises on a masked action. The mask is empty on the final observation, as in many games."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(5, start=2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.legal = (np.arange(5) != self.np_random.integers(5)).astype(np.int8)
        return 0, {"action_mask": self.legal}

    def step(self, action):
        assert self.legal[action - 2], f"illegal action {action}"
        self.legal[action - 2] = 0
        return 0, float(action), not self.legal.any(), False, {"action_mask": self.legal}


SPACES = {
    "offsets": (spaces.Discrete(3, start=5), spaces.Discrete(3, start=-1)),
    "grids": (
        spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-2, 5]]),
        spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-2, 5]]),
    ),
    "bits": (spaces.MultiBinary([2, 3]), spaces.MultiBinary([2, 2])),
    "boxes": (spaces.Box(-1, 1, (2, 3), np.float64), spaces.Box(2, 5, (2, 2))),
    "scalars": (spaces.Box(0, 1, ()), spaces.Box(-np.inf, np.inf, ())),
    "integers": (spaces.Box(0, 9, (2,), np.int64), spaces.Box(0, 3, (2,), np.int64)),
    "screen": (spaces.Box(0, 255, (40, 48, 3), np.uint8), spaces.Discrete(2)),
    "nested": (
        spaces.Dict(
            view=spaces.Box(0, 1, (2, 5, 7)),
            mission=spaces.Text(5),
            rest=spaces.Tuple([spaces.Discrete(2), spaces.Dict(x=spaces.Box(0, 1, (2,)))]),
        ),
        spaces.Discrete(2),
    ),
}


class Anything(gym.Env):
    """Shows random members of any space, and raises on an action outside its own."""

    def __init__(self, kind):
        self.observation_space, self.action_space = SPACES[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        return self.observation_space.sample(), 1.0, False, self.time == 3, {}


class Changing(gym.Env):
    """A Dict observation whose keys, in order, are the letters of the variable TOY_KEYS."""

    action_space = spaces.Discrete(3)

    def __init__(self):
        self.observation_space = spaces.Dict(
            [(key, spaces.Box(0, 1, (1,))) for key in os.environ["TOY_KEYS"]]
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = {key: self.np_random.random(1, np.float32) for key in sorted(self.observation_space)}
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action * self.shown["a"][0]), True, False, {}


class UnpicklableError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")
        self.lock = threading.Lock()


class Faulty(gym.Env):
    """Behaves until its `at`-th step. With `only`, just the copy with that seed fails."""

    observation_space = spaces.Dict(position=spaces.Box(-1, 1, (3,)), colour=spaces.Discrete(3, start=5))
    action_space = spaces.Discrete(2)
    metadata: ClassVar = {"render_modes": []}

    def __init__(self, fault, at=10, only=None):
        self.fault, self.at, self.only, self.steps = fault, at, only, 0

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.guilty = self.only in (None, seed)
        return {"position": np.zeros(3), "colour": 5}, {"action_mask": np.ones(2, np.int8)}

    def step(self, action):
        self.steps += 1
        (observation, info), reward = self.reset(), 0.0
        match self.fault if self.steps == self.at and self.guilty else None:
            case "nan":
                observation["position"][1] = np.nan
            case "infinite reward":
                reward = np.inf
            case "no reward":
                reward = None
            case "shape":
                observation["position"] = np.zeros(1)
            case "below" | "above":
                observation["colour"] = 4 if self.fault == "below" else 8
            case "missing key":
                del observation["colour"]
            case "empty mask":
                info["action_mask"][:] = 0
            case "lost mask":
                info = {}
            case "old api":
                return observation, reward, False, info
            case "raise":
                raise UnpicklableError("out of", "cheese")
            case "exit":
                os._exit(7)
            case "quit":
                raise SystemExit
            case "kill the run":
                os.kill(os.getppid(), signal.SIGKILL)
                threading.Event().wait(600)
            case "print":
                print("chatter from Python")
                os.write(1, b"chatter from C\n")
            case "SIGINT" | "SIGTERM" | "SIGHUP":
                os.killpg(0, getattr(signal, self.fault))
            case "SIGINT twice":
                for _ in range(2):
                    os.killpg(0, signal.SIGINT)
                    threading.Event().wait(0.3)
                threading.Event().wait(600)
        return observation, reward, self.steps % 20 == 0, False, info


class Walk(gym.Env):
    """Walks from a random start by its actions. Its `info` has the position, and a score at the end."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.length, self.episodes, self.shown = 2 + seed % 3, 0, np.zeros(1, np.float32)
        self.time, self.shown[0] = 0, 100 * self.episodes
        return self.shown, {"state": -self.shown, "is_success": False}

    def step(self, action):
        self.time += 1
        self.shown += action
        over = self.time == self.length
        self.episodes += over
        info = {"state": -self.shown, "is_success": over and self.episodes == 1}
        if over:
            info |= {"score": {"length": self.length}, "word": "done", "broken": np.nan}
        return self.shown, float(action), over and self.length == 2, over and self.length > 2, info


class TensorWalk(gym.vector.VectorEnv):
    """`Walk` in torch, for the seeds 0, 1, 2 and on, in any autoreset mode."""

    single_observation_space, single_action_space = Walk.observation_space, Walk.action_space

    def __init__(self, num_envs=3, mode="SameStep", final=True, device="cpu"):
        import torch

        self.num_envs, self.mode, self.final = num_envs, mode, final
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode(mode)}
        self.length = 2 + torch.arange(num_envs, device=device) % 3

    def restart(self, chosen):
        self.time, self.shown = self.time * ~chosen, (100.0 * self.episodes).where(chosen, self.shown)
        return self.shown[:, None], {"state": -self.shown[:, None]}

    def reset(self, *, seed=None, options=None):
        if not options:
            self.time = self.episodes = self.shown = 0 * self.length
            self.over = self.length < 0
        return self.restart(options["reset_mask"] if options else ~self.over)

    def step(self, actions):
        idle = self.over & (self.mode == "NextStep")
        self.time, self.shown = self.time + 1, self.shown + actions
        self.over = over = (self.time == self.length) & ~idle
        self.episodes = self.episodes + over
        observation, info = self.restart(idle)
        info |= {"is_success": over & (self.episodes == 1), "score": {"length": self.length}}
        if self.mode == "SameStep":
            last = {"final_obs": observation, "final_info": info} if self.final else {}
            observation, info = self.restart(over)
            info |= last
        return (
            observation,
            actions * ~idle,
            (over & (self.length == 2)).long(),
            over & (self.length > 2),
            info,
        )


class Lonely(Counter):
    """A simulator of which a process may build only one, ever."""

    built = False

    def __init__(self):
        assert not Lonely.built, "there is a simulator already"
        Lonely.built = True
        super().__init__()
