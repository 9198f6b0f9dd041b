"""What the compiled λ-returns share: checks, layout and allocation."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .arguments import dense


@dataclass(frozen=True)
class LambdaReturns:
    """`reference.lambda_returns` on dense float32 tensors, by one call of `launch`.

    `launch` takes M, T, N and K, then the eight inputs and the two outputs.
    """

    device: torch.device
    launch: Callable[..., None]

    def __call__(
        self,
        rewards: Tensor,
        values: Tensor,
        next_values: Tensor,
        terminated: Tensor,
        truncated: Tensor,
        gamma: Tensor,
        lambdas: Tensor,
        gae_lambda: Tensor,
    ) -> tuple[Tensor, Tensor]:
        if values.dim() != 4 or values.shape[3] == 0:
            raise ValueError(f"values must be [M, T, N, K] with at least one head, not {list(values.shape)}")
        members, steps, environments, heads = shape = values.shape
        per_step, device = (members, steps, environments), self.device
        inputs = (
            dense("rewards", rewards, per_step, torch.float32, device),
            dense("values", values, shape, torch.float32, device),
            dense("next_values", next_values, shape, torch.float32, device),
            dense("terminated", terminated, per_step, torch.bool, device),
            dense("truncated", truncated, per_step, torch.bool, device),
            dense("gamma", gamma, (members,), torch.float32, device),
            dense("lambdas", lambdas, (members, heads), torch.float32, device),
            dense("gae_lambda", gae_lambda, (members,), torch.float32, device),
        )
        outputs = values.new_empty(shape), values.new_empty(per_step)
        if values.numel():
            self.launch(*shape, *inputs, *outputs)
        return outputs
