"""Episodes worked by hand, for every task but PocMan and the tabular one."""

import itertools

import numpy as np
import pytest
import torch

from lambda_discrepancy.envs.tasks import battleship, make_task, rocksample, task_batch
from lambda_discrepancy.envs.tasks.gym_env import TaskEnv
from tests.envs.tasks.support import CPU, assert_mean, started


def play(env, actions):
    """The observations as lists, the rewards, and whether the last step terminated."""
    steps = [env.step(action) for action in actions]
    return [step[0].tolist() for step in steps], [round(step[1], 6) for step in steps], steps[-1][2]


@pytest.mark.parametrize(("seed", "goal"), [(3, 0), (0, 1)])
@pytest.mark.parametrize("turn", [0, 1])
def test_tmaze_episode(seed, goal, turn):
    env = TaskEnv(make_task("tmaze_2"))
    cue, corridor, junction, end = np.eye(5)[[goal, 2, 3, 4]].tolist()
    assert env.reset(seed=seed)[0].tolist() == cue
    seen, rewards, over = play(env, [3, 0, 2, 1, 3, 2, 2, 2, 2, 3, 2, turn])
    assert seen == [
        cue,
        cue,
        corridor,
        corridor,
        cue,
        corridor,
        corridor,
        *[junction] * 2,
        corridor,
        junction,
        end,
    ]
    assert rewards == [0] * 11 + [4 if turn == goal else -0.1] and over

    env, _ = started("tmaze_1", seed, privileged=True)
    assert play(env, [3, 2, 2])[0] == [[goal, 1, 0, 0], [goal, 1, 0, 0], [goal, 0, 1, 0]]


def test_a_long_tmaze_can_be_solved_and_drawn():
    env = TaskEnv(make_task("tmaze_2000"), "ansi")
    env.reset(seed=3)
    play(env, [2] * 1000)
    assert env.render().splitlines()[1:] == [" " * 16 + "+", "^~......@......~.", " " * 16 + "-"]
    assert play(env, [2] * 1001 + [0])[1][-1] == 4
    assert env.render().splitlines()[1:3] == [" " * 16 + "@", "^~..............."]


def test_parity_check_episodes():
    env, informed = TaskEnv(make_task("parity_check")), TaskEnv(make_task("parity_check", privileged=True))
    cases = set()
    for seed, answer in itertools.product(range(16), range(2)):
        first = env.reset(seed=seed)[0].argmax()
        seen, rewards, over = play(env, [answer, 1 - answer, answer])
        second = np.argmax(seen[0]) - 2
        won = answer == first ^ second
        assert np.argmax(seen[1:], axis=1).tolist() == [4, 5 if won else 6]
        assert rewards == [0, 0, 1 if won else -1] and over
        states = [informed.reset(seed=seed)[0], *play(informed, [0, 0, answer])[0]]
        bits = 2 * first + second
        assert np.argmax(states, axis=1).tolist() == [bits, 4 + bits, 8 + bits, 12 if won else 13]
        cases.add((first, second))
    assert cases == set(itertools.product(range(2), repeat=2))


def on_rock(good, **options):
    """RockSample(5,5) with the agent on rock 1, at (2, 2), where that rock's readings are certain."""
    env, state = started("rocksample_5_5", **options)
    state[[rocksample.ROW, rocksample.COLUMN, rocksample.GOOD]] = 2, 2, good
    return env


def test_rocksample_moves_and_exit():
    seen, rewards, over = play(on_rock(0), [0, 0, 0, 3, 3, 3, 2, 2, 2, 2, 2, 4, 1, 1, 1, 1])
    cells = [(np.argmax(entries[:5]), np.argmax(entries[5:10])) for entries in seen]
    assert cells[:6] == [(1, 2), (0, 2), (0, 2), (0, 1), (0, 0), (0, 0)]
    assert cells[6:] == [(1, 0), (2, 0), (3, 0), (4, 0), (4, 0), (4, 0), (4, 1), (4, 2), (4, 3), (4, 4)]
    assert rewards == [0] * 15 + [10] and over


@pytest.mark.parametrize(
    ("options", "entry"),
    [
        ({}, [1, 1, 1, 0, 0, 0]),
        ({"readings": "one_step"}, [1, 0, 0, 0, -1, 0]),
        ({"privileged": True}, [1, 1, 1, 0, 0, 0]),
    ],
)
def test_rocksample_check_then_sample(options, entry):
    seen, rewards, _ = play(on_rock(0b10010, **options), [6, 0, 2, 4, 6, 4])
    assert [entries[10:] for entries in seen] == [
        [0, value, 0, 0, "privileged" in options] for value in entry
    ]
    assert rewards == [0, 0, 0, 10, 0, -10]


def test_rocksample_on_a_map_of_ones_own():
    env = on_rock(0b01000, rocks=[[0, 0], [0, 1], [0, 2], [2, 2], [0, 3]])
    assert play(env, [4, 0, 4, 0, 4])[1] == [10, 0, 0, 0, -10]


def test_rocksample_start_and_sensor():
    count, results = 20_000, []
    for privileged in (True, False):
        batch = task_batch(make_task("rocksample_15_15", privileged=privileged), 1, count, CPU)
        batch.reset([range(count)])
        results.append(batch.step(torch.full((1, count, 1), 5 + 8)).observation[0].numpy())
    truth, reading = results
    rows, columns = truth[:, :15].argmax(axis=1), truth[:, 15:30].argmax(axis=1)
    assert len(set(zip(rows, columns, strict=True))) == 15 * 14 and columns.max() == 13
    for rock in range(15):
        assert_mean(truth[:, 30 + rock], 0.5)
    distance = np.hypot(rows - 14, columns - 10)  # to rock 8
    surplus = (truth[:, 38] == reading[:, 38]) - (1 + 2 ** (-distance / 20)) / 2
    for group in (distance < 5, (distance >= 5) & (distance < 12), distance >= 12):
        assert_mean(surplus[group], 0)


def fleet(state):
    return state[..., battleship.SHIPS : battleship.SHOTS]


def test_battleship_episode():
    env, state = started("battleship_10")
    ships, water = np.flatnonzero(fleet(state)), np.flatnonzero(fleet(state) == 0)
    seen, rewards, over = play(env, [water[0], ships[0], ships[0], *ships[1:-1]])
    assert seen == [[0], [1], [0]] + [[1]] * 12 and rewards == [-1] * 15 and not over
    _, reward, over, _, info = env.step(ships[-1])
    assert (reward, over) == (100, True)
    assert set(np.flatnonzero(info["action_mask"] == 0)) == {water[0], *ships}
    assert env.reset()[1]["action_mask"].all()

    env, _ = started("battleship_10", privileged=True)
    record = np.zeros(100)
    record[[water[3], ships[2]]] = -1, 1
    assert play(env, [water[3], ships[2], ships[2]])[0][-1] == record.tolist()


def test_battleship_fleets_are_whole_and_evenly_placed():
    batch = task_batch(make_task("battleship_10"), 1, 4000, CPU)
    batch.reset([range(4000)])
    boards = fleet(batch.state_dict()["states"].numpy())
    for length in (5, 4, 3, 2):
        cells = np.nonzero(boards == length)[1].reshape(4000, length)
        level = (np.diff(cells) == 1).all(axis=1) & (cells[:, 0] // 10 == cells[:, -1] // 10)
        assert (level | (np.diff(cells) == 10).all(axis=1)).all()
        assert_mean(level, 0.5)
        assert_mean(cells.mean(axis=1), 49.5)
        assert len(np.unique(cells, axis=0)) == 2 * 10 * (11 - length)
