"""Running statistics of observations and returns, kept per member."""

import torch
from torch import Tensor, nn

CLIP = 10.0
EPSILON = 1e-8
ADVANTAGE_DECAY = 0.95  # per rollout


class Moments(nn.Module):
    """The mean and variance of everything seen so far, in float64 so that long runs keep counting."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, members: int, size: int, prior: float = 0.0) -> None:
        """A `prior` counts as that many samples of N(0, 1), and would swamp numbers that are far from 0."""
        super().__init__()
        self.register_buffer("count", torch.full((members, 1, 1), prior, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(members, 1, size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(members, 1, size, dtype=torch.float64))

    def update(self, samples: Tensor) -> None:
        """Take in `[M, B, size]` samples."""
        self.count += samples.shape[1]
        before = samples - self.mean
        self.mean += before.sum(1, keepdim=True) / self.count
        # Welford's update, which holds for a batch too.
        spread = (before * (samples - self.mean)).sum(1, keepdim=True)
        self.variance += (spread - samples.shape[1] * self.variance) / self.count

    def cover(self, deviations: Tensor) -> None:
        """Raise the variance until these `[M, B, size]` would be standardised to within ±CLIP."""
        largest = deviations.abs().amax(1, keepdim=True).double()
        self.variance.copy_(self.variance.maximum((largest / CLIP).square()))

    def scale(self) -> Tensor:
        """1 / deviation. An input that has never moved gets 0, as training says nothing about it."""
        return (self.variance + EPSILON).rsqrt() * (self.variance > 0)

    def standardize(self, samples: Tensor) -> Tensor:
        return ((samples - self.mean) * self.scale()).float().clamp_(-CLIP, CLIP)

    def binary(self) -> Tensor:
        """Which inputs have been 0 and 1, and nothing else."""
        return (self.variance + self.mean.square() - self.mean).abs() < 1e-9 * (self.variance > 0)

    def summable(self, samples: Tensor, standardized: Tensor) -> Tensor:
        """In a form whose sum drowns no rare event. Inputs that are 0 or 1 count, and others are centred."""
        usually_one = (self.mean > 0.9).float()
        return torch.where(self.binary(), samples - usually_one, standardized)


class ChannelMoments(Moments):
    """Of flat images `[M, B, channels * pixels]`, for each channel."""

    def update(self, samples: Tensor) -> None:
        pixels = samples.unflatten(-1, (self.mean.shape[-1], -1)).mT.flatten(1, 2)
        super().update(pixels)
        # Clipping would make the few lit pixels of a sparse image all alike.
        self.cover(pixels - self.mean.float())

    def standardize(self, samples: Tensor) -> Tensor:
        planes = samples.unflatten(-1, (self.mean.shape[-1], -1))
        mean, scale = self.mean.float()[..., None], self.scale().float()[..., None]
        return ((planes - mean) * scale).clamp_(-10 * CLIP, 10 * CLIP).flatten(-2)


class RewardScale(Moments):
    """The unit of rewards and values: the deviation of the discounted return, or 1 while none is recorded."""

    def __init__(self, members: int) -> None:
        super().__init__(members, 1, prior=1e-4)

    def observe(self, returns: Tensor, rewards: Tensor) -> None:
        """Take in a rollout's, each `[M, T, N]`. A rare reward raises the unit until it is within ±CLIP."""
        self.update(returns.flatten(1)[..., None])
        self.cover(rewards.flatten(1)[..., None])

    def unit(self) -> Tensor:
        """`[M, 1, 1]`. The floor keeps a constant return from being blown up without limit."""
        return (self.variance.maximum(0.01 * self.mean.square()) + EPSILON).sqrt().float()


class AdvantageScale(nn.Module):
    """The deviation of the advantages in the last rollouts.

    A minibatch's own would shrink a rare large cost whenever it occurs, and so make the policy reckless.
    """

    sums: Tensor  # [M, 2]: of the rollouts' variances and of 1, both fading

    def __init__(self, members: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(members, 2))

    def observe(self, variance: Tensor) -> None:
        self.sums.copy_(ADVANTAGE_DECAY * self.sums + torch.stack([variance, torch.ones_like(variance)], 1))

    def unit(self) -> Tensor:
        """`[M, 1]`."""
        return (self.sums[:, :1] / self.sums[:, 1:]).sqrt()
