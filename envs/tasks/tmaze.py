"""T-maze: a cue at the start says which way to turn at the far end of a featureless corridor."""

from ..layout import Layout
from .rules import OWN, PRIVILEGED, Integers, Numbers, Observation, Rules, below, rule
from .task import TIME_LIMIT, Task, integers, whole_number

LONGEST = 100_000

NORTH, SOUTH, EAST, WEST = range(4)
LENGTH = 1  # settings
POSITION, GOAL, TURNED, STATE_SIZE = range(OWN, OWN + 4)  # TURNED is 0, then 1 + the last action


@rule
def begin(state: Integers, settings: Integers, tables: Numbers) -> None:
    state[GOAL] = below(state, 2)


@rule
def advance(state: Integers, settings: Integers, tables: Numbers, action: int) -> tuple[float, bool]:
    junction = settings[LENGTH] + 1
    if action == EAST:
        state[POSITION] = min(state[POSITION] + 1, junction)
    elif action == WEST:
        state[POSITION] = max(state[POSITION] - 1, 0)
    elif state[POSITION] == junction:
        state[TURNED] = 1 + action
        return 4.0 if action == state[GOAL] else -0.1, True
    return 0.0, False


@rule
def observe(state: Integers, settings: Integers, observation: Observation) -> None:
    # 0 before the junction, 1 at it, 2 after the turn.
    stage = 2 if state[TURNED] else int(state[POSITION] > settings[LENGTH])
    if settings[PRIVILEGED]:
        observation[0] = state[GOAL]
        observation[1 + stage] = 1
    elif state[POSITION] == 0:
        observation[state[GOAL]] = 1
    else:
        observation[2 + stage] = 1


RULES = Rules("tmaze", begin, advance, observe)


def make(length: int, *, privileged: bool = False, max_steps: int | None = None) -> Task:
    whole_number("A T-maze's length", length, 0, LONGEST)
    return Task(
        RULES,
        discount=0.99,
        layout=Layout(features=4 if privileged else 5, choices=(4,)),
        state_parts={"goal": (1,), "stage": (3,)},
        state_size=STATE_SIZE,
        # A very long maze needs more than the usual time to be solvable at all.
        max_steps=max(TIME_LIMIT, 2 * (length + 2)) if max_steps is None else max_steps,
        settings=integers(privileged, length),
    )
