"""Seeded inputs for the kernels, and answers that owe nothing to them."""

import numpy as np
import torch

from lambda_discrepancy.agent.kernels import reference


def returns_problem(members, steps, environments, heads, seed=0):
    generator = torch.Generator().manual_seed(seed)
    shape = (members, steps, environments)
    return {
        "rewards": torch.randn(shape, generator=generator),
        "values": torch.randn(*shape, heads, generator=generator),
        "next_values": torch.randn(*shape, heads, generator=generator),
        "terminated": torch.rand(shape, generator=generator) < 0.15,
        "truncated": torch.rand(shape, generator=generator) < 0.15,
        "gamma": torch.rand(members, generator=generator),
        "lambdas": torch.rand(members, heads, generator=generator),
        "gae_lambda": torch.rand(members, generator=generator),
    }


def returns_in_float64(problem):
    """Sutton and Barto's G = r + γ(V' + λ(G' − V_next)), where the product sums TD errors instead."""
    rewards, values, next_values, terminated, truncated, gamma, lambdas, gae_lambda = (
        tensor.double().numpy() for tensor in problem.values()
    )

    def lambda_return(head, mixing):
        value, successor = values[..., head], np.where(terminated, 0, next_values[..., head])
        result = rewards + gamma[:, None, None] * successor
        for step in range(rewards.shape[1] - 2, -1, -1):
            correction = (gamma * mixing)[:, None] * (result[:, step + 1] - value[:, step + 1])
            result[:, step] += np.where(terminated[:, step] + truncated[:, step], 0, correction)
        return result

    targets = np.stack([lambda_return(head, mixing) for head, mixing in enumerate(lambdas.T)], axis=-1)
    return [torch.from_numpy(targets), torch.from_numpy(lambda_return(0, gae_lambda) - values[..., 0])]


def scan_problem(members, steps, environments, hidden, seed=0):
    """Weight and bias are misaligned views of one buffer, with NaNs around them."""
    generator = torch.Generator().manual_seed(seed)
    flat = torch.randn(members, 3 * hidden * hidden + hidden + 3, generator=generator) / hidden**0.5
    flat[:, [0, hidden + 1, -1]] = torch.nan
    starts = torch.rand(members, steps, environments, generator=generator) < 0.2
    starts[0, 0, 0] = starts[-1, -1, -1] = True
    return {
        "inputs": torch.randn(members, steps, environments, 3 * hidden, generator=generator),
        "first": torch.randn(members, environments, hidden, generator=generator),
        "weight": flat[:, hidden + 2 : -1].view(members, hidden, 3 * hidden),
        "bias": flat[:, 1 : hidden + 1],
        "starts": starts,
    }


def states_and_gradients(scan, problem):
    *leaves, starts = problem.values()
    leaves = [leaf.detach().requires_grad_() for leaf in leaves]
    states = scan(*leaves, starts)
    # The same for every member, so that one can be compared with itself alone.
    direction = torch.randn(states.shape[1:], generator=torch.Generator().manual_seed(1))
    return [states.detach(), *torch.autograd.grad(states, leaves, direction.to(states).expand_as(states))]


def scan_in_float64(problem):
    wide = {name: tensor if name == "starts" else tensor.double() for name, tensor in problem.items()}
    return states_and_gradients(reference.gru_scan, wide)


def assert_near(results, answers, tolerance=5e-6):
    """Within `tolerance` of each answer's largest entry, and with NaNs in the same places."""
    for result, answer in zip(results, answers, strict=True):
        scale = max(1.0, answer.nan_to_num(0).abs().max().item())
        torch.testing.assert_close(
            result.double().cpu(), answer, rtol=0, atol=tolerance * scale, equal_nan=True
        )


def assert_identical(results, others):
    torch.testing.assert_close(list(results), list(others), rtol=0, atol=0)
