"""A task as a Gymnasium environment: the batch's kernel, run on one environment that waits for `reset`."""

import functools
from typing import Any

import gymnasium
import numpy as np

from ..errors import UsageError
from . import make_task
from .cpu import Stepper
from .kernel import RESET, STEP, allocate
from .rules import STREAM, Observation
from .task import Task


class TaskEnv(gymnasium.Env[Observation, Any]):
    """It plays the same episodes as a batch's slot with the same seed."""

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 6}  # noqa: RUF012

    def __init__(self, task: Task, render_mode: str | None = None, state_key: str | None = None) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise UsageError(f"Built-in tasks render as 'ansi' or 'rgb_array', not {render_mode!r}.")
        self.task = task
        self._state_key, self._revealed = state_key, task.revealed()
        self.render_mode = render_mode
        self.observation_space = gymnasium.spaces.Box(*task.bounds, (task.layout.features,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(task.layout.choices[0])
        self._slots = allocate(task, 1)
        self._seeded = self._running = False

    @functools.cached_property
    def _stepper(self) -> Stepper:
        return Stepper(self.task, self._slots)

    def _run(self, mode: int) -> tuple[Observation, dict[str, Any]]:
        task, slots = self.task, self._slots
        self._stepper(mode)
        self._running = not (slots.terminated[0] or slots.truncated[0])
        info: dict[str, Any] = {"action_mask": slots.masks[0].astype(np.int8)} if task.layout.masked else {}
        if self._state_key:
            info[self._state_key] = state = np.zeros(self._revealed.layout.features, np.float32)
            task.rules.observe(slots.states[0], self._revealed.settings, state)
        return slots.observations[0].copy(), info

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or not self._seeded:
            self._slots.states[0, STREAM] = self.np_random.integers(2**63) if seed is None else seed % 2**63
            self._seeded = True
        return self._run(RESET)

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise gymnasium.error.ResetNeeded("No episode is running: call reset() first.")
        if not self.action_space.contains(action):
            raise gymnasium.error.InvalidAction(f"{action!r} is not in {self.action_space}.")
        self._stepper.actions[0] = action
        observation, info = self._run(STEP)
        slots = self._slots
        return observation, float(slots.rewards[0]), bool(slots.terminated[0]), bool(slots.truncated[0]), info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        if not self._seeded:
            raise gymnasium.error.ResetNeeded("There is nothing to render yet: call reset() first.")
        from .render import render

        return render(self.task, self._slots.states[0], self.render_mode)


def named_env(name: str, render_mode: str | None = None, **options: Any) -> TaskEnv:
    """What the tasks' Gymnasium ids lead to."""
    return TaskEnv(make_task(name, **options), render_mode)


def tmaze_env(length: int = 10, render_mode: str | None = None, **options: Any) -> TaskEnv:
    return named_env(f"tmaze_{length}", render_mode, **options)


# `gymnasium.make` reads the render modes from the entry point, to offer "human" and "rgb_array_list".
vars(named_env)["metadata"] = vars(tmaze_env)["metadata"] = TaskEnv.metadata
