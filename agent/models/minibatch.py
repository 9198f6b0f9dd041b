"""What auxiliary losses and cumulants see."""

from typing import NamedTuple

import torch
from torch import Tensor


class Minibatch(NamedTuple):
    """T steps of N environments. An environment's steps are in order, and may span several episodes."""

    outputs: Tensor  # [T, N, output_size], the core's; the only one with a gradient
    observations: Tensor  # [T, N, observation_size], standardised
    successors: Tensor  # [T, N, observation_size], where each action led, also at an episode's end
    actions: Tensor  # [T, N, action_size], one-hot where discrete
    rewards: Tensor  # [T, N], scaled, less any large constant
    starts: Tensor  # bool [T, N], at an episode's first step
    ends: Tensor  # bool [T, N], at its last


def without_idle_steps(batch: Minibatch, idle: Tensor) -> Minibatch:
    """Leave out the `idle [M, T, N]` steps, in which an environment only reset.

    A sequence keeps its length by beginning again, and the seam counts as an episode's end.
    """
    time = torch.arange(idle.shape[1], device=idle.device)[:, None]
    real = (~idle).sum(1, keepdim=True).clamp(min=1)
    times = idle.float().argsort(dim=1, stable=True).gather(1, time % real)
    kept = Minibatch(
        *(each.gather(1, (times if each.ndim == 3 else times[..., None]).expand_as(each)) for each in batch)
    )
    seam = (time % real == 0) & (time > 0)
    return kept._replace(starts=kept.starts | seam, ends=kept.ends | seam.roll(-1, 1))
