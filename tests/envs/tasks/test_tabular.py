import json

import numpy as np
import pytest
import torch

from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.pomdp import parse_pomdp, read_pomdp
from lambda_discrepancy.envs.tasks import tabular_task, task_batch
from lambda_discrepancy.envs.tasks.gym_env import TaskEnv
from tests.envs.tasks.support import CPU, ROOT, assert_mean, uniform_episodes

SHARED = ROOT.parent / "shared/pomdp"
IRREGULAR = {"paint.POMDP", "light_maze.POMDP"}
EXPECTED = json.loads((SHARED / "expected.json").read_text())["files"] if SHARED.exists() else {}

CHAIN = """
discount: 0.5  values: reward  states: first second last  actions: go stay  observations: dim bright
start: first
T: stay identity
T: go  0 1 0  0 0 1  0 0 1
O: *  1 0  0 1  1 0
R: go : first : * : * 2
R: go : second : * : * 3
"""


def chain(extra="", **options):
    return TaskEnv(tabular_task(parse_pomdp(CHAIN + extra, "chain"), **options), "ansi")


def play(env, actions):
    first = env.reset(seed=0)[0]
    steps = [env.step(action) for action in actions]
    return [first.tolist()] + [step[0].tolist() for step in steps], [step[1:4] for step in steps]


def test_an_absorbing_state_that_pays_nothing_ends_the_episode():
    env = chain()
    seen, outcomes = play(env, [1, 0, 0])
    assert seen == [[1, 0], [1, 0], [0, 1], [1, 0]]
    assert outcomes == [(0, False, False), (2, False, False), (3, True, False)]
    assert env.task.discount == 0.5
    assert env.render() == "POMDP: step 3\nstate: last\nobservation: dim\n"


def test_an_absorbing_state_that_pays_for_any_action_lasts_until_the_time_limit():
    _, outcomes = play(chain("R: stay : last : * : * -1", max_steps=4), [0, 0, 0, 1])
    assert outcomes == [(2, False, False), (3, False, False), (0, False, False), (-1, False, True)]


def test_observations_that_depend_on_the_action_open_with_a_symbol_of_their_own():
    seen, outcomes = play(chain("O: stay  0 1  1 0  0 1"), [0, 1, 0])
    assert np.argmax(seen, axis=1).tolist() == [2, 1, 0, 0]
    assert [outcome[0] for outcome in outcomes] == [2, 0, 3]  # No step is added.


def test_the_privileged_observation_is_the_state():
    assert play(chain(privileged=True), [0, 0])[0] == np.eye(3).tolist()


def test_a_reward_that_depends_on_the_outcome_is_paid_as_its_mean():
    env = chain("T: go : first  0.25 0.75 0  R: go : first : first : * 10")
    assert play(env, [0])[1][0][0] == 0.25 * 10 + 0.75 * 2


def test_unknown_options_are_refused():
    with pytest.raises(UsageError, match="no option 'readings'"):
        chain(readings="one_step")


@pytest.mark.parametrize("name", sorted(set(EXPECTED) - IRREGULAR))
def test_public_files_sample_to_their_exact_figures(name):
    model, count = read_pomdp(SHARED / name), 10_000
    task = tabular_task(model, max_steps=20)
    assert_mean(uniform_episodes(task, count)[2], EXPECTED[name]["uniform_value_20_steps"])

    batch = task_batch(task, 1, count, CPU)
    for action, (transition, observation) in enumerate(zip(model.transition, model.observation, strict=True)):
        batch.reset([range(count)])
        shares = batch.step(torch.full((1, count, 1), action)).successor[0].mean(dim=0).numpy()
        chances = model.start @ transition @ observation
        margin = 5 * np.sqrt(np.abs(chances * (1 - chances)) / count) + 1e-6
        assert (np.abs(shares[: len(chances)] - chances) <= margin).all()
