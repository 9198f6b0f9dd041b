"""Episodes sampled from a tabular POMDP. Each step pays the expected reward of its state and action."""

import numpy as np

from ..errors import UsageError
from ..layout import Layout
from ..pomdp import POMDP
from .rules import OWN, PRIVILEGED, Integers, Numbers, Observation, Rules, rule, uniform
from .task import TIME_LIMIT, Task, integers

# settings: three counts, a switch, and where each table begins within `tables`
STATES, ACTIONS, SYMBOLS, BLIND_START, START, TRANSITION, EMISSION, REWARD, FINAL = range(1, 10)
HIDDEN, SEEN, STATE_SIZE = range(OWN, OWN + 3)
MAX_REWARD = 1e30  # rewards and their sums are float32


@rule
def _draw(state: Integers, tables: Numbers, row: int, count: int) -> int:
    """An index drawn from the `count` cumulative probabilities that begin at `tables[row]`."""
    chance = uniform(state)
    low, high = 0, count - 1
    while low < high:
        middle = (low + high) // 2
        if tables[row + middle] > chance:
            high = middle
        else:
            low = middle + 1
    return low


@rule
def _emit(state: Integers, settings: Integers, tables: Numbers, action: int) -> None:
    row = (action * settings[STATES] + state[HIDDEN]) * settings[SYMBOLS]
    state[SEEN] = _draw(state, tables, settings[EMISSION] + row, settings[SYMBOLS])


@rule
def begin(state: Integers, settings: Integers, tables: Numbers) -> None:
    state[HIDDEN] = _draw(state, tables, settings[START], settings[STATES])
    if settings[BLIND_START]:
        state[SEEN] = settings[SYMBOLS]
    else:
        _emit(state, settings, tables, 0)


@rule
def advance(state: Integers, settings: Integers, tables: Numbers, action: int) -> tuple[float, bool]:
    reward = tables[settings[REWARD] + state[HIDDEN] * settings[ACTIONS] + action]
    row = (action * settings[STATES] + state[HIDDEN]) * settings[STATES]
    state[HIDDEN] = _draw(state, tables, settings[TRANSITION] + row, settings[STATES])
    _emit(state, settings, tables, action)
    return reward, tables[settings[FINAL] + state[HIDDEN]] != 0


@rule
def observe(state: Integers, settings: Integers, observation: Observation) -> None:
    observation[state[HIDDEN] if settings[PRIVILEGED] else state[SEEN]] = 1


RULES = Rules("tabular", begin, advance, observe)


def _cumulative(distributions: Numbers) -> Numbers:
    sums = np.cumsum(distributions, axis=-1)
    # Ending on exactly 1 keeps rounding from ever choosing an impossible last outcome.
    return sums / sums[..., -1:]


def make(model: POMDP, *, privileged: bool = False, max_steps: int = TIME_LIMIT) -> Task:
    if (largest := np.abs(model.reward).max()) > MAX_REWARD:
        raise UsageError(
            f"a reward of size {largest:g} is past the limit of {MAX_REWARD:g}. Scale them down."
        )
    actions, states, symbols = model.observation.shape
    # Observations that depend on the action cannot be drawn before the first action.
    blind_start = model.observation_depends_on_action
    final = model.absorbing & ~model.reward.any(axis=1)
    parts = [*map(_cumulative, (model.start, model.transition, model.observation)), model.reward, final]
    offsets = np.cumsum([0, *(part.size for part in parts[:-1])])
    features = states if privileged else symbols + blind_start
    return Task(
        RULES,
        discount=float(model.discount),
        layout=Layout(features=features, choices=(actions,)),
        state_parts={"state": (states,)},
        state_size=STATE_SIZE,
        max_steps=max_steps,
        settings=integers(privileged, states, actions, symbols, blind_start, *offsets),
        tables=np.concatenate([part.ravel() for part in parts], dtype=np.float64),
        names={"states": model.state_names, "observations": (*model.observation_names, "nothing seen yet")},
    )
