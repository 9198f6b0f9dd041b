"""The settings that change during a run: the learning rate and the exploration bonus."""

import torch
from torch import Tensor, nn

from .settings import Settings

# The change in the logarithm of the entropy bonus's weight, per update and unit of error.
STEERING = 0.2
ENTROPY_COEF_RANGE = (1e-4, 10.0)


class Schedules(nn.Module):
    steered: Tensor  # [M], the factor on the entropy bonus
    within_kl: Tensor  # bool [M], whether this update may go on

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings, self.config = settings, settings.config
        self.first_lr, self.first_entropy_coef = settings.lr.clone(), settings.entropy_coef.clone()
        self.register_buffer("steered", torch.ones_like(settings.lr))
        self.register_buffer("within_kl", torch.ones_like(settings.lr, dtype=torch.bool))

    def begin(self, updates: int) -> None:
        """Before each update."""
        config, settings = self.config, self.settings
        progress = updates / config.updates
        settings.updates.fill_(updates)
        settings.progress.fill_(progress)
        settings.lr.copy_(self.first_lr * (1 - progress if config.anneal_lr else 1))
        if config.entropy_target:
            settings.entropy_coef.copy_(self.first_entropy_coef * self.steered)
        elif config.anneal_entropy:
            settings.entropy_coef.copy_(self.first_entropy_coef * (1 - progress))
        self.within_kl.fill_(True)

    def rates(self, kl: Tensor) -> Tensor:
        """The learning rates for a minibatch: zero, which skips it, once a policy has moved far enough."""
        if self.config.target_kl is None:
            return self.settings.lr
        self.within_kl.logical_and_(kl <= 1.5 * self.settings.target_kl)
        return self.settings.lr * self.within_kl

    def steer(self, share: Tensor) -> None:
        """Move the entropy bonus so that entropy's `share [M]` of its maximum follows its target."""
        error = (self._entropy_target() - share).nan_to_num()
        weights = self.first_entropy_coef * self.steered * (STEERING * error).exp()
        self.steered.copy_(weights.clamp(*ENTROPY_COEF_RANGE) / self.first_entropy_coef)

    def _entropy_target(self) -> Tensor:
        """On the line through the target's points, which are spread evenly over the run."""
        points = self.settings.entropy_target
        segments = points.shape[1] - 1
        position = self.settings.progress[:, None] * segments
        passed = (position - torch.arange(segments, device=points.device)).clamp(0, 1)
        return points[:, 0] + (points.diff() * passed).sum(1)
