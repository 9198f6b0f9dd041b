"""The built-in tasks. Each one's rules are written once, and run under Gymnasium and in compiled batches.

Importing this package loads neither numba nor torch; they wait until an environment is built.
The tasks' names, ids and options are public; the functions here are not.
"""

from __future__ import annotations

import importlib
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import UsageError
from .task import Task

if TYPE_CHECKING:
    import torch

    from ..batch import Batch
    from ..pomdp import POMDP

# name: (Gymnasium id, module, the arguments of the module's `make` that the name fixes)
_FIXED_TASKS: dict[str, tuple[str, str, tuple[int, ...]]] = {
    "rocksample_5_5": ("RockSample-5-5-v0", "rocksample", (5,)),
    "rocksample_7_8": ("RockSample-7-8-v0", "rocksample", (7,)),
    "rocksample_11_11": ("RockSample-11-11-v0", "rocksample", (11,)),
    "rocksample_15_15": ("RockSample-15-15-v0", "rocksample", (15,)),
    "battleship_10": ("Battleship-v0", "battleship", ()),
    "pocman": ("PocMan-v0", "pocman", ()),
    "parity_check": ("ParityCheck-v0", "parity_check", ()),
}
_TMAZE = re.compile(r"tmaze_(-?[0-9]{1,30})")

TASK_NAMES: tuple[str, ...] = ("tmaze_5", "tmaze_10", *_FIXED_TASKS)


def is_task(name: str) -> bool:
    """Whether `name` is in `TASK_NAMES` or is `tmaze_<n>`. `make_task` refuses n outside 0 to 100,000."""
    return name in _FIXED_TASKS or _TMAZE.fullmatch(name) is not None


def task_name(name: str, kwargs: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """A task's own name and options for its Gymnasium id. Any other name comes back as it is."""
    options = dict(kwargs)
    if name == "TMaze-v0":
        return f"tmaze_{options.pop('length', 10)}", options
    return next((task for task, (gym_id, _, _) in _FIXED_TASKS.items() if gym_id == name), name), options


def make_task(name: str, /, **kwargs: Any) -> Task:
    """The built-in task `name`, with the options that docs/tasks.md lists."""
    if tmaze := _TMAZE.fullmatch(name):
        return _build(name, "tmaze", (int(tmaze[1]),), kwargs)
    if name not in _FIXED_TASKS:
        raise UsageError(f"No built-in task is called {name!r}. Choose from {', '.join(TASK_NAMES)}.")
    _, module, arguments = _FIXED_TASKS[name]
    return _build(name, module, arguments, kwargs)


def tabular_task(model: POMDP, /, **kwargs: Any) -> Task:
    """The task that samples episodes from `model`."""
    return _build("A .POMDP model", "tabular", (model,), kwargs)


def _build(title: str, module: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Task:
    make = importlib.import_module(f".{module}", __name__).make
    known = make.__kwdefaults__
    for option, value in options.items():
        if option not in known:
            raise UsageError(f"{title} has no option {option!r}. Its options are {', '.join(known)}.")
        if isinstance(known[option], bool) and not isinstance(value, bool | np.bool_):
            raise UsageError(f"{option} must be true or false, not {value!r}.")
    return make(*arguments, **options)


def task_batch(
    task: Task, members: int, num_envs: int, device: torch.device, true_state: bool = False
) -> Batch:
    """`members` × `num_envs` copies of `task`, stepped by one compiled call on `device`."""
    from .batched import RevealingBatch
    from .selection import make_batch

    batch = make_batch(task, members, num_envs, device)
    if not true_state:
        return batch
    return RevealingBatch(batch, make_batch(task.revealed(), members, num_envs, device), task.state_parts)


def register_tasks() -> None:
    """Register the tasks with Gymnasium. They apply their own time limit, which `max_steps` sets."""
    import gymnasium

    entries = {gym_id: ("named_env", {"name": name}) for name, (gym_id, _, _) in _FIXED_TASKS.items()}
    for gym_id, (factory, kwargs) in {"TMaze-v0": ("tmaze_env", {}), **entries}.items():
        if gym_id not in gymnasium.registry:
            gymnasium.register(gym_id, f"{__name__}.gym_env:{factory}", kwargs=kwargs)
