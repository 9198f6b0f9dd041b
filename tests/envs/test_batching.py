import gc
import multiprocessing
import random
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch

from lambda_discrepancy.envs.errors import EnvError
from lambda_discrepancy.envs.global_streams import global_streams
from tests.support import batch_of
from tests.toys import toy

BACKENDS = pytest.mark.parametrize("workers", [0, 2])
ACTIONS = torch.zeros(1, 3, 1, dtype=torch.int64)


@BACKENDS
def test_no_step_is_spent_on_a_reset_and_final_observations_survive(workers):
    with closing(batch_of(toy("Counter"), 1, 3, workers, end="truncated")) as batch:
        step, rows = batch.reset([[0, 1, 2]]), []
        for _ in range(12):
            seen = step.observation[0, 2, 0].item()
            step = batch.step(ACTIONS)
            rows.append((seen, *(field[0, 2].item() for field in step[1:5])))
    assert rows == [(0, 1, 1, False, False), (1, 2, 1, False, False), (2, 3, 1, False, True)] * 4


def test_workers_play_the_same_episodes_as_the_main_process():
    histories = []
    for workers in (0, 4):
        with closing(batch_of("Taxi-v4", 2, 3, workers)) as batch:
            step, history = batch.reset([[0, 1, 2], [3, 4, 5]]), []
            for _ in range(20):
                step = batch.step(step.mask.int().argmax(-1, keepdim=True))
                history.append([field.tolist() for field in step])
            histories.append(history)
    assert histories[0] == histories[1]


class Lottery(gym.Env):
    """Shows a draw from each global stream, and one that its constructor made."""

    observation_space, action_space = gym.spaces.Box(0, 1, (4,)), gym.spaces.Discrete(2)

    def __init__(self):
        self.built = np.random.rand()

    def reset(self, *, seed=None, options=None):
        np.random.RandomState(seed)  # refuses more than 32 bits
        return np.float32([*global_draws(), self.built]), {}


def global_draws():
    return random.random(), np.random.rand(), torch.rand(()).item()


@pytest.mark.parametrize("form", [0, 3, gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
def test_environments_that_use_the_global_streams_differ_and_repeat(form):
    env, workers = (Lottery, form) if isinstance(form, int) else (lambda: form([Lottery] * 3), 0)
    starts = []
    for callers_seed, seeds in enumerate([[2**62, 1, 2], [2**62, 1, 2], [3, 4, 5]]):
        with global_streams(callers_seed):
            undisturbed = global_draws()
        with global_streams(callers_seed):
            with closing(batch_of(env, 1, 3, workers)) as batch:
                starts.append(batch.reset([seeds]).observation[0].clone())
            assert global_draws() == undisturbed
    assert torch.equal(starts[0], starts[1])
    assert all(len(stream.unique()) == 6 for stream in torch.cat(starts[1:]).T[:3])
    assert len(starts[0][:, 3].unique()) == 3


def test_collecting_a_batch_that_was_left_open_rewinds_no_stream():
    batch = batch_of(Lottery)
    state = torch.get_rng_state()
    del batch
    gc.collect()
    assert torch.equal(torch.get_rng_state(), state)


def failure(fault, workers):
    with closing(batch_of(toy("Faulty"), 1, 3, workers, fault=fault, only=71)) as batch:
        batch.reset([[70, 71, 72]])
        with pytest.raises(EnvError) as caught:
            for _ in range(10):
                batch.step(ACTIONS)
    assert not multiprocessing.active_children()
    return str(caught.value)


@BACKENDS
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("nan", "observation['position'] contains NaN"),
        ("infinite reward", "reward is inf"),
        ("no reward", "reward is None"),
        ("shape", "observation['position'] has shape (1,), but its space has (3,)"),
        ("below", "observation['colour'] is 4, outside Discrete(3, start=5)"),
        ("above", "observation['colour'] is 8"),
        ("missing key", "observation['colour'] is missing"),
        ("empty mask", "the action mask is empty"),
        ("lost mask", "the action mask must come with every"),
        ("old api", "step() must return"),
    ],
)
def test_a_broken_contract_names_environment_step_and_field(fault, cause, workers):
    message = failure(fault, workers)
    assert f"Faulty, environment 1, step 10: {cause}" in message
    assert "\n" not in message


@BACKENDS
def test_an_exception_comes_with_its_traceback_even_if_it_cannot_be_pickled(workers):
    message = failure("raise", workers)
    assert "environment 1, step 10" in message
    assert 'toys.py", line' in message and "UnpicklableError: out of cheese" in message


def test_a_dead_worker_is_named():
    assert "worker 1 died with exit code 7" in failure("exit", workers=3)


def test_an_environment_cannot_end_the_run_silently():
    assert "SystemExit" in failure("quit", workers=0)
