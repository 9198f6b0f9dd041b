"""Models and policies for the closed-form tests."""

from dataclasses import replace

import numpy as np
import torch

from lambda_discrepancy.agent.exact.problem import Problem
from lambda_discrepancy.agent.exact.task_models import task_model
from lambda_discrepancy.envs.pomdp import POMDP

NORTH, SOUTH, EAST, WEST = torch.eye(4, dtype=torch.float64)
EAST_THEN_NORTH = torch.stack([EAST, EAST, EAST, NORTH, NORTH])


def tmaze(discount=0.9):
    return Problem.from_pomdp(replace(task_model("tmaze_5"), discount=discount))


def distributions(rng, *shape):
    return rng.dirichlet(np.ones(shape[-1]), shape[:-1])


def model_of(start, transition, observation, reward, discount):
    actions, states, observations = observation.shape
    names = (tuple(map(str, range(count))) for count in (states, actions, observations))
    return POMDP(start, transition, observation, reward, discount, *names)


def random_problem(rng, phi=None, transition=None, reward=None):
    """Three actions, and noisy observations unless `phi` is given."""
    phi = distributions(rng, rng.integers(3, 7), rng.integers(2, 5)) if phi is None else phi
    states = len(phi)
    transition = distributions(rng, 3, states, states) if transition is None else transition
    reward = rng.normal(size=(states, 3)) if reward is None else reward
    start, discount = distributions(rng, states), rng.uniform(0.5, 0.99)
    return Problem.from_pomdp(model_of(start, transition, np.stack([phi] * 3), reward, discount))


def skewed_policy(observations, actions):
    weights = 1.0 + (torch.arange(observations)[:, None] + 2 * torch.arange(actions)).double() % 5
    return weights / weights.sum(-1, keepdim=True)
