"""The config as the algorithm reads it."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..settings.config import GRID, Config


class Settings:
    """Every setting by its name. One in which members may differ is a tensor `[M]`, or `[M, K]` for a list.

    `Schedules` changes some of these tensors as the run goes on.
    """

    config: Config  # for the settings that all members share
    updates: Tensor  # [M], the count so far
    progress: Tensor  # [M], their share of the run

    def __init__(self, config: Config, device: torch.device) -> None:
        vars(self).update(vars(config), config=config)
        members = config.members()
        for name in GRID:
            if getattr(config, name) is not None:
                setattr(self, name, torch.tensor([getattr(each, name) for each in members], device=device))
        if config.train_gamma is None:
            self.train_gamma: Tensor = self.gamma.clone()
        self.updates, self.progress = torch.zeros_like(self.lr), torch.zeros_like(self.lr)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Tensor: ...
