"""A task's true state, hidden parts included, as text or as a picture."""

import importlib
from typing import Any

from ..rules import STEPS, Integers
from ..task import Task


def render(task: Task, state: Integers, mode: str) -> Any:
    """A string for "ansi", otherwise a uint8 [height, width, 3] image."""
    view = importlib.import_module(f".{task.rules.name}", __name__)
    title, status = view.caption(task, state)
    status = ", ".join(filter(None, (f"step {state[STEPS]}", status)))
    if mode == "ansi":
        return "\n".join([f"{title}: {status}", *view.text(task, state)]) + "\n"
    return view.picture(task, state).finish(title, status)
