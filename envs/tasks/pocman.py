"""PocMan: Pac-Man played through a few local senses."""

import numpy as np

from ..layout import Layout
from .rules import OWN, PRIVILEGED, STEPS, Integers, Numbers, Observation, Rules, below, rule
from .task import TIME_LIMIT, Task, integers

# '#' is a wall, 'o' a power pill, 'G' a ghost's home and 'P' the player's start. Row 9 wraps around.
MAZE = (
    "###################",
    "#.................#",
    "#.##.###.#.###.##.#",
    "#o...............o#",
    "#.##.#.#####.#.##.#",
    "#....#...#...#....#",
    "####.###.#.###.####",
    "####.#..G.G..#.####",
    "####.#.#...#.#.####",
    ".....#.#G.G#.#.....",
    "####.#.#####.#.####",
    "####.#.......#.####",
    "####.#.#####.#.####",
    "#.................#",
    "#.##.###.#.###.##.#",
    "#o.#.....P.....#.o#",
    "##.#.#.#####.#.#.##",
    "#....#...#...#....#",
    "#.######.#.######.#",
    "#.................#",
    "###################",
)
ROWS, COLUMNS = len(MAZE), len(MAZE[0])
CELLS = ROWS * COLUMNS  # A cell is numbered row * COLUMNS + column.

_SIGNS = np.array(list("".join(MAZE)))
OPEN = (_SIGNS != "#").astype(np.int8)
PILLS = (_SIGNS == "o").astype(np.int8)
HOMES = np.flatnonzero(_SIGNS == "G")
START = "".join(MAZE).index("P")
PELLETS = int(OPEN.sum())
GHOSTS = len(HOMES)

UP, LEFT, DOWN, RIGHT = range(4)
ROW_STEP, COLUMN_STEP = np.array([-1, 0, 1, 0]), np.array([0, -1, 0, 1])

# settings: the flaws of the published version, which `as_published` turns on together.
SWAPPED_TARGETS, LATE_TOUCH, FAULTY_SENSES = range(1, 4)

# state. CAUGHT has one bit per ghost that has paid its bonus.
PLAYER, LAST_ACTION, FRIGHT, CAUGHT, MEALS, GHOST = range(OWN, OWN + 6)  # GHOST + i: ghost i's cell
TRAIL = GHOST + GHOSTS  # TRAIL + i: where ghost i stood when the last step began
EATEN = TRAIL + GHOSTS  # EATEN + row: one bit per column
STATE_SIZE = EATEN + ROWS

CHASER, AMBUSHER, FLANKER, SHY = range(GHOSTS)
FIRST_MOVES = np.array([3, 7, 12, 17])
REFUGE_ROWS, REFUGE_COLUMNS = np.array([1, 1, 15, 15]), np.array([3, 15, 5, 13])
LOOK_AHEAD, SHY_DISTANCE, FRIGHT_STEPS = 4, 8, 30

# The observation: its senses, or its planes when privileged.
OPEN_ABOVE, OPEN_RIGHT, OPEN_BELOW, OPEN_LEFT, SMELL, HEARING, SIGHT = range(7)  # SIGHT + direction
POWERED = SIGHT + 4
SENSES = POWERED + 1
PELLET_PLANE, PILL_PLANE, GHOST_PLANE, TRAIL_PLANE, PLAYER_PLANE, ACTION_PLANE, PLANES = range(7)
PLANE_NAMES = ("pellets", "pills", "ghosts", "trails", "player", "last_action")


@rule
def neighbour(cell: int, direction: int) -> int:
    row, column = cell // COLUMNS + ROW_STEP[direction], cell % COLUMNS + COLUMN_STEP[direction]
    return row * COLUMNS + column % COLUMNS


@rule
def has_pellet(state: Integers, cell: int) -> bool:
    return OPEN[cell] != 0 and state[EATEN + cell // COLUMNS] >> cell % COLUMNS & 1 == 0


@rule
def begin(state: Integers, settings: Integers, tables: Numbers) -> None:
    for ghost in range(GHOSTS):
        state[GHOST + ghost] = state[TRAIL + ghost] = HOMES[ghost]
    # After the loop: with this line first, NVVM miscompiles the function and a GPU resets wrongly.
    state[PLAYER] = START


@rule
def _squared_distance(cell: int, row: float, column: float) -> float:
    # Targets lie on whole or half cells, so this is exact and ties are real.
    down, across = cell // COLUMNS - row, cell % COLUMNS - column
    return down * down + across * across


@rule
def _target(state: Integers, settings: Integers, ghost: int, action: int) -> tuple[float, float]:
    row, column = state[PLAYER] // COLUMNS, state[PLAYER] % COLUMNS
    ahead = (
        (row + LOOK_AHEAD * ROW_STEP[action]) % ROWS,
        (column + LOOK_AHEAD * COLUMN_STEP[action]) % COLUMNS,
    )
    refuge = REFUGE_ROWS[ghost], REFUGE_COLUMNS[ghost]
    if settings[SWAPPED_TARGETS]:
        ahead, refuge = (ahead[1], ahead[0]), (refuge[1], refuge[0])
    near = _squared_distance(state[GHOST + ghost], float(row), float(column)) <= SHY_DISTANCE * SHY_DISTANCE
    if state[FRIGHT] > 0 or (ghost == SHY and near):
        return float(refuge[0]), float(refuge[1])
    if ghost == AMBUSHER:
        return float(ahead[0]), float(ahead[1])
    if ghost == FLANKER:
        return (row + ahead[0]) / 2, (column + ahead[1]) / 2
    return float(row), float(column)


@rule
def _ghost_move(state: Integers, settings: Integers, ghost: int, action: int) -> int:
    """The open neighbour nearest the target. Never turning back also keeps a ghost's heading in corridors."""
    row, column = _target(state, settings, ghost, action)
    choice, nearest, ties = state[GHOST + ghost], np.inf, 0
    for direction in range(4):
        cell = neighbour(state[GHOST + ghost], direction)
        if OPEN[cell] and cell != state[TRAIL + ghost]:
            distance = _squared_distance(cell, row, column)
            if distance < nearest:
                choice, nearest, ties = cell, distance, 1
            elif distance == nearest:
                ties += 1
                if below(state, ties) == 0:
                    choice = cell
    return choice


@rule
def advance(state: Integers, settings: Integers, tables: Numbers, action: int) -> tuple[float, bool]:
    before, after = state[PLAYER], neighbour(state[PLAYER], action)
    if not OPEN[after]:
        after = before

    reward, dead = 0.0, False
    for ghost in range(GHOSTS):
        leaving = state[GHOST + ghost]
        arriving = (
            _ghost_move(state, settings, ghost, action) if state[STEPS] >= FIRST_MOVES[ghost] else leaving
        )
        behind = state[TRAIL + ghost] if settings[LATE_TOUCH] else leaving
        if arriving == after or arriving == before or behind == after:  # noqa: SIM109
            if state[FRIGHT] > 0:
                arriving = HOMES[ghost]
                reward += 0 if state[CAUGHT] >> ghost & 1 else 200
                state[CAUGHT] |= 1 << ghost
            else:
                dead = True
        state[GHOST + ghost], state[TRAIL + ghost] = arriving, leaving

    state[PLAYER], state[LAST_ACTION] = after, action
    state[FRIGHT] = max(state[FRIGHT] - 1, 0)
    if has_pellet(state, after):
        state[EATEN + after // COLUMNS] |= 1 << after % COLUMNS
        state[MEALS] += 1
        reward += 10
        if PILLS[after]:
            state[FRIGHT] = FRIGHT_STEPS
            reward += 50
    return reward, dead or state[MEALS] == PELLETS


@rule
def _distance(cell: int, other: int) -> int:
    """Manhattan distance, through walls and not through the tunnel."""
    return abs(cell // COLUMNS - other // COLUMNS) + abs(cell % COLUMNS - other % COLUMNS)


@rule
def _haunted(state: Integers, cell: int) -> int:
    found = 0
    for ghost in range(GHOSTS):
        found |= int(state[GHOST + ghost] == cell)
    return found


@rule
def _sight(state: Integers, direction: int, faulty: int) -> int:
    cell, seen = state[PLAYER], 0
    while OPEN[cell]:
        seen += _haunted(state, cell)
        if not 0 <= cell % COLUMNS + COLUMN_STEP[direction] < COLUMNS:
            if faulty:  # The published version is blind where no wall ends the view.
                seen = _haunted(state, state[PLAYER])
            break
        cell = neighbour(cell, direction)
    return seen if faulty else min(seen, 1)


@rule
def _sense(state: Integers, faulty: int, observation: Observation) -> None:
    player = state[PLAYER]
    under, left = neighbour(player, DOWN), neighbour(player, LEFT)
    if faulty:
        row, column = player // COLUMNS, player % COLUMNS
        under = (row + 1) * COLUMNS + min(row, COLUMNS - 1)
        left = column * COLUMNS + min(row + 1, COLUMNS - 1)
    observation[OPEN_ABOVE] = OPEN[neighbour(player, UP)]
    observation[OPEN_RIGHT] = OPEN[neighbour(player, RIGHT)]
    observation[OPEN_BELOW] = OPEN[under]
    observation[OPEN_LEFT] = OPEN[left]
    observation[SMELL] = has_pellet(state, player)
    for direction in range(4):
        beside = neighbour(player, direction)
        if _distance(player, beside) == 1 and has_pellet(state, beside):
            observation[SMELL] = 1
        observation[SIGHT + direction] = _sight(state, direction, faulty)
    for ghost in range(GHOSTS):
        if _distance(player, state[GHOST + ghost]) <= 2:
            observation[HEARING] = 1
    observation[POWERED] = state[FRIGHT] > 0


@rule
def _reveal(state: Integers, observation: Observation) -> None:
    for cell in range(CELLS):
        if OPEN[cell]:
            food = 1 if has_pellet(state, cell) else -1
            observation[PELLET_PLANE * CELLS + cell] = food
            observation[PILL_PLANE * CELLS + cell] = food if PILLS[cell] else -1
        observation[ACTION_PLANE * CELLS + cell] = state[LAST_ACTION]
    for ghost in range(GHOSTS):
        observation[GHOST_PLANE * CELLS + state[GHOST + ghost]] = state[FRIGHT] if state[FRIGHT] else -1
        observation[TRAIL_PLANE * CELLS + state[TRAIL + ghost]] = 1
    observation[PLAYER_PLANE * CELLS + state[PLAYER]] = 1


@rule
def observe(state: Integers, settings: Integers, observation: Observation) -> None:
    if settings[PRIVILEGED]:
        _reveal(state, observation)
    else:
        _sense(state, settings[FAULTY_SENSES], observation)


RULES = Rules("pocman", begin, advance, observe)


def make(*, as_published: bool = False, privileged: bool = False, max_steps: int = TIME_LIMIT) -> Task:
    return Task(
        RULES,
        discount=0.95,
        layout=Layout(features=PLANES * CELLS if privileged else SENSES, choices=(4,)),
        state_parts=dict.fromkeys(PLANE_NAMES, (ROWS, COLUMNS)),
        state_size=STATE_SIZE,
        max_steps=max_steps,
        settings=integers(privileged, as_published, as_published, as_published),
        bounds=(-1, FRIGHT_STEPS) if privileged else (0, GHOSTS if as_published else 1),
    )
