"""Does a model hide state that matters? The figures behind `analyze.py FILE`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.pomdp import POMDP

from .problem import Problem, observation_names
from .values import Occupancy, Values, random_policies, uniform_policy

PROBES = 8


@dataclass(frozen=True)
class Diagnosis:
    model: POMDP
    lambdas: tuple[float, float]
    uniform_value: float
    """On the model as written, without the first step that action-dependent observations add."""
    uniform_discrepancy_sq: float
    probe_discrepancy_sq: float
    """The largest among the random policies."""
    detected: bool
    blind_spot: str | None
    """Why no gap could have shown even if state is hidden, and the cure."""
    block_mdp: bool
    """No two states can show the same observation."""
    policy_name: str
    values: Values
    """Of the policy to show: the given one, else the uniform one, unless only a probe finds a gap."""
    terms: Tensor
    """[O]: each observation's part of that policy's Λ², with rounding noise set to 0."""

    @property
    def verdict(self) -> str:
        return "detected" if self.detected else "inconclusive" if self.blind_spot else "not_detected"


def diagnose(
    model: POMDP,
    lambdas: tuple[float, float] = (0.0, 1.0),
    occupancy: Occupancy = "discounted",
    time_limit: int = 1000,
    actions: Sequence[str] = (),
    seed: int = 0,
) -> Diagnosis:
    """Probe the uniform policy and a few random ones. `actions`, one per observation, is a policy to show."""
    if lambdas[0] == lambdas[1]:
        raise UsageError("two equal λs always agree. Give two different ones.")
    if seed < 0:
        raise UsageError(f"the seed must not be negative, but is {seed}.")
    problem = Problem.from_pomdp(model)

    def evaluate(policy: Tensor) -> tuple[Values, Tensor]:
        values = Values(problem, policy, occupancy, time_limit)
        terms = values.discrepancy_terms(lambdas)
        if not terms.isfinite().all():
            raise UsageError("the squared values overflow float64. Scale the rewards down.")
        return values, terms * (terms.sqrt() > _rounding_noise(values))

    given = evaluate(_fixed_policy(model, actions)) if actions else None
    uniform = evaluate(uniform_policy(problem))
    strongest, reach = None, _reach(uniform[0])
    for probe in map(evaluate, random_policies(problem, PROBES, np.random.default_rng(seed))):
        reach = max(reach, _reach(probe[0]))
        if strongest is None or probe[1].sum() > strongest[1].sum():
            strongest = probe
    assert strongest is not None
    name, shown = "the uniform policy", uniform
    if given:
        name, shown = "the given policy", given
    elif strongest[1].any() and not uniform[1].any():
        name, shown = "the random policy with the largest discrepancy", strongest

    start_value = uniform[0].start_value
    if model.observation_depends_on_action:
        blind = Problem.from_pomdp(replace(model, observation=np.ones((*model.observation.shape[:2], 1))))
        start_value = Values(blind, uniform_policy(blind), occupancy).start_value
    detected = any(terms.any() for _, terms in (uniform, strongest, shown))
    block_mdp = bool((model.observation.any(axis=0).sum(axis=0) <= 1).all())
    return Diagnosis(
        model,
        lambdas,
        uniform_value=float(start_value),
        uniform_discrepancy_sq=float(uniform[1].sum()),
        probe_discrepancy_sq=float(strongest[1].sum()),
        detected=detected,
        blind_spot=None if detected or block_mdp else _blind_spot(problem, reach),
        block_mdp=block_mdp,
        policy_name=name,
        values=shown[0],
        terms=shown[1],
    )


def _reach(values: Values) -> float:
    """How much reward, of either sign, lies where the policy goes."""
    return float(values.occupancy @ values.problem.reward.abs().amax(-1))


def _blind_spot(problem: Problem, reach: float) -> str | None:
    if problem.discount == 0:
        return (
            "With discount 0 the future does not count, so TD and Monte Carlo are the same. Give --gamma 0.9."
        )
    if reach <= 1e-9 * float(problem.reward.abs().max()):
        return (
            "Random policies all but never reach a reward in time, so every value is 0 up to rounding, "
            "whatever is hidden. Try a larger --gamma, a --policy that reaches one, or a smaller model."
        )
    return None


def _rounding_noise(values: Values) -> float:
    """A gap below this is float64 rounding, which grows with the values and with the horizon."""
    discount = values.problem.discount
    horizon = 1 / (1 - discount) if discount < 1 else 1e4
    return max(1e-11, 1e-14 * horizon) * float(values.q(1.0).abs().max() + values.problem.reward.abs().max())


def _fixed_policy(model: POMDP, actions: Sequence[str]) -> Tensor:
    observations = observation_names(model)
    if len(actions) != len(observations):
        raise UsageError(
            f"the policy needs one action for each of {len(observations)} observations "
            f"({_listed(observations)}), but has {len(actions)}."
        )
    count = len(model.action_names)
    numbers = {str(n): n for n in range(count)} | {name: n for n, name in enumerate(model.action_names)}
    for action in actions:
        if action not in numbers:
            raise UsageError(f"there is no action {action!r}. Choose from {_listed(model.action_names)}.")
    return torch.nn.functional.one_hot(torch.tensor([numbers[action] for action in actions]), count).double()


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
