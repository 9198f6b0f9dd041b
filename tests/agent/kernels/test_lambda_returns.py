import itertools

import pytest
import torch

from tests.agent.kernels.problems import assert_identical, assert_near, returns_in_float64, returns_problem


@pytest.mark.parametrize(
    ("terminated", "truncated", "one_step", "monte_carlo"),
    [
        (True, False, [1, 2, 7], [2, 2, 7]),
        (False, True, [1, 7, 7], [4.5, 7, 7]),
        (True, True, [1, 2, 7], [2, 2, 7]),
    ],
)
def test_an_episode_that_ends_on_the_middle_step(backend, terminated, truncated, one_step, monte_carlo):
    targets, advantages = backend.lambda_returns(
        torch.tensor([1.0, 2, 3]).view(1, 3, 1),
        torch.zeros(1, 3, 1, 2),
        torch.tensor([0.0, 0, 10, 10, 8, 8]).view(1, 3, 1, 2),
        torch.tensor([False, terminated, False]).view(1, 3, 1),
        torch.tensor([False, truncated, False]).view(1, 3, 1),
        torch.tensor([0.5]),
        torch.tensor([[0.0, 1]]),
        torch.tensor([0.5]),
    )
    assert targets[0, :, 0].T.tolist() == [one_step, monte_carlo]
    assert advantages.flatten().tolist() == [1 + 0.25 * one_step[1], one_step[1], 7]


@pytest.mark.parametrize(("steps", "environments"), [(1, 1), (1, 257), (2, 31), (33, 31), (1025, 1)])
def test_equals_a_float64_loop(backend, steps, environments):
    # One member for each (γ, λ), and the heads and the actor take the λs in different orders.
    gamma, mixing = torch.tensor(list(itertools.product([0, 0.95, 1], repeat=2))).T
    problem = returns_problem(len(gamma), steps, environments, 2)
    problem.update(gamma=gamma, lambdas=torch.stack([mixing, mixing.roll(1)], 1), gae_lambda=mixing.roll(2))
    never = torch.zeros_like(problem["terminated"])
    mixed = problem["terminated"], problem["truncated"]
    for terminated, truncated in [mixed, (never, never), (~never, never), (never, ~never), (~never, ~never)]:
        problem.update(terminated=terminated, truncated=truncated)
        assert_near(backend.lambda_returns(*problem.values()), returns_in_float64(problem))


@pytest.mark.parametrize("heads", [1, 3, 5])
def test_any_number_of_heads(backend, heads):
    problem = returns_problem(3, 17, 5, heads)
    assert_near(backend.lambda_returns(*problem.values()), returns_in_float64(problem))


def test_the_value_after_termination_is_never_used(backend):
    problem = returns_problem(2, 20, 3, 2)
    clean = backend.lambda_returns(*problem.values())
    problem["next_values"][problem["terminated"]] = torch.nan
    assert_identical(backend.lambda_returns(*problem.values()), clean)


def test_a_nan_reaches_only_the_earlier_steps_of_its_episode(backend):
    problem = returns_problem(2, 8, 2, 2)
    problem["terminated"][:] = problem["truncated"][:] = False
    problem["truncated"][1, 2, 0], problem["rewards"][1, 5, 0] = True, torch.nan
    targets, advantages = backend.lambda_returns(*problem.values())
    for result in (advantages, *targets.unbind(-1)):
        assert result.isnan().nonzero().tolist() == [[1, 3, 0], [1, 4, 0], [1, 5, 0]]


def test_sliced_and_transposed_inputs_give_dense_outputs(backend):
    problem = returns_problem(2, 9, 4, 2)
    for name in ("values", "next_values", "lambdas"):
        problem[name] = problem[name][..., 1:]
    for name in ("rewards", "terminated"):
        problem[name] = problem[name].mT.contiguous().mT
    results = backend.lambda_returns(*problem.values())
    assert_near(results, returns_in_float64(problem))
    assert all(result.is_contiguous() for result in results)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("rewards", torch.Tensor.double),
        ("terminated", torch.Tensor.long),
        ("next_values", lambda tensor: tensor[:, 1:]),
        ("gamma", lambda tensor: tensor[:1]),
        ("values", lambda tensor: tensor[..., 0]),
    ],
)
def test_a_wrong_type_or_shape_is_refused_by_name(compiled, name, spoil):
    problem = returns_problem(2, 3, 4, 2)
    problem[name] = spoil(problem[name])
    with pytest.raises(ValueError, match=f"^{name} must be"):
        compiled.lambda_returns(*problem.values())
