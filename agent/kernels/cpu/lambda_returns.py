"""λ-returns on the CPU: one job per member walks backwards through time."""

import torch

from ..returns import LambdaReturns
from .launch import Kernel, threads_for
from .simd import Flags, Floats


@Kernel
def _walk(
    member: int,
    traces: Floats,
    steps: int,
    environments: int,
    heads: int,
    rewards: Floats,
    values: Floats,
    next_values: Floats,
    terminated: Flags,
    truncated: Flags,
    gamma: Floats,
    lambdas: Floats,
    gae_lambda: Floats,
    targets: Floats,
    advantages: Floats,
) -> None:
    discount = gamma[member]
    for step in range(steps - 1, -1, -1):
        for environment in range(environments):
            row = (member * steps + step) * environments + environment
            cut = step == steps - 1 or terminated[row] != 0 or truncated[row] != 0
            # The last trace is the actor's: head 0 again, with its own λ.
            for trace in range(heads + 1):
                actor = trace == heads
                cell, slot = row * heads + (0 if actor else trace), environment * (heads + 1) + trace
                total = rewards[row] if terminated[row] else rewards[row] + discount * next_values[cell]
                total -= values[cell]
                if not cut:
                    decay = gae_lambda[member] if actor else lambdas[member * heads + trace]
                    total += discount * decay * traces[slot]
                traces[slot] = total
                if actor:
                    advantages[row] = total
                else:
                    targets[cell] = total + values[cell]


def _launch(members: int, steps: int, environments: int, heads: int, *tensors: torch.Tensor) -> None:
    traces = environments * (heads + 1)
    # A scalar step takes about as long as 32 vectorised multiply-adds.
    threads = threads_for(32 * members * steps * traces)
    _walk.launch(members, threads, traces, steps, environments, heads, *tensors)


def build(device: torch.device) -> LambdaReturns:
    return LambdaReturns(device, _launch)
