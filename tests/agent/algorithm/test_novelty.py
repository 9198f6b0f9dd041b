"""What the actor follows while the rewards say nothing."""

import math
from dataclasses import replace

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

import lambda_discrepancy as ld
from lambda_discrepancy.agent.algorithm.novelty import Novelty, count_events, gains
from tests.support import collect, trainer_for
from tests.toys import toy


def rollout_with(**columns):
    """One environment's four steps. A number or a flag stands for all four."""
    trainer = trainer_for(toy("Counter"), "reference", num_envs=1, rollout_steps=4, env_kwargs={"length": 99})
    tensors = {name: tensor(each).expand(4).reshape(1, 4, 1) for name, each in columns.items()}
    return trainer.network, replace(collect(trainer), **tensors)


@pytest.mark.parametrize(
    ("columns", "events"),
    [
        ({"rewards": -1.0}, (0, 0)),
        ({"rewards": [-1.0, 5, -1, -1]}, (1, 0)),
        ({"rewards": [-1.0, -9, -1, -1]}, (1, 0)),
        ({"rewards": 1.0, "terminated": [True, False, False, True]}, (0, 2)),
        ({"rewards": [1.0, 1, 0, 1], "terminated": [False, False, True, False]}, (1, 1)),
        ({"rewards": [1.0, 0, 0, 0], "terminated": True, "starts": True}, (1, 1)),
        ({"rewards": 0.0, "terminated": True}, (0, 0)),
        ({"rewards": 1.0, "truncated": True}, (0, 0)),
        ({"rewards": [-1.0, 0, -1, -1], "idle": [False, True, False, False]}, (0, 0)),
    ],
)
def test_events(columns, events):
    assert tuple(map(int, count_events(rollout_with(**columns)[1]))) == events


def test_gains_stop_at_the_end_of_an_episode_and_of_the_rollout():
    _, rollout = rollout_with(truncated=[False, False, True, False])
    assert_close(gains(tensor([1.0, 3, 7, 20]).view(1, 4, 1), rollout).flatten(), tensor([5.6, 4, 0, 0]))


def test_surprises_fade_and_endings_do_not():
    network, quiet = rollout_with()
    quiet.decisions.inputs.zero_()  # so that nothing is novel
    for event, later in (
        ({"rewards": [0.0, 0, 1, 1]}, 0.4),
        ({"terminated": [True, True, False, False]}, 0.5),
    ):
        novelty, eventful = Novelty(1, enough=4), replace(rollout_with(**event)[1], decisions=quiet.decisions)
        for rollout, share in ((quiet, 0), (eventful, 0.5), (quiet, later)):
            mixed = novelty(torch.ones(1, 4, 1), torch.ones(1, 1), network, rollout)
            assert_close(mixed, torch.full((1, 4, 1), float(share)))


def test_an_input_that_is_0_or_1_is_unusual_only_by_its_trace():
    network = trainer_for("CartPole-v1", "reference").network
    network.observe(tensor([[[0.0, 0, 0, 0], [1, 2, 2, 2]]]))
    inputs = torch.zeros(1, 1, 3, network.input_size)
    inputs[0, 0, 0, 0], inputs[0, 0, 1, 1] = 4, 4
    inputs[0, 0, 2, 6 : 6 + network.traces.size] = 2 * network.history_gain
    assert_close(network.unusualness(inputs).flatten(), tensor([0, math.log(1 + 16 / 4), math.log(1 + 4)]))


def test_it_finds_a_goal_that_a_random_walk_does_not(tmp_path):
    run = ld.train("MountainCar-v0", total_steps=25_000, run_dir=tmp_path, quiet=True, threads=1)
    assert run.returns["seed=0"] > -190
