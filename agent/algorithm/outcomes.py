"""What the lookahead is to predict, and the noise that its predictions take out of the advantages."""

from torch import Tensor

from ..models.distributions import Categorical
from ..models.network import Network
from .rollout import Rollout


def lookahead_targets(network: Network, rollout: Rollout) -> Tensor | None:
    if network.lookahead is None:
        return None
    rewards = network.observed_rewards.standardize(rollout.rewards.flatten(1)[..., None])
    features = rollout.successors.flatten(1, 2)[..., : network.layout.features]
    if network.observed is not None:
        features = network.observed.standardize(features)
    return network.lookahead.outcomes(rewards, features).unflatten(1, rollout.rewards.shape[1:])


def reward_luck(network: Network, rollout: Rollout, outcomes: Tensor, errors: Tensor) -> Tensor:
    """`[M, T, N]`: each reward less what was expected of the policy there. To earlier actions it is noise.

    What lies beyond the clipping of `outcomes` is never predicted, so a rare large cost is not luck.
    Nor is what the critic foresaw, or what the next value makes up for: only the share that shows in the
    TD `errors` counts.
    """
    _, table = network.policy(rollout.decisions.outputs.flatten(1, 2))
    assert network.lookahead and table is not None and isinstance(network.distribution, Categorical)
    chances = network.distribution.probabilities(rollout.decisions.logits, rollout.masks)
    expected = network.lookahead.predicted(table[..., :1, :], chances.flatten(1, 2))[..., 0]
    unit = network.observed_rewards.variance.sqrt().float() / network.reward_scale.unit()
    luck = (outcomes[..., 0].flatten(1) - expected) * unit[:, 0]

    mean = rollout.mean()
    centred = luck - mean(luck)[:, None]
    share = mean(centred * errors.flatten(1)) / (mean(centred.square()) + 1e-12)
    return (share.clamp(0, 1)[:, None] * luck).view_as(errors)
