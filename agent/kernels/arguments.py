"""Compiled kernels read raw memory, so every tensor is checked before its address is taken."""

import struct
from collections.abc import Callable

import torch
from torch import Tensor

from .reference import AdamState
from .replay.recording import note

CPU = torch.device("cpu")


def dense(
    name: str, tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    """The tensor in row-major order, copied only if it is laid out otherwise."""
    require(name, tensor, shape, dtype, device)
    return tensor.contiguous()


def dense_per_member(name: str, tensor: Tensor, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """As `dense` for float32 vectors or matrices, but the members may lie any distance apart."""
    require(name, tensor, shape, torch.float32, device)
    return tensor if tensor.stride()[1:] == (*shape[2:], 1) else tensor.contiguous()


def require(
    name: str, tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> None:
    if tensor.shape != shape or tensor.dtype is not dtype or tensor.device != device:
        raise ValueError(
            f"{name} must be {dtype} {list(shape)} on {device}, "
            f"not {tensor.dtype} {list(tensor.shape)} on {tensor.device}"
        )
    if tensor.is_cpu:
        note(tensor)


def word(argument: Tensor | float | None) -> int:
    """A kernel's argument as 64 bits: a tensor's address, 0 for None, or a double's bits for a float."""
    if isinstance(argument, Tensor):
        return argument.data_ptr()
    if isinstance(argument, float):
        return struct.unpack("q", struct.pack("d", argument))[0]
    return int(argument or 0)


def adam_move(
    launch: Callable[..., None],
    adam: AdamState,
    rates: Tensor,
    max_norms: Tensor,
    betas: tuple[float, float],
    epsilon: float,
) -> Tensor:
    """Adam's second pass, once the gradients have been measured. Returns their norms."""
    rates, max_norms = (
        dense(name, tensor, adam.frozen.shape, torch.float32, adam.weights.device)
        for name, tensor in (("rates", rates), ("max_norms", max_norms))
    )
    norms = torch.empty_like(rates)
    launch(*map(float, (*betas, epsilon)), *adam, rates, max_norms, norms)
    return norms
