import math
from collections import Counter

import numpy as np
import pytest

from lambda_discrepancy.envs.tasks import make_task
from lambda_discrepancy.envs.tasks.gym_env import TaskEnv
from lambda_discrepancy.envs.tasks.pocman import DOWN, FRIGHT, GHOST, LEFT, PLAYER, RIGHT, TRAIL, UP
from tests.envs.tasks.pocman_reference import FLOOR, MOVES, Reference, moved
from tests.envs.tasks.support import assert_mean, started


def ghost_cells(state):
    return [divmod(cell, 19) for cell in state[GHOST : GHOST + 4].tolist()]


def arranged(player, ghost, came_from, fright=0, time=2, seed=0, **options):
    """A game in which ghost 0 is under way, and the others are still at home."""
    env, state = started("pocman", seed, **options)
    state[[PLAYER, GHOST, TRAIL]] = [19 * row + column for row, column in (player, ghost, came_from)]
    state[[1, FRIGHT]] = time, fright
    return env, state


def towards_food(game):
    """The first action of a shortest path to a pellet that keeps clear of dangerous ghosts."""
    danger = (
        {moved(cell, move) for cell in game.ghosts for move in [(0, 0), *MOVES]} if game.fright < 2 else set()
    )
    paths, seen = [(moved(game.player, move), action) for action, move in enumerate(MOVES)], {game.player}
    for cell, action in paths:
        if cell in FLOOR and cell not in seen and cell not in danger:
            if cell in game.pellets:
                return action
            seen.add(cell)
            paths.extend((moved(cell, move), action) for move in MOVES)
    return UP


@pytest.mark.parametrize("published", [False, True])
def test_whole_games_match_the_plain_reference(published):
    generator, events = np.random.default_rng(0), Counter()
    for seed in range(12):
        (env, state), game = started("pocman", seed, as_published=published), Reference(published)
        over = False
        while not over:
            if seed % 2 and game.fright < 1 and min(math.dist(game.player, cell) for cell in game.ghosts) < 3:
                game.fright = state[FRIGHT] = 4  # This help lets every other game go the distance.
            action = int(generator.integers(4)) if generator.random() < 0.1 else towards_food(game)
            observation, reward, over, _, _ = env.step(action)
            assert (reward, over) == game.step(action, ghost_cells(state))
            assert observation.tolist() == game.observation()
            events.update(ghost=reward >= 200, pill=reward == 60, tunnel=game.player == (9, 0))
        events.update(cleared=not game.pellets, died=bool(game.pellets))
    assert min(events.values()) > 0, events


@pytest.mark.parametrize("published", [False, True])
def test_opening(published):
    env = TaskEnv(make_task("pocman", as_published=published))
    assert env.reset(seed=0)[0].tolist() == [0, 1, 0, 1, 1, 0, 0, 0, 0, 0, 0]
    # Walking into a wall eats the pellet underfoot. The pill lies 12 steps from the start.
    actions = [UP, UP, *[LEFT] * 5, UP, UP, *[LEFT] * 3, DOWN, DOWN]
    steps = [env.step(action) for action in actions]
    assert [step[1] for step in steps] == [10, 0, *[10] * 11, 60]
    assert [step[0][10] for step in steps] == [0] * 13 + [1]


def test_ghosts_leave_home_in_turn():
    env, state = started("pocman")
    homes, departures = ghost_cells(state), {}
    for time in range(1, 18):
        env.step(UP)
        for ghost, cell in enumerate(ghost_cells(state)):
            if cell != homes[ghost]:
                departures.setdefault(ghost, time)
    assert departures == {0: 3, 1: 7, 2: 12, 3: 17}


def test_a_pill_protects_the_next_thirty_steps_but_not_its_own():
    env, _ = arranged(player=(2, 1), ghost=(4, 1), came_from=(5, 1))
    assert env.step(DOWN)[1:3] == (60, True)
    env, _ = arranged(player=(2, 1), ghost=(19, 16), came_from=(19, 15))
    assert [env.step(DOWN if time == 0 else LEFT)[0][10] for time in range(31)] == [1] * 30 + [0]


def test_each_ghost_pays_once():
    env, state = arranged(player=(19, 3), ghost=(19, 4), came_from=(19, 5), fright=2)
    assert env.step(RIGHT)[1:3] == (210, False)  # They swap places, which is a touch.
    assert ghost_cells(state)[0] == (7, 8)
    for expected in ((0, False), (0, True)):  # The pill's last step, and then none.
        state[[GHOST, TRAIL]] = 19 * 19 + 5, 19 * 19 + 6
        assert env.step(DOWN)[1:3] == expected


@pytest.mark.parametrize(("player", "fatal_when_published"), [((19, 3), True), ((19, 4), False)])
def test_following_a_ghost(player, fatal_when_published):
    for published in (False, True):
        env, _ = arranged(player, ghost=(19, 5), came_from=(19, 4), as_published=published)
        assert env.step(RIGHT)[2] == (published == fatal_when_published)


def test_the_tunnel_wraps_and_published_sight_fails_in_it():
    env, state = arranged(player=(9, 18), ghost=(19, 5), came_from=(19, 4))
    assert [(env.step(action)[1], state[PLAYER] % 19) for action in (RIGHT, LEFT)] == [(10, 0), (10, 18)]
    for published, sees in ((False, 1), (True, 0)):
        env, state = arranged(player=(9, 3), ghost=(9, 18), came_from=(9, 17), as_published=published)
        assert env.step(UP)[0][7] == sees
        assert ghost_cells(state)[0] == (9, 0)


def test_ghosts_break_ties_evenly():
    went_left = []
    for seed in range(400):
        env, state = arranged(player=(19, 4), ghost=(3, 4), came_from=(4, 4), seed=seed)
        env.step(UP)
        went_left.append({(3, 3): 1, (3, 5): 0}[ghost_cells(state)[0]])
    assert_mean(np.array(went_left), 0.5)


def test_privileged_planes():
    env, _ = arranged(player=(2, 1), ghost=(19, 16), came_from=(19, 15), privileged=True)
    pellets, pills, ghosts, trails, player, action = env.step(DOWN)[0].reshape(6, 21, 19)

    def cells(where):
        return set(map(tuple, np.argwhere(where).tolist()))

    assert cells(pellets == 1) == FLOOR - {(3, 1)} and cells(pellets == -1) == {(3, 1)}
    assert cells(pills == 1) == {(3, 17), (15, 1), (15, 17)} and cells(pills != 0) == FLOOR
    assert cells(ghosts) == cells(ghosts == 30) == {(19, 17), (7, 10), (9, 8), (9, 10)}
    assert cells(trails) == {(19, 16), (7, 10), (9, 8), (9, 10)}
    assert cells(player) == {(3, 1)} and (action == DOWN).all()
    assert env.reset()[0].reshape(6, 21, 19)[2].sum() == -4
