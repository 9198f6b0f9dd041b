import numpy as np
import pytest

from lambda_discrepancy.agent.exact.problem import Problem
from lambda_discrepancy.agent.exact.task_models import task_model
from lambda_discrepancy.agent.exact.values import Values, random_policies
from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.pomdp import read_pomdp
from lambda_discrepancy.envs.tasks import make_task
from lambda_discrepancy.envs.tasks.gym_env import TaskEnv
from tests.envs.pomdp.shared_files import FOLDER, needs_files


@pytest.mark.parametrize("name", ["tmaze_0", "tmaze_3", "parity_check"])
def test_the_model_predicts_the_environment(name):
    model, env, rng = task_model(name), TaskEnv(make_task(name)), np.random.default_rng(0)
    phi, paid = model.observation[0], set()
    for seed in range(40):
        observation, _ = env.reset(seed=seed)
        belief, terminated = model.start * (phi @ observation), False
        while not terminated:
            action = rng.integers(len(model.action_names))
            observation, reward, terminated, _, _ = env.step(action)
            belief = belief * np.isclose(model.reward[:, action], reward) @ model.transition[action]
            belief = belief * (phi @ observation)
            assert belief.any() and set(model.absorbing[belief > 0]) == {terminated}
        paid.add(reward)
    assert len(paid) == 2


@needs_files
def test_the_tmaze_is_the_papers():
    ours, published = task_model("tmaze_5"), read_pomdp(FOLDER / "tmaze5.POMDP")
    for table in ("start", "transition", "observation", "reward"):
        assert np.array_equal(getattr(ours, table), getattr(published, table))


def test_parity_check_hides_state_from_every_memoryless_policy():
    problem = Problem.from_pomdp(task_model("parity_check"))
    assert problem.start[problem.start > 0].tolist() == [0.25] * 4 and len(problem.start) == 14
    values = Values(problem, random_policies(problem, 500, np.random.default_rng(0)))
    assert values.discrepancy_sq().max() < 1e-28 and values.start_value.abs().max() < 1e-14


@pytest.mark.parametrize(("name", "message"), [("pocman", "--env pocman"), ("tmaze_100000", "limit")])
def test_refusals(name, message):
    with pytest.raises(UsageError, match=message):
        task_model(name)
