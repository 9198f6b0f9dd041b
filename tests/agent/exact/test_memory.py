from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.autograd import grad
from torch.testing import assert_close

from lambda_discrepancy.agent.exact.gradients import Product
from lambda_discrepancy.agent.exact.memory import exact_value, with_memory
from lambda_discrepancy.agent.exact.optimise import learn_memory
from lambda_discrepancy.agent.exact.problem import Problem
from lambda_discrepancy.agent.exact.values import Values
from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.pomdp import read_pomdp
from tests.agent.exact.models import (
    EAST_THEN_NORTH,
    SOUTH,
    distributions,
    random_problem,
    skewed_policy,
    tmaze,
)
from tests.envs.pomdp.shared_files import EXAMPLES, EXPECTED, FOLDER, REGULAR, close_to


@pytest.mark.parametrize("form", ["paper", "exact"])
@pytest.mark.parametrize("name", [n for n in REGULAR if "memory" in EXPECTED[n].get("closed_form", {})])
def test_expected_figures(name, form):
    problem = Problem.from_pomdp(read_pomdp(FOLDER / name))
    observations, actions = problem.policy_shape
    a, o, m = np.ogrid[:actions, :observations, :2]
    chance = (1 + (a + 2 * o + 3 * m) % 7) / 8
    memory = torch.from_numpy(np.stack([1 - chance, chance], -1))
    values = Values(with_memory(problem, memory, form), skewed_policy(2 * observations, actions))
    expected = EXPECTED[name]["closed_form"]["memory"][form]
    assert values.start_value.item() == close_to(expected["start_value"])
    assert values.discrepancy_sq().item() == close_to(expected["discrepancy_sq"])


def test_one_bit_that_stores_the_cue_solves_the_tmaze():
    memory = torch.eye(2).repeat(4, 5, 1, 1)
    memory[:, 0], memory[:, 1] = torch.eye(2)
    policy = EAST_THEN_NORTH.repeat_interleave(2, 0)
    policy[3 * 2 + 1] = SOUTH
    values = Values(with_memory(tmaze(), memory), policy)
    assert values.start_value.item() == close_to(4 * 0.9**6)
    assert values.discrepancy_sq().item() == pytest.approx(0.090802, abs=1e-6)


def test_only_the_exact_form_remembers_the_observation_that_was_acted_on():
    # Observations are coin flips. The policy acts out the flip and the memory stores it, so that in the
    # exact form the memory equals the last action, which is also the state.
    transition = np.stack([np.eye(2)[[a, a]] for a in (0, 1, 1)])
    problem = random_problem(np.random.default_rng(0), np.full((2, 2), 0.5), transition)
    problem = replace(problem, start=torch.eye(2).double()[0], discount=0.5)
    memory, policy = torch.eye(2)[None, :, None].expand(3, 2, 2, 2), torch.eye(3)[[0, 0, 1, 1]]
    paper, exact = (
        Values(with_memory(problem, memory, form), policy).occupancy for form in ("paper", "exact")
    )
    assert paper.tolist() == close_to([1.25, 0.25, 0.25, 0.25])
    assert exact.view(2, 2, 2).sum(1).flatten().tolist() == close_to([1.5, 0, 0, 0.5])


@pytest.mark.parametrize("size", [1, 3])
def test_the_exact_value_equals_that_of_the_exact_product(size):
    rng = np.random.default_rng(size)
    problem = random_problem(rng)
    observations, actions = problem.policy_shape
    memory = torch.from_numpy(distributions(rng, actions, observations, size, size))
    policy = torch.from_numpy(distributions(rng, observations * size, actions))
    product = with_memory(problem, memory, "exact")
    assert_close(exact_value(problem, memory, policy), Values(product, policy).start_value)


@pytest.mark.parametrize("size", [1, 2, 3, 8])
@pytest.mark.parametrize("kind", ["noisy", "tmaze", "tiger"])
def test_the_gradients_equal_those_through_the_whole_product(kind, size):
    rng = np.random.default_rng(size)
    tiger = Problem.from_pomdp(read_pomdp(EXAMPLES / "tiger.POMDP"))
    problem = {"noisy": random_problem(rng), "tmaze": tmaze(), "tiger": tiger}[kind]
    observations, actions = problem.policy_shape
    memory = torch.from_numpy(distributions(rng, 2, actions, observations, size, size))
    policy = torch.from_numpy(distributions(rng, 2, observations * size, actions))
    values = Values(with_memory(problem, memory.requires_grad_()), policy.requires_grad_())
    product = Product(problem, memory, policy.detach())
    slow, fast = (each.discrepancy_sq() for each in (values, product))
    assert_close(fast, slow)
    assert_close(
        *(grad(each.sum(), memory, retain_graph=True) for each in (fast, slow)), rtol=1e-8, atol=1e-10
    )
    assert_close(product.policy_gradient(), grad(values.start_value.sum(), policy)[0])


@pytest.mark.parametrize("form", ["paper", "exact"])
def test_a_seed_in_a_batch_ends_as_it_does_alone(form, monkeypatch):
    problem = random_problem(np.random.default_rng(0))
    batch = learn_memory(problem, 1, [4, 5, 6], steps=20, form=form)
    alone = learn_memory(problem, 1, [5], steps=20, form=form)
    monkeypatch.setattr("lambda_discrepancy.agent.exact.optimise._GROUP_ENTRIES", 500)
    assert_close(vars(learn_memory(problem, 1, [4, 5, 6], steps=20, form=form)), vars(batch))
    assert_close({name: rows[1:2] for name, rows in vars(batch).items()}, vars(alone))
    assert_close(batch.value, Values(with_memory(problem, batch.memory, form), batch.policy).start_value)


def test_one_bit_learns_to_remember_the_signpost(monkeypatch):
    monkeypatch.setattr("lambda_discrepancy.agent.exact.optimise.LEARNING_RATE", 0.1)
    problem = Problem.from_pomdp(read_pomdp(EXAMPLES / "signpost.POMDP"))
    blind, learned = (
        learn_memory(problem, bits, range(5), steps=steps) for bits, steps in ((0, 1), (1, 100))
    )
    assert blind.value.tolist() == close_to([0.9 / 2] * 5)
    assert learned.value.median() > 0.85
    assert (learned.discrepancy_after / learned.discrepancy_before).median() < 0.1


@pytest.mark.parametrize(
    ("discount", "bits", "seeds", "message"),
    [
        (0.9, -1, [0], "0 to 6 bits"),
        (0.9, 10**9, [0], "0 to 6 bits"),
        (0.9, 1, [], "one seed"),
        (0.9, 1, [0, -1], "negative"),
        (0.9, 1, range(10**12), "fewer seeds"),
        (1, 1, [0], "singular"),
    ],
)
def test_refusals(discount, bits, seeds, message):
    with pytest.raises(UsageError, match=message):
        learn_memory(tmaze(discount), bits, seeds)
