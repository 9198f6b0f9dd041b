"""Adam with gradient clipping, in which members share nothing."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .. import kernels
from ..kernels.reference import AdamState

BETAS = (0.9, 0.999)
EPSILON = 1e-5


class Adam(nn.Module):
    """Unlike `torch.optim.Adam`, each member has its own rate and clip, and a NaN stays with its member.

    The parameters become views of one `[M, P]` tensor, so a step is a few operations however many there are.
    """

    first_moment: Tensor
    second_moment: Tensor
    steps: Tensor
    frozen: Tensor

    def __init__(self, parameters: Sequence[nn.Parameter]) -> None:
        super().__init__()
        self.weights = torch.cat([each.detach().reshape(len(each), -1) for each in parameters], 1)
        views = self.weights.split([parameter[0].numel() for parameter in parameters], 1)
        for parameter, view in zip(parameters, views, strict=True):
            parameter.data = view.view(parameter.shape)
        self.register_buffer("first_moment", torch.zeros_like(self.weights))
        self.register_buffer("second_moment", torch.zeros_like(self.weights))
        self.register_buffer("steps", self.weights.new_zeros(len(self.weights), dtype=torch.float64))
        self.register_buffer("frozen", self.weights.new_zeros(len(self.weights), dtype=torch.bool))

    def step(self, gradients: Sequence[Tensor], rates: Tensor, max_norms: Tensor) -> Tensor:
        """Returns the norms before clipping. All three are `[M]`, and a limit of 0 stands for none."""
        self.steps.add_(rates != 0)  # a member with a rate of 0 skips the step
        state = AdamState(self.weights, self.first_moment, self.second_moment, self.steps, self.frozen)
        max_norms = max_norms.masked_fill(max_norms == 0, torch.inf)
        return kernels.active().adam_step(state, gradients, rates, max_norms, BETAS, EPSILON)
