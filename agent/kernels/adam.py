"""What the compiled Adam steps share: their checked arguments."""

from collections.abc import Callable

import torch
from torch import Tensor

from .arguments import dense
from .reference import AdamState


def move(
    launch: Callable[..., None],
    adam: AdamState,
    rates: Tensor,
    max_norms: Tensor,
    betas: tuple[float, float],
    epsilon: float,
) -> Tensor:
    """The second pass, once the gradients have been measured. Returns their norms."""
    rates, max_norms = (
        dense(name, tensor, adam.frozen.shape, torch.float32, adam.weights.device)
        for name, tensor in (("rates", rates), ("max_norms", max_norms))
    )
    norms = torch.empty_like(rates)
    launch(*map(float, (*betas, epsilon)), *adam, rates, max_norms, norms)
    return norms
