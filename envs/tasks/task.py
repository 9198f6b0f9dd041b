"""A built-in task: its rules, and the constants that they read."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..errors import UsageError
from ..infos import state_size
from ..layout import Layout
from .rules import PRIVILEGED, TRUE_STATE, Integers, Numbers, Rules

TIME_LIMIT = 1000
LONGEST_TIME_LIMIT = 10**9


@dataclass(frozen=True, eq=False)
class Task:
    """One task with all its options chosen. Its `discount` and `layout` are for callers."""

    rules: Rules
    discount: float
    layout: Layout
    state_size: int
    max_steps: int
    settings: Integers
    state_parts: dict[str, tuple[int, ...]]  # the true state's arrays, in order
    tables: Numbers = field(default_factory=lambda: np.zeros(1))
    bounds: tuple[float, float] = (0.0, 1.0)  # of every observation entry
    names: dict[str, tuple[str, ...]] = field(default_factory=dict)  # for rendering

    def __post_init__(self) -> None:
        whole_number("max_steps", self.max_steps, 1, LONGEST_TIME_LIMIT)

    def revealed(self) -> "Task":
        """The task that plays the same episodes, and observes the true state."""
        settings = self.settings.copy()
        settings[PRIVILEGED] = TRUE_STATE
        layout = replace(self.layout, features=state_size(self.state_parts))
        return replace(self, settings=settings, layout=layout)


def integers(*values: int) -> Integers:
    return np.array(values, dtype=np.int64)


def whole_number(option: str, value: object, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not low <= value <= high:
        raise UsageError(f"{option} must be a whole number from {low} to {high:,}, not {value!r}.")
    return int(value)
