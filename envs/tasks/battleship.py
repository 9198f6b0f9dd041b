"""Battleship: sink four hidden ships in few shots, told only whether the last shot hit."""

from ..layout import Layout
from .rules import OWN, PRIVILEGED, TRUE_STATE, Integers, Mask, Numbers, Observation, Rules, below, rule
from .task import TIME_LIMIT, Task, integers

SIDE = 10
CELLS = SIDE * SIDE
FLEET = (5, 4, 3, 2)
SHIP_CELLS = sum(FLEET)

LAST_SHOT, LAST_HIT, HITS, SHIPS = range(OWN, OWN + 4)  # SHIPS + cell: the length of the ship there, or 0
SHOTS = SHIPS + CELLS  # SHOTS + cell: 1 for a hit, -1 for a miss, 0 if untried
STATE_SIZE = SHOTS + CELLS


@rule
def _place(state: Integers, length: int) -> None:
    # The coin is tossed once and only the position redrawn, so crowding cannot favour an orientation.
    along, across = (1, SIDE) if below(state, 2) else (SIDE, 1)
    bow, overlap = 0, 1
    while overlap:
        bow = SHIPS + along * below(state, SIDE - length + 1) + across * below(state, SIDE)
        overlap = 0
        for part in range(length):
            overlap += state[bow + along * part]
    for part in range(length):
        state[bow + along * part] = length


@rule
def begin(state: Integers, settings: Integers, tables: Numbers) -> None:
    for length in FLEET:
        _place(state, length)


@rule
def advance(state: Integers, settings: Integers, tables: Numbers, action: int) -> tuple[float, bool]:
    state[LAST_SHOT] = action
    state[LAST_HIT] = state[SHIPS + action] > 0 and state[SHOTS + action] == 0
    state[HITS] += state[LAST_HIT]
    state[SHOTS + action] = 1 if state[SHIPS + action] else -1
    if state[HITS] == SHIP_CELLS:
        return 100.0, True
    return -1.0, False


@rule
def observe(state: Integers, settings: Integers, observation: Observation) -> None:
    if settings[PRIVILEGED]:
        for cell in range(CELLS):
            observation[cell] = state[SHOTS + cell]
    else:
        observation[0] = state[LAST_HIT]
    if settings[PRIVILEGED] == TRUE_STATE:
        for cell in range(CELLS):
            observation[CELLS + cell] = state[SHIPS + cell] > 0


@rule
def allow(state: Integers, mask: Mask) -> None:
    for cell in range(CELLS):
        mask[cell] = state[SHOTS + cell] == 0


RULES = Rules("battleship", begin, advance, observe, allow)


def make(*, privileged: bool = False, max_steps: int = TIME_LIMIT) -> Task:
    return Task(
        RULES,
        discount=1.0,
        layout=Layout(features=CELLS if privileged else 1, choices=(CELLS,), masked=True),
        state_parts={"shots": (SIDE, SIDE), "ships": (SIDE, SIDE)},
        state_size=STATE_SIZE,
        max_steps=max_steps,
        settings=integers(privileged),
        bounds=(-1.0 if privileged else 0.0, 1.0),
    )
