"""From a rollout to what the losses compare the network with: λ-returns and advantages.

`kernels.reference.lambda_returns` has the recurrence. Tensors are `[M, T, N, ...]`, and K counts the heads.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .. import kernels
from ..models.members import call
from ..models.minibatch import Minibatch
from ..models.network import Network
from ..models.privileged import PrivilegedCritic
from ..settings.parts import split_number
from .bootstrap import Bootstrap
from .losses import Mean, variance
from .outcomes import lookahead_targets, reward_luck
from .rollout import Rollout
from .settings import Settings

# The share of the way that a head's level moves in an update is this gain times the learning rate.
LEVEL_GAIN, LARGEST_SHARE = 100.0, 0.5
LEAST_SLOPE = 0.01  # a discount nearer to 1 would magnify the noise in a mean TD error


class Returns(NamedTuple):
    """Of a set of heads, each `[M, T, N, K]`; for a cumulant, `[M, T, N, width, K]`."""

    values: Tensor  # when the action was taken
    targets: Tensor  # each head's own λ-return


class Targets(NamedTuple):
    log_probs: Tensor  # of the actions, when they were taken
    advantages: Tensor
    returns: list[Returns]  # of the reward's heads, and then of each cumulant's
    privileged: Returns | None
    outcomes: Tensor | None  # what the lookahead predicts
    steps: Minibatch | None  # the whole rollout, for auxiliary losses
    intrinsic_rewards: dict[str, Tensor]  # the mean `[M]` that each auxiliary part added to a reward


@torch.no_grad()
def compute_targets(
    network: Network,
    critic: PrivilegedCritic | None,
    rollout: Rollout,
    bootstrap: Bootstrap,
    settings: Settings,
) -> Targets:
    """With `level_values`, this first moves the heads' bias."""
    config, decisions = settings.config, rollout.decisions
    log_probs, _ = network.distribution.score(decisions.logits, rollout.masks, decisions.actions)
    # One unit for the whole rollout, so that a λ-return adds up like with like.
    rewards = without_offset(network, rollout, settings) / network.reward_scale.unit()
    steps = as_minibatch(network, rollout, rewards) if config.cumulants or config.aux else None
    rewards, intrinsic_rewards = with_intrinsic_rewards(rewards, network, steps, rollout.mean(), config.aux)
    gamma = settings.train_gamma
    actor_lambda = settings.gae_lambda[:, None]
    lambdas = actor_lambda if config.heads == 1 else settings.lambdas

    values, next_values = bootstrap.values(network.heads)
    if config.level_values:
        shift = level_shift(rewards, values, next_values, rollout, settings)
        network.heads.bias.add_(shift[:, None])
        values, next_values = values + shift[:, None, None], next_values + shift[:, None, None]

    # Each head bootstraps from itself, at its own λ.
    targets, _ = lambda_returns(rewards, values, next_values, gamma, lambdas, rollout, settings)
    returns = [Returns(values, targets)]

    # The actor's critic. TD(0) values lag and Monte Carlo ones are noisy, so by default it is their mean.
    if critic is not None:
        values, next_values = bootstrap.privileged_values(critic, rollout)
    elif config.advantages_from == "mean":
        values, next_values = values.mean(-1, keepdim=True), next_values.mean(-1, keepdim=True)
    else:
        values, next_values = values[..., :1], next_values[..., :1]

    outcomes, luck = lookahead_targets(network, rollout), torch.zeros_like(rewards)
    if outcomes is not None and config.expected_rewards and critic is None:
        errors = td_errors(rewards, values, next_values, rollout, settings)[..., 0]
        luck = reward_luck(network, rollout, outcomes, errors)
    targets, advantages = lambda_returns(
        rewards - luck, values, next_values, gamma, actor_lambda, rollout, settings
    )
    advantages = advantages + luck  # an action answers for its own reward in full
    privileged = None if critic is None else Returns(values, targets)

    for name, cumulant, heads in zip(
        config.cumulants, network.cumulants, network.cumulant_heads, strict=True
    ):
        _, own_discount = split_number(name)
        discount = gamma if own_discount is None else torch.full_like(gamma, own_discount)
        # As a weighted mean, the sum stays near the size of one term whatever the discount.
        weight = (1 - discount).clamp(min=0.01).view(-1, 1, 1, 1)
        terms = weight * call(cumulant, steps)
        values, next_values = bootstrap.values(heads)
        targets, _ = lambda_returns(terms, values, next_values, discount, lambdas, rollout, settings)
        returns.append(Returns(values, targets))

    return Targets(log_probs, advantages, returns, privileged, outcomes, steps, intrinsic_rewards)


def observe_rewards(network: Network, rollout: Rollout, settings: Settings) -> None:
    """Take a rollout into the rewards' constant and their unit."""
    offset, rewards, mean = network.reward_offset, rollout.rewards.flatten(1).double(), rollout.mean()
    if settings.config.level_values:
        moments = mean(rewards), variance(rewards, mean)
        offset.observe(*moments, rollout.lengths, terminals(rollout, settings), settings.train_gamma)
    if settings.config.scale_rewards:
        returns = rollout.recent_returns - offset.total(rollout.lengths)
        returns = returns if rollout.idle is None else returns.masked_fill(rollout.idle, 0)
        network.reward_scale.observe(returns, without_offset(network, rollout, settings))


def without_offset(network: Network, rollout: Rollout, settings: Settings) -> Tensor:
    rewards = network.reward_offset.remove(rollout.rewards, rollout.lengths, terminals(rollout, settings))
    return rewards if rollout.idle is None else rewards.masked_fill(rollout.idle, 0)


def level_shift(
    rewards: Tensor, values: Tensor, next_values: Tensor, rollout: Rollout, settings: Settings
) -> Tensor:
    """`[M, K]`: part of the way to the constant that would make each head's TD errors average zero.

    Values are often far from zero. By gradient steps alone a head would build that level out of its
    inputs' weights, and so make the advantages depend on inputs that do not matter.
    """
    errors, mean = td_errors(rewards, values, next_values, rollout, settings), rollout.mean()
    slope = mean(1 - discounts(rollout, settings).flatten(1, 2)).clamp(min=LEAST_SLOPE)
    share = (LEVEL_GAIN * settings.lr).clamp(max=LARGEST_SHARE)
    shift = share[:, None] * mean(errors.flatten(1, 2)) / slope
    return shift.nan_to_num(0.0, 0.0, 0.0)  # a diverged member keeps its last finite weights


def td_errors(
    rewards: Tensor, values: Tensor, next_values: Tensor, rollout: Rollout, settings: Settings
) -> Tensor:
    return rewards[..., None] + discounts(rollout, settings) * next_values - values


def discounts(rollout: Rollout, settings: Settings) -> Tensor:
    """`[M, T, N, 1]`, on the next step's value."""
    return (settings.train_gamma[:, None, None] * ~terminals(rollout, settings))[..., None]


def terminals(rollout: Rollout, settings: Settings) -> Tensor:
    """The steps after which no reward counts."""
    if settings.config.time_limit_terminal:
        return rollout.terminated | rollout.truncated
    return rollout.terminated


def with_intrinsic_rewards(
    rewards: Tensor, network: Network, steps: Minibatch | None, mean: Mean, names: tuple[str, ...]
) -> tuple[Tensor, dict[str, Tensor]]:
    """The rewards plus what the auxiliary parts add at their weights, and the mean that each part adds."""
    means = {}
    for name, part in zip(names, network.auxiliary, strict=True):
        if hasattr(part, "intrinsic_reward"):
            _, weight = split_number(name)
            added = (1.0 if weight is None else weight) * call(part, steps, method="intrinsic_reward")
            rewards = rewards + added
            means[name] = mean(added.flatten(1))
    return rewards, means


def lambda_returns(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    gamma: Tensor,
    lambdas: Tensor,
    rollout: Rollout,
    settings: Settings,
) -> tuple[Tensor, Tensor]:
    """Each head's targets, and the first head's advantages at the actor's λ."""
    terminated, truncated = terminals(rollout, settings), rollout.truncated
    shape = values.shape
    if rewards.ndim == 4:  # each of a cumulant's numbers counts as an environment of its own
        terminated = terminated[..., None].expand_as(rewards).flatten(2)
        truncated = truncated[..., None].expand_as(rewards).flatten(2)
        rewards, values, next_values = rewards.flatten(2), values.flatten(2, 3), next_values.flatten(2, 3)
    targets, advantages = kernels.active().lambda_returns(
        rewards, values, next_values, terminated, truncated, gamma, lambdas, settings.gae_lambda
    )
    return targets.view(shape), advantages


def as_minibatch(network: Network, rollout: Rollout, rewards: Tensor) -> Minibatch:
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
