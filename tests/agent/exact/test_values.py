from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from lambda_discrepancy.agent.exact.problem import Problem
from lambda_discrepancy.agent.exact.values import Values, random_policies, uniform_policy
from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.pomdp import read_pomdp
from tests.agent.exact.models import (
    EAST_THEN_NORTH,
    distributions,
    model_of,
    random_problem,
    skewed_policy,
    tmaze,
)
from tests.envs.pomdp.shared_files import EXPECTED, FOLDER, REGULAR, close_to

seeded = pytest.mark.parametrize("seed", range(8))


def kernel(values, lam):
    """The paper's K^λ [S, S, A], from an arrival state to the pair from which the return continues."""
    phi, policy = values.problem.phi, values.policy
    stay = torch.einsum("tx,ta->txa", torch.eye(len(phi)).double(), phi @ policy)
    return lam * stay + (1 - lam) * torch.einsum("to,oa,ox->txa", phi, policy, values.weights)


def one_random_policy(problem, rng):
    return Values(problem, random_policies(problem, 1, rng)[0])


@pytest.mark.parametrize("name", [name for name in REGULAR if "closed_form" in EXPECTED[name]])
def test_expected_figures(name):
    problem, figures = Problem.from_pomdp(read_pomdp(FOLDER / name)), EXPECTED[name]["closed_form"]
    assert problem.policy_shape[0] == EXPECTED[name]["observations"] + figures["added_first_step"]
    for label, policy in (
        ("uniform", uniform_policy(problem)),
        ("skewed", skewed_policy(*problem.policy_shape)),
    ):
        values, expected = Values(problem, policy), figures[label]
        assert values.counted.nonzero().flatten().tolist() == figures["counted_obs"]
        assert values.start_value.item() == close_to(expected["start_value"])
        assert values.discrepancy_sq().item() == close_to(expected["discrepancy_sq"])
        for lam, q in expected["q"].items():
            assert values.q(float(lam)).numpy() == close_to(np.array(q))


def test_the_tmaze_by_hand():
    values, gamma = Values(tmaze(), EAST_THEN_NORTH), 0.9
    weight = sum(gamma**cell for cell in range(1, 6))
    leave = gamma**5 / weight
    corridor = 1.95 * gamma * leave / (1 - gamma * (1 - leave))
    assert values.v(0).tolist() == close_to([gamma * corridor, gamma * corridor, corridor, 1.95, 0])
    assert values.v(1).tolist() == close_to(
        [4 * gamma**6, -0.1 * gamma**6, 9.75 * gamma**6 / weight, 1.95, 0]
    )
    assert values.v(0.5).tolist() == pytest.approx([1.053333, 1.019287, 1.250087, 1.95, 0], abs=1e-6)
    assert values.discrepancy_sq().item() == pytest.approx(0.609640, abs=1e-6)


@pytest.mark.parametrize(("discount", "occupancy"), [(1 - 1e-9, "discounted"), (1, "visits")])
def test_the_undiscounted_tmaze_with_unit_rewards(discount, occupancy):
    problem = tmaze(discount)
    values = Values(replace(problem, reward=problem.reward.sign()), EAST_THEN_NORTH, occupancy)
    assert values.v(0).tolist() == close_to([0] * 5)
    assert values.v(1).tolist() == close_to([1, -1, 0, 0, 0])
    assert values.discrepancy_sq().item() == close_to(0.5)


def test_visits_weigh_the_corridor_evenly_and_stop_at_the_time_limit():
    values = Values(tmaze(), EAST_THEN_NORTH, "visits")
    assert values.occupancy.tolist() == [0.5] * 14 + [0]
    assert values.v(0)[2].item() == close_to(1.95 * 0.9 * 0.2 / (1 - 0.9 * 0.8))
    assert values.v(1)[2].item() == close_to(1.95 * sum(0.9**steps for steps in range(1, 6)) / 5)
    cut = Values(tmaze(), EAST_THEN_NORTH, "visits", time_limit=3)
    assert cut.occupancy.tolist() == [0.5] * 6 + [0] * 9
    assert cut.counted.tolist() == [True, True, True, False, False]


@pytest.mark.parametrize(("pay", "visits", "value"), [(0, [1, 0], 1), (1, [1, 9], 2)])
def test_an_absorbing_state_ends_the_episode_only_if_it_pays_nothing(pay, visits, value):
    # Both states look alike, so TD would bootstrap from the ended one if it were not worth 0.
    transition, reward = np.array([[[0.0, 1], [0, 1]]]), np.array([[1.0], [pay]])
    problem = Problem.from_pomdp(model_of(np.array([1.0, 0]), transition, np.ones((1, 2, 1)), reward, 0.5))
    values = Values(problem, uniform_policy(problem), "visits", time_limit=10)
    assert values.occupancy.tolist() == visits
    assert values.v(0).item() == close_to(value)


@seeded
def test_solving_on_states_equals_the_formula_on_pairs(seed):
    rng = np.random.default_rng(seed)
    problem, lam = random_problem(rng), rng.random()
    values, pairs = one_random_policy(problem, rng), problem.reward.numel()
    step = torch.einsum("ast,txb->saxb", problem.transition, kernel(values, lam)).reshape(pairs, pairs)
    backup = torch.linalg.solve(torch.eye(pairs) - problem.discount * step, problem.reward.flatten())
    assert_close(values.q(lam), values.weights @ backup.view_as(problem.reward))


@seeded
def test_theorem_1_a_random_policy_is_a_sound_probe(seed):
    rng = np.random.default_rng(seed)
    problem = random_problem(rng)
    assert Values(problem, random_policies(problem, 200, rng)).discrepancy_sq((0.1, 0.9)).min() > 1e-14


@seeded
def test_theorem_2_the_kernels_agree_exactly_in_a_block_mdp(seed):
    rng = np.random.default_rng(seed)
    phi, lambdas = np.kron(np.eye(4), distributions(rng, 2)), tuple(rng.random(2))
    block = one_random_policy(random_problem(rng, phi), rng)
    assert_close(kernel(block, lambdas[0]), kernel(block, lambdas[1]))
    assert block.discrepancy_sq(lambdas) < 1e-24
    phi[0] = (phi[0] + phi[1]) / 2
    shared = one_random_policy(random_problem(rng, phi), rng)
    assert (kernel(shared, 0) - kernel(shared, 1)).abs().max() > 1e-3
    assert shared.discrepancy_sq() > 1e-14


@seeded
def test_theorem_3_if_transitions_absorb_the_difference_the_problem_is_an_mdp(seed):
    # Each state of an MDP is split in two that look alike, and entered in the same proportion from anywhere.
    rng = np.random.default_rng(seed)
    split = torch.block_diag(*torch.from_numpy(distributions(rng, 4, 1, 2))).numpy()
    phi, moves = (split.T > 0).astype(float), distributions(rng, 3, 8, 4)
    problem = random_problem(rng, phi, moves @ split)
    problem = replace(problem, start=torch.from_numpy(distributions(rng, 4) @ split))
    values = one_random_policy(problem, rng)
    assert (kernel(values, 0) - kernel(values, 1)).abs().max() > 1e-3
    assert_close(*(problem.transition @ kernel(values, lam).flatten(1) for lam in (0, 1)))
    merged = random_problem(rng, np.eye(4), split @ moves, split @ problem.reward.numpy())
    mdp = Values(replace(merged, discount=problem.discount), values.policy)
    for lam in (0, rng.random(), 1):
        assert_close(values.q(lam), mdp.q(1))


@seeded
@pytest.mark.parametrize("occupancy", ["discounted", "visits"])
def test_an_mdp_has_no_discrepancy(seed, occupancy):
    rng = np.random.default_rng(seed)
    problem = random_problem(rng, rng.permutation(np.eye(rng.integers(2, 9))))
    values = Values(problem, random_policies(problem, 20, rng), occupancy, time_limit=5)
    assert values.discrepancy_sq(tuple(rng.random(2))).max() < 1e-24


@pytest.mark.parametrize("time_limit", [1, 3, 6])
def test_an_mdp_has_no_discrepancy_when_the_limit_cuts_off_some_states(time_limit):
    problem = tmaze()
    visible = replace(problem, phi=torch.eye(len(problem.start), dtype=torch.float64))
    values = Values(visible, torch.eye(4)[[2] * 12 + [0] * 3], "visits", time_limit)
    assert values.v(0)[:2].tolist() == close_to([4 * 0.9**6, -0.1 * 0.9**6])
    assert values.discrepancy_sq() < 1e-24


def test_a_batch_equals_its_members_and_gradients_match_differences():
    rng = np.random.default_rng(0)
    problem = random_problem(rng)
    policies = random_policies(problem, 6, rng)
    alone = torch.stack([Values(problem, policy).q(0.3) for policy in policies])
    assert_close(Values(problem, policies.unflatten(0, (2, 3))).q(0.3).flatten(0, 1), alone)
    logits = policies[:2].log().requires_grad_()
    assert torch.autograd.gradcheck(
        lambda x: Values(problem, x.softmax(-1)).discrepancy_sq(), logits, atol=1e-8
    )


def test_the_previous_action_joins_the_state_where_it_changes_the_observation():
    # Only action 1 shows observation 1, after which the policy takes action 0, which pays.
    observation, reward = np.array([[[1.0, 0]], [[0, 1]], [[1, 0]]]), np.array([[1.0, 0, 0]])
    transition = np.full((3, 2, 2), 0.5)
    model = model_of(np.full(2, 0.5), transition, observation.repeat(2, 1), reward.repeat(2, 0), 0.5)
    problem = Problem.from_pomdp(model)
    assert len(problem.start) == 2 * 2 + 1
    assert Values(problem, torch.eye(3)[[1, 0, 1]]).start_value.item() == close_to(0.5 / (1 - 0.25))


def test_refusals():
    with pytest.raises(UsageError, match="singular"):
        Values(tmaze(1), EAST_THEN_NORTH)
    with pytest.raises(UsageError, match="never end"):
        Values(tmaze(1), torch.eye(4)[[2] * 5], "visits").q(1)
    with pytest.raises(UsageError, match="between 0 and 1"):
        Values(tmaze(), EAST_THEN_NORTH).q(1.5)
    with pytest.raises(UsageError, match=r"\(5, 4\)"):
        Values(tmaze(), EAST_THEN_NORTH.T)
    large = np.broadcast_to(1 / 5000, (1, 5000, 5000))
    with pytest.raises(UsageError, match="limit is 4,000 states"):
        Problem.from_pomdp(model_of(large[0, 0], large, np.ones((1, 5000, 1)), np.zeros((5000, 1)), 0.9))
