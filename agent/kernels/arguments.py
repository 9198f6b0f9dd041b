"""Compiled kernels read raw memory, so every tensor is checked before its address is taken."""

import torch
from torch import Tensor


def dense(
    name: str, tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    """The tensor in row-major order, copied only if it is laid out otherwise."""
    if tensor.shape != shape or tensor.dtype is not dtype or tensor.device != device:
        raise _mismatch(name, tensor, shape, dtype, device)
    return tensor.contiguous()


def dense_per_member(name: str, tensor: Tensor, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """As `dense` for float32 vectors or matrices, but the members may lie any distance apart."""
    if tensor.shape != shape or tensor.dtype is not torch.float32 or tensor.device != device:
        raise _mismatch(name, tensor, shape, torch.float32, device)
    return tensor if tensor.stride()[1:] == (*shape[2:], 1) else tensor.contiguous()


def _mismatch(
    name: str, tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> ValueError:
    return ValueError(
        f"{name} must be {dtype} {list(shape)} on {device}, "
        f"not {tensor.dtype} {list(tensor.shape)} on {tensor.device}"
    )
