"""Short ways to run studies."""

import json
import time
from pathlib import Path

import gymnasium as gym

SLOW = f"{__file__}:Slow"


class Slow(gym.Env):
    """Crawls while the file `brake` exists, and leaves `brake.felt` to show that training has begun."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, brake):
        self.brake = Path(brake)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        if self.brake.exists():
            self.brake.with_suffix(".felt").touch()
            time.sleep(0.01)
        return 0, float(action), True, False, {}


def slow_flags(brake):
    brake.touch()
    return ["--env", SLOW, "--env-kwargs", json.dumps({"brake": str(brake)}), "--total-steps", 6400]


def call(command, *arguments):
    """A command's exit status."""
    try:
        command.main([str(word) for word in arguments])
    except SystemExit as stop:
        return stop.code
    return 0


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
