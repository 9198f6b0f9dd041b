"""The tables of the built-in tabular tasks, found by running their rules from every reachable state."""

import numpy as np

from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.pomdp import POMDP
from lambda_discrepancy.envs.tasks import Task, is_task, make_task
from lambda_discrepancy.envs.tasks.rules import OWN, STREAM

from .problem import check_size

# Action and observation names. These tasks start uniformly in a few states and are deterministic from there.
_NAMES = {
    "tmaze": (("north", "south", "east", "west"), ("cue-north", "cue-south", "corridor", "junction", "end")),
    "parity_check": (("up", "down"), ("first-0", "first-1", "second-0", "second-1", "answer", "won", "lost")),
}
_START_DRAWS = 100

Fields = tuple[int, ...]


def task_model(name: str) -> POMDP:
    """`tmaze_<n>` or `parity_check` as a model. Each final observation has one absorbing state."""
    task = make_task(name) if is_task(name) else None
    if task is None or task.rules.name not in _NAMES:
        raise UsageError(
            f"{name} is neither a .POMDP file nor a tabular task (tmaze_<n>, parity_check). "
            f"To test an environment by sampling, use --env {name}."
        )
    actions, observations = _NAMES[task.rules.name]
    starts = sorted({_begin(task, seed) for seed in range(_START_DRAWS)})
    # A live state is known by its fields, and an absorbing one by its observation.
    states: list[Fields | int] = list(starts)
    numbers = {state: number for number, state in enumerate(states)}
    moves = []
    for number, state in enumerate(states):
        check_size(len(states), len(actions), len(observations), f"the part of {name} listed so far")
        for action in range(len(actions)):
            after, paid = (state, 0.0) if isinstance(state, int) else _advance(task, state, action)
            if after not in numbers:
                numbers[after] = len(states)
                states.append(after)
            moves.append((action, number, numbers[after], paid))

    transition = np.zeros((len(actions), len(states), len(states)))
    reward = np.zeros((len(states), len(actions)))
    for action, number, arrival, paid in moves:
        transition[action, number, arrival], reward[number, action] = 1, paid
    phi = np.eye(len(observations))[[s if isinstance(s, int) else _observe(task, s) for s in states]]
    start = (np.arange(len(states)) < len(starts)) / len(starts)
    observation = np.stack([phi] * len(actions))
    state_names = tuple(map(str, range(len(states))))
    return POMDP(start, transition, observation, reward, task.discount, state_names, actions, observations)


def _row(fields: Fields) -> np.ndarray:
    return np.array((0,) * OWN + fields, np.int64)


def _begin(task: Task, seed: int) -> Fields:
    row = np.zeros(task.state_size, np.int64)
    row[STREAM] = seed
    with np.errstate(over="ignore"):  # the random stream wraps around by design
        task.rules.begin(row, task.settings, task.tables)
    return tuple(row[OWN:].tolist())


def _advance(task: Task, fields: Fields, action: int) -> tuple[Fields | int, float]:
    row = _row(fields)
    reward, ended = task.rules.advance(row, task.settings, task.tables, action)
    after = tuple(row[OWN:].tolist())
    return _observe(task, after) if ended else after, reward


def _observe(task: Task, fields: Fields) -> int:
    one_hot = np.zeros(task.layout.features, np.float32)
    task.rules.observe(_row(fields), task.settings, one_hot)
    return int(one_hot.argmax())
