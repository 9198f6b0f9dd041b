"""Encoders and decoders for whole batches of tensors, on any device and with no wait for the host."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from .actions import ActionDecoder
from .contract import ContractError
from .masks import flat_mask
from .observations import ObservationEncoder

_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)


def as_tensor(value: Any, device: torch.device) -> Tensor:
    if isinstance(value, Tensor):
        # torch has no arithmetic for its wider unsigned types.
        return value.detach().to(device, torch.int64 if value.dtype in _UNSIGNED else None)
    array = np.array(value)  # a copy, since torch refuses arrays that are read-only or reversed
    return torch.from_numpy(array.astype(np.int64) if array.dtype.char in "HIL" else array).to(device)


class _FieldEncoder(nn.Module):
    low: Tensor
    range: Tensor
    offsets: Tensor
    codes: Tensor

    def __init__(self, field: Any) -> None:
        super().__init__()
        self.field, space = field, field.space
        self.categorical = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        constants = {name: getattr(field, name) for name in ("low", "range", "codes") if hasattr(field, name)}
        if self.categorical:
            counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
            starts = np.ravel(space.start).astype(np.int64)
            constants = {"low": starts, "range": counts, "offsets": counts.cumsum() - counts}
        if getattr(field, "origin", None) is not None:
            wide = np.int64 if space.dtype.kind in "iu" else np.promote_types(space.dtype, np.float32)
            constants = {"low": field.origin.astype(wide)}
        for name, constant in constants.items():
            self.register_buffer(name, torch.tensor(constant), persistent=False)

    def forward(self, value: Tensor) -> Tensor:
        field = self.field
        if not value.ndim or value.shape[1:] != field.shape:
            raise ContractError(f"{field.name} has shape {tuple(value.shape)}, not a batch of {field.shape}")
        count = value.shape[0]
        if self.categorical:
            flat = value.reshape(count, -1)
            index = (flat.long() - self.low).clamp(min=0).minimum(self.range - 1)
            ones = torch.where(index + self.low == flat, 1.0, torch.nan)
            return ones.new_zeros(count, field.size).scatter(1, index + self.offsets, ones)
        value = (value if getattr(field, "origin", None) is None else value - self.low).float()
        if isinstance(field.space, spaces.MultiBinary):
            value = value.where((value == 0) | (value == 1), torch.nan)
        if hasattr(field, "planes"):
            value = (value.permute(0, *(axis + 1 for axis in field.axes)) - self.low)[:, None]
            marks = [(value == self.codes).float()] if len(field.codes) else []
            value = torch.cat([value / self.range, *marks], 1)
            value = torch.where(value.isfinite(), value.clamp(0, 1), value) if field.clipped else value
        return value.reshape(count, field.size)


class TensorEncoder(nn.Module):
    """`ObservationEncoder` for a batch, to float32 `[B, D]`. A category outside its space gives NaN."""

    def __init__(self, encoder: ObservationEncoder) -> None:
        super().__init__()
        self.fields: Any = nn.ModuleList(map(_FieldEncoder, encoder.fields))
        self.anchor: Tensor
        self.register_buffer("anchor", torch.zeros(()), persistent=False)

    def forward(self, observations: Any) -> Tensor:
        parts = []
        for encode in self.fields:
            value = observations
            try:
                for key in encode.field.path:
                    value = value[key]
                value = as_tensor(value, self.anchor.device)
            except (LookupError, TypeError, ValueError) as error:
                raise ContractError(f"{encode.field.name} is missing or malformed ({error!r})") from None
            parts.append(encode(value))
        return torch.cat(parts, 1)


class TensorDecoder(nn.Module):
    """`ActionDecoder.decode` for a batch: from `[B, action_size]` to `[B, *space.shape]`."""

    starts: Tensor
    centre: Tensor
    radius: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, decoder: ActionDecoder) -> None:
        super().__init__()
        self.shape, self.continuous = decoder.space.shape or (), decoder.continuous
        self.dtype = torch.from_numpy(np.zeros(0, decoder.space.dtype)).dtype
        for name in ("centre", "radius", "low", "high") if self.continuous else ("starts",):
            constant = np.asarray(getattr(decoder, name), np.float64 if self.continuous else np.int64)
            self.register_buffer(name, torch.tensor(constant), persistent=False)

    def forward(self, actions: Tensor) -> Tensor:
        if self.continuous:
            values = (self.centre + self.radius * actions).maximum(self.low).minimum(self.high)
            values = values if self.dtype.is_floating_point else values.round()
        else:
            values = actions + self.starts
        return values.to(self.dtype).reshape(actions.shape[0], *self.shape)


def by_slot(value: Any) -> bool:
    """Whether it has an object, or None, for each environment, as opposed to being arrays of all."""
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object)


def batch_mask(mask: Any, decoder: ActionDecoder, device: torch.device) -> Tensor:
    """`ActionDecoder.write_mask` for a batch: bool `[B, sum(choices)]`."""
    size = sum(decoder.choices)
    if by_slot(mask):
        rows = [None if row is None else flat_mask(row) for row in mask]
        blank = next(np.zeros_like(row) for row in rows if row is not None)
        mask = np.stack([blank if row is None else row for row in rows])
    parts = [as_tensor(part, device) for part in (mask if isinstance(mask, tuple) else [mask])]
    flat = torch.cat([part.flatten(1) for part in parts], 1)
    if isinstance(decoder.space, spaces.MultiBinary) and 2 * flat.shape[1] == size:
        flat = torch.stack([flat != 1, flat != 0], 2).flatten(1)
    if flat.shape[1] != size:
        raise ContractError(f"the action mask has {flat.shape[1]} entries for each observation, not {size}")
    return flat.bool()
