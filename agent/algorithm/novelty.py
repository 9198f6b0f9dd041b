"""What the actor follows while the rewards say nothing.

Where all rewards are equal, advantages are the heads' noise. Following it narrows the policy for no reason,
and ignoring it finds only what a random walk does. So the actor seeks unusual inputs instead.
"""

import torch
from torch import Tensor, nn

from .. import kernels
from ..models.network import Network
from .losses import variance
from .rollout import Rollout

NOVELTY_LAMBDA = 0.9  # an action answers for about the next ten steps
NOVELTY_SIZE = 0.3  # beside real advantages; small, so that the bonus keeps the policy broad
FADING = 0.8  # per rollout


class Novelty(nn.Module):
    surprises: Tensor  # [M], the rewards that have stood out lately
    endings: Tensor  # [M], the terminations that mattered so far

    def __init__(self, members: int, enough: int) -> None:
        super().__init__()
        self.enough = enough
        self.register_buffer("surprises", torch.zeros(members))
        self.register_buffer("endings", torch.zeros(members))

    def forward(self, advantages: Tensor, unit: Tensor, network: Network, rollout: Rollout) -> Tensor:
        """`advantages [M, T, N]`, replaced by novelty's in `unit [M, 1]` as far as events are lacking.

        Surprises fade, as a policy that has learnt to avoid every penalty may still have its goal to find.
        Endings do not: one that no longer falls over has nothing left to seek.
        """
        surprises, endings = count_events(rollout)
        self.surprises.copy_((FADING * self.surprises + surprises).clamp(max=self.enough))
        self.endings.add_(endings)
        share = (self.surprises.maximum(self.endings) / self.enough).clamp(max=1)[:, None, None]

        novel = gains(network.unusualness(rollout.decisions.inputs), rollout)
        size = NOVELTY_SIZE * unit / (variance(novel.flatten(1), rollout.mean())[:, None] + 1e-12).sqrt()
        return share * advantages + (1 - share) * size[..., None] * novel


def count_events(rollout: Rollout) -> tuple[Tensor, Tensor]:
    """Each `[M]`: the rewards that stand out from the others, and the terminations that matter.

    One matters if it comes with a reward or straight after one, as a fall that ends a stream of them does.
    """
    paid = rollout.rewards != 0
    just_paid = torch.cat([paid[:, :1], paid[:, :-1]], 1) & ~rollout.starts
    rewards = rollout.rewards.flatten(1)
    real = torch.ones_like(rewards) > 0 if rollout.idle is None else ~rollout.idle.flatten(1)
    lowest = rewards.masked_fill(~real, torch.inf).amin(1, keepdim=True)
    highest = rewards.masked_fill(~real, -torch.inf).amax(1, keepdim=True)
    kinds = rewards > lowest, rewards < highest, (rollout.terminated & (paid | just_paid)).flatten(1)
    above, below, endings = ((kind & real).float().sum(1) for kind in kinds)
    return above.minimum(below), endings


def gains(levels: Tensor, rollout: Rollout) -> Tensor:
    """How far `levels [M, T, N]` rise in the steps after each, within the episode and the rollout."""
    ends = rollout.terminated | rollout.truncated
    following = torch.where(ends, levels, torch.cat([levels[:, 1:], levels[:, -1:]], 1))
    rises, ones = following - levels, torch.ones_like(levels[:, 0, 0])
    nothing, lambdas = torch.zeros_like(rises)[..., None], NOVELTY_LAMBDA * ones
    _, sums = kernels.active().lambda_returns(
        rises, nothing, nothing, ends, ends, ones, lambdas[:, None], lambdas
    )
    return sums
