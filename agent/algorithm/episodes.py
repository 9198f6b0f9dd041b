"""Sums along episodes, which run across rollouts: the returns to log, and the scale of rewards."""

import torch
from torch import Tensor, nn


class Episodes(nn.Module):
    so_far: Tensor  # [M, 4, N]: length, return, discounted return, and the return discounted backwards
    ended: Tensor  # [M, 4]: how many have ended, and their total return, discounted return and length

    def __init__(self, gamma: Tensor, train_gamma: Tensor, num_envs: int) -> None:
        super().__init__()
        self.gamma = gamma.double()[:, None]
        self.train_gamma = train_gamma[:, None]
        self.register_buffer("so_far", self.gamma.new_zeros(len(gamma), 4, num_envs))
        self.register_buffer("ended", self.gamma.new_zeros(len(gamma), 4))

    def record(self, rewards: Tensor, starts: Tensor, ended: Tensor) -> tuple[Tensor, Tensor]:
        """Take in one step, all `[M, N]`. Returns the lengths, and the rewards discounted backwards."""
        length, total, discounted, recent = self.so_far.masked_fill(starts[:, None], 0).unbind(1)
        discounted = discounted + self.gamma**length * rewards
        length, total, recent = length + 1, total + rewards, self.train_gamma * recent + rewards
        self.so_far.copy_(torch.stack([length, total, discounted, recent], 1))
        results = torch.stack([torch.ones_like(total), total, discounted, length], 1)
        self.ended.add_((results * ended[:, None]).sum(2))
        return length, recent
