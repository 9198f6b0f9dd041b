"""Chooses an implementation of each kernel for a device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from agent.kernels import reference


@dataclass(frozen=True)
class Kernels:
    """The implementations in use. Their twins in `reference` document the arguments."""

    lambda_returns: Callable[..., tuple[Tensor, Tensor]]
    gru_scan: Callable[..., Tensor]
    summary: str
    fallbacks: tuple[str, ...]


def select_kernels(
    device: torch.device, choice: Literal["auto", "compiled", "reference"] = "auto"
) -> Kernels:
    return Kernels(
        reference.lambda_returns, reference.gru_scan, "λ-returns: plain torch; GRU scan: plain torch", ()
    )
