"""From a rollout to what the losses compare the network with: λ-returns and advantages."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import kernels
from ..models.members import call
from ..models.minibatch import Minibatch
from ..models.network import Decision, Network
from ..models.privileged import PrivilegedCritic
from ..settings.parts import split_number
from .rollout import Rollout

LAST = slice(-1, None)


class Samples(NamedTuple):
    """Each tensor is `[M, T, N, ...]`. The lists have the reward's heads, then each other cumulant's."""

    log_probs: Tensor
    advantages: Tensor
    values: list[Tensor]  # [M, T, N, K], then [M, T, N, width, K]
    targets: list[Tensor]
    steps: Minibatch | None  # only where some part looks at it
    privileged: tuple[Tensor, Tensor] | None  # that critic's values and targets, each [M, T, N, 1]


def unseen_times(rollout: Rollout, settings: Any) -> slice | Tensor:
    """The steps after which some episode goes on, but the rollout does not show how."""
    if settings.time_limit_terminal:
        return LAST
    # Picking out the few steps saves work on a CPU, but a GPU would wait for the host.
    if not rollout.truncated.is_cpu:
        return slice(None)
    cut = (rollout.truncated & ~rollout.terminated).any(2).any(0)
    cut[-1] = True
    times = cut.nonzero()[:, 0]
    return LAST if len(times) == 1 else times


@torch.no_grad()
def assess(
    network: Network,
    rollout: Rollout,
    settings: Any,
    critic: PrivilegedCritic | None = None,
    times: slice | Tensor = slice(None),
) -> Samples:
    """`times` must include the `unseen_times`."""
    decisions, terminated, truncated = rollout.decisions, rollout.terminated, rollout.truncated
    if settings.time_limit_terminal:
        terminated = terminated | truncated
    # One unit for the whole rollout, so that a λ-return adds up like with like.
    rewards = rollout.rewards / network.reward_scale.unit()
    following = _Following(network, rollout, truncated & ~terminated, times)
    lambdas = settings.lambdas if settings.heads > 1 else settings.gae_lambda[:, None]
    lambda_returns = kernels.active().lambda_returns

    own, later = following.values(network.heads)
    returns, advantages = lambda_returns(
        rewards, own, later, terminated, truncated, settings.train_gamma, lambdas, settings.gae_lambda
    )
    values, targets = [own], [returns]

    privileged = None
    if critic is not None:
        own, later = following.values(critic, (rollout.states, rollout.next_states))
        lam = settings.gae_lambda
        returns, advantages = lambda_returns(
            rewards, own, later, terminated, truncated, settings.train_gamma, lam[:, None], lam
        )
        privileged = own, returns

    steps = _steps(network, rollout, rewards) if settings.cumulants or settings.aux else None
    for name, cumulant, heads in zip(
        settings.cumulants, network.cumulants, network.cumulant_heads, strict=True
    ):
        discount = split_number(name)[1]
        gamma = settings.train_gamma if discount is None else torch.full_like(settings.train_gamma, discount)
        # As a weighted mean, the sum stays near the size of one term whatever the discount.
        terms = call(cumulant, steps) * (1 - gamma).clamp(min=0.01).view(-1, 1, 1, 1)
        own, later = following.values(heads)
        # Each of the cumulant's numbers goes through the kernel as an environment of its own.
        columns = (terms, own, later, *(flag[..., None].expand_as(terms) for flag in (terminated, truncated)))
        returns, _ = lambda_returns(
            *(each.flatten(2, 3) for each in columns), gamma, lambdas, settings.gae_lambda
        )
        values.append(own)
        targets.append(returns.view_as(own))

    log_probs, _ = network.distribution.score(decisions.logits, rollout.masks, decisions.actions)
    return Samples(log_probs, advantages, values, targets, steps, privileged)


def _steps(network: Network, rollout: Rollout, rewards: Tensor) -> Minibatch:
    decisions, successors = rollout.decisions, rollout.successors
    return Minibatch(
        outputs=decisions.outputs,
        observations=decisions.inputs[..., : successors.shape[-1]],
        successors=network.standardize(successors.flatten(1, 2)).view_as(successors),
        actions=network.distribution.features(decisions.actions),
        rewards=rewards,
        starts=rollout.starts,
        ends=rollout.terminated | rollout.truncated,
    )


class _Following:
    """The value of where each step led.

    That is the next step's value, except after a truncation and after the last step. There the network
    takes one more step, on the true successor, with the memory that it had before any reset.
    """

    def __init__(self, network: Network, rollout: Rollout, truncated: Tensor, times: slice | Tensor) -> None:
        unseen = truncated.clone()
        unseen[:, -1] = True
        self.times, self.unseen, self.outputs = times, unseen[:, times], rollout.decisions.outputs
        *decision, successors = (
            tensor[:, times].flatten(1, 2) for tensor in (*rollout.decisions, rollout.successors)
        )
        carry = network.next_carry(Decision(*decision), torch.zeros_like(self.unseen.flatten(1)))
        self.fresh = network.perceive(successors, carry)[-1].unflatten(1, self.unseen.shape[1:])

    def values(self, heads: Any, *more: Any) -> tuple[Tensor, Tensor]:
        """The heads' values at each step, and after it. Each of `more` is an input's pair for the two."""
        values = heads(self.outputs, *(now for now, _ in more))
        fresh = heads(self.fresh, *(after[:, self.times] for _, after in more))
        later = torch.cat([values[:, 1:], values[:, -1:]], 1)
        unseen = self.unseen.view(*self.unseen.shape, *(1,) * (values.ndim - 3))
        later[:, self.times] = torch.where(unseen, fresh, later[:, self.times])
        return values, later
