"""Indexing by tensors, each member with its own indices. A replay could not repeat `tensor[:, step]`."""

from typing import Any

from torch import Tensor


def take(tensor: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The entries `indices [M, k]` along an axis of `tensor [M, ...]`."""
    return tensor.gather(axis, _spread(indices, tensor, axis))


def put(tensor: Tensor, indices: Tensor, values: Tensor, axis: int) -> None:
    """Write `values` where `take` would read."""
    tensor.scatter_(axis, _spread(indices, tensor, axis), values)


def write_at(time: Tensor, buffers: Any, **values: Tensor | None) -> None:
    """Write each value `[M, ...]` at `time [M]` of the buffer `[M, T, ...]` of its name, if there is one."""
    for name, value in values.items():
        buffer = getattr(buffers, name)
        if buffer is not None and value is not None:
            put(buffer, time[:, None], value[:, None], axis=1)


def _spread(indices: Tensor, like: Tensor, axis: int) -> Tensor:
    lone, shape = [1] * like.ndim, list(like.shape)
    lone[0], lone[axis] = indices.shape
    shape[axis] = indices.shape[1]
    return indices.view(lone).expand(shape)
