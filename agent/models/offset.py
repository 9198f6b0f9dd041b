"""A constant in every reward, and the part of the values that it accounts for.

Values many times larger than what an action can change drown the advantages in the heads' errors, and the
policy collapses. So that part is worked out, and the heads learn the rest. This is shaping by a potential
(Ng et al., 1999), which leaves every policy's rank as it was.
"""

import torch
from torch import Tensor, nn

DWARFING = 3.0  # a mean reward of more deviations than this is taken out
ROUNDING = 1e6  # beyond this many, the rewards are equal but for rounding
NEVER = 1e12  # steps


class RewardOffset(nn.Module):
    """Each buffer is `[M, 1, 1]`. Other tensors are `[M, T, N]`, and `lengths` count their own step."""

    constant: Tensor  # 0 on most tasks
    gamma: Tensor
    longest: Tensor  # of any episode so far
    soonest: Tensor  # the shortest episode that terminated

    def __init__(self, members: int, stored: bool) -> None:
        super().__init__()
        for name, start in {"constant": 0.0, "gamma": 0.0, "longest": 0.0, "soonest": NEVER}.items():
            self.register_buffer(name, torch.full((members, 1, 1), start, dtype=torch.float64), stored)

    def observe(
        self, mean: Tensor, variance: Tensor, lengths: Tensor, terminals: Tensor, gamma: Tensor
    ) -> None:
        """Take in a rollout, with its rewards' `mean` and `variance` `[M]`. The first sets the constant."""
        first = self.longest == 0
        self.gamma.copy_(gamma[:, None, None].double().clamp(max=1 - 1e-6))
        self.longest.copy_(self.longest.maximum(lengths.amax((1, 2), keepdim=True)))
        ends = lengths.masked_fill(~terminals, NEVER)
        self.soonest.copy_(self.soonest.minimum(ends.amin((1, 2), keepdim=True)))
        # Where rewards are all equal, or episodes end at different times, the constant is the task.
        size = mean.abs() / variance.sqrt()
        dwarfs = (size > DWARFING) & (size < ROUNDING)
        taken = first & (self.longest <= self.soonest) & dwarfs[:, None, None]
        self.constant.copy_(torch.where(taken, mean[:, None, None], self.constant))

    def total(self, steps: Tensor) -> Tensor:
        """The constant's discounted sum over this many steps."""
        return self.constant * (1 - self.gamma**steps) / (1 - self.gamma)

    def value(self, taken: Tensor) -> Tensor:
        """Its sum over what is left after `taken` steps: to the end, if all episodes end at one length."""
        end = self.soonest.masked_fill(self.longest > self.soonest, NEVER)
        return self.total((end - taken).clamp(min=0))

    def remove(self, rewards: Tensor, lengths: Tensor, terminals: Tensor) -> Tensor:
        """The rewards less the constant. An early termination also loses all that was still to come."""
        return (rewards + self.gamma * self.value(lengths) * ~terminals - self.value(lengths - 1)).float()
