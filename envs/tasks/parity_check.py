"""Parity Check: see two bits, one after the other, then say whether they were equal."""

from ..layout import Layout
from .rules import OWN, PRIVILEGED, Integers, Numbers, Observation, Rules, below, rule
from .task import TIME_LIMIT, Task, integers

UP, DOWN = range(2)
FIRST_BIT, SECOND_BIT, STAGE, STATE_SIZE = range(OWN, OWN + 4)
ANSWERING, WON, LOST = range(2, 5)  # the stages after the two that show a bit


@rule
def begin(state: Integers, settings: Integers, tables: Numbers) -> None:
    state[FIRST_BIT] = below(state, 2)
    state[SECOND_BIT] = below(state, 2)


@rule
def advance(state: Integers, settings: Integers, tables: Numbers, action: int) -> tuple[float, bool]:
    if state[STAGE] < ANSWERING:
        state[STAGE] += 1
        return 0.0, False
    right = (action == UP) == (state[FIRST_BIT] == state[SECOND_BIT])
    state[STAGE] = WON if right else LOST
    return 1.0 if right else -1.0, True


@rule
def observe(state: Integers, settings: Integers, observation: Observation) -> None:
    stage = state[STAGE]
    if not settings[PRIVILEGED]:
        symbol = 2 * stage + state[FIRST_BIT + stage] if stage < ANSWERING else 2 + stage
    elif stage <= ANSWERING:
        symbol = 4 * stage + 2 * state[FIRST_BIT] + state[SECOND_BIT]
    else:
        symbol = 12 + stage - WON
    observation[symbol] = 1


RULES = Rules("parity_check", begin, advance, observe)


def make(*, privileged: bool = False, max_steps: int = TIME_LIMIT) -> Task:
    return Task(
        RULES,
        discount=0.9,
        layout=Layout(features=14 if privileged else 7, choices=(2,)),
        state_parts={"state": (14,)},
        state_size=STATE_SIZE,
        max_steps=max_steps,
        settings=integers(privileged),
    )
