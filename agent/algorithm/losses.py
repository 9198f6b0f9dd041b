"""PPO's loss with the λ-discrepancy (Allen et al., NeurIPS 2024), one value per member.

M counts the members, B the steps of a minibatch, and K the value heads.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from .settings import Settings

Scalars = dict[str, Tensor]  # each [M], by its TensorBoard tag
Mean = Callable[[Tensor], Tensor]


class Estimates(NamedTuple):
    """A set of heads that differ in λ alone, each `[M, B, K]`."""

    values: Tensor  # with today's weights
    old: Tensor  # when the action was taken
    targets: Tensor  # each head's own λ-return


def mean_over_steps(idle: Tensor | None = None) -> Mean:
    """From `[M, B, ...]` to `[M, ...]`, leaving out the `idle [M, B]` steps, in which nothing was chosen."""
    if idle is None:
        return partial(torch.mean, dim=1)
    weights = (~idle).float()
    weights = weights / weights.sum(1, keepdim=True).clamp(min=1)

    def mean(values: Tensor) -> Tensor:
        steps = values.unflatten(1, (idle.shape[1], -1)).mean(2)  # a cumulant has several rows a step
        return (steps * weights.view(*idle.shape, *(1,) * (values.ndim - 2))).sum(1)

    return mean


def variance(samples: Tensor, mean: Mean) -> Tensor:
    return mean((samples - mean(samples)[:, None]).square())


def standardized(advantages: Tensor, unit: Tensor | None, mean: Mean) -> Tensor:
    """Centred, and divided by `unit [M, 1]` or else by their own deviation."""
    if unit is None:
        unit = variance(advantages, mean)[:, None].sqrt()
    return (advantages - mean(advantages)[:, None]) / (unit + 1e-8)


def policy_loss(
    log_probs: Tensor, old: Tensor, advantages: Tensor, settings: Settings, mean: Mean
) -> tuple[Tensor, Scalars]:
    """PPO's clipped objective (Schulman et al., 2017), with its sign changed. The tensors are `[M, B]`."""
    log_ratio = log_probs - old
    ratio = log_ratio.exp()
    clip = settings.clip[:, None]
    clipped = ratio.clamp(1 - clip, 1 + clip)
    objective = torch.minimum(ratio * advantages, clipped * advantages)
    loss = -mean(objective)
    return loss, {
        "policy/loss": loss,
        "policy/kl": mean(ratio - 1 - log_ratio),
        "policy/clip_fraction": mean((ratio != clipped).float()),
    }


def discrepancy(values: Tensor) -> Tensor:
    """The mean of (Vᵢ − Vⱼ)² over all pairs of heads, for values `[..., K]`. With one head it is zero."""
    gaps = values[..., :, None] - values[..., None, :]
    heads = values.shape[-1]
    return gaps.square().sum((-2, -1)) / max(heads * (heads - 1), 1)


def value_errors(heads: Estimates, settings: Settings, mean: Mean) -> Tensor:
    """Each head's mean squared error `[M, K]`; with `clip_value`, at least that of a clipped value."""
    errors = (heads.values - heads.targets).square()
    if settings.config.clip_value:
        clip = settings.clip[:, None, None]
        clipped = heads.values.clamp(heads.old - clip, heads.old + clip)
        errors = torch.maximum(errors, (clipped - heads.targets).square())
    return mean(errors)


def critic_loss(heads: Estimates, tag: str, settings: Settings, mean: Mean) -> tuple[Tensor, Scalars]:
    """β · discrepancy + (1 − β) · value loss."""
    errors = value_errors(heads, settings, mean)
    beta = settings.ld_weight
    loss = beta * mean(discrepancy(heads.values)) + (1 - beta) * errors.mean(1)
    return loss, {f"{tag}/head_{head}_loss": error for head, error in enumerate(errors.unbind(1))}


def ppo_loss(
    log_probs: Tensor,
    old_log_probs: Tensor,
    advantages: Tensor,
    bonus: Tensor,
    critics: dict[str, Estimates],
    settings: Settings,
    mean: Mean,
) -> tuple[Tensor, Scalars]:
    """policy loss − c_H · bonus + c_V · critic loss, and what to log. The bonus is usually the entropy."""
    loss, scalars = policy_loss(log_probs, old_log_probs, advantages, settings, mean)
    loss = loss - settings.entropy_coef * mean(bonus)
    for tag, heads in critics.items():
        critic, errors = critic_loss(heads, tag, settings, mean)
        loss = loss + settings.value_coef * critic
        scalars |= errors
    return loss, scalars
