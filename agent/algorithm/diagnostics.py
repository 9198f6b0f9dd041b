"""What is logged about the value heads. Nothing here affects training."""

from torch import Tensor

from ..models.network import Network
from .losses import Mean, Scalars, discrepancy, variance
from .rollout import Rollout
from .targets import Targets


def explained_variance(values: Tensor, targets: Tensor, mean: Mean) -> Tensor:
    """1 − Var(targets − values) / Var(targets), from `[M, B, K]` to `[M, K]`."""
    return 1 - variance(targets - values, mean) / (variance(targets, mean) + 1e-12)


def describe_heads(targets: Targets, tags: list[str], network: Network, rollout: Rollout) -> Scalars:
    """The heads over a rollout; those of the reward in the environment's own rewards."""
    scalars, mean = {}, rollout.mean()
    for tag, returns in zip(tags, targets.returns, strict=True):
        values = returns.values.flatten(1, -2)
        explained = explained_variance(values, returns.targets.flatten(1, -2), mean)
        if tag == "value":
            values = values * network.reward_scale.unit()
        if values.shape[-1] > 1:
            name = "discrepancy/mean_squared" if tag == "value" else f"{tag}/discrepancy"
            scalars[name] = mean(discrepancy(values))
        if tag == "value":
            values = values + network.reward_offset.value(rollout.lengths - 1).flatten(1)[..., None].float()
        for head in range(values.shape[-1]):
            scalars[f"{tag}/head_{head}_mean"] = mean(values[..., head])
            scalars[f"{tag}/head_{head}_explained_variance"] = explained[:, head]
    if targets.privileged:
        values, wanted = (each.flatten(1, 2) for each in targets.privileged)
        scalars["privileged/explained_variance"] = explained_variance(values, wanted, mean)[:, 0]
    return scalars
