"""A replayed function's mean over many arguments, with no Python between the calls."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from lambda_discrepancy.envs.errors import UsageError

from .indexing import put, take
from .replay import Replay, Stateful, packed, unpacked


class AveragingReplay(Replay):
    """`function` takes one tensor `[M, n]` and returns scalars."""

    def __init__(
        self,
        title: str,
        function: Callable[[Tensor], dict[str, Tensor]],
        state: Sequence[Stateful],
        **how: Any,
    ) -> None:
        super().__init__(title, self._call_next, [*state, self], **how)
        self.averaged, self.names = function, list[str]()
        self.index = torch.empty(0)  # [M, 1], of the next argument: a tensor, so one replay serves them all
        self.rows: dict[str, Tensor] = {}  # [M, arguments, scalars], by their shape
        self._namings: set[tuple[str, ...]] = set()

    def mean_over(self, arguments: Sequence[Tensor]) -> dict[str, Tensor]:
        if not len(self.index):
            self.index = arguments[0].new_zeros(len(arguments[0]), 1, dtype=torch.int64)
        totals, self._namings = [], set()
        for _, alike in groupby(arguments, Tensor.size):
            queue = torch.stack(list(alike), 1)
            self.index.zero_()
            self(queue, times=queue.shape[1])
            totals.append(self.rows[str((queue.shape[1], len(self.names)))].sum(1))
        return unpacked(self.names, sum(totals) / len(arguments))

    def _call_next(self, queue: Tensor) -> Tensor:
        self.names, row = packed(self.averaged(take(queue, self.index, axis=1)[:, 0]))
        self._namings.add(tuple(self.names))
        if len(self._namings) > 1:
            raise UsageError("every minibatch of an update must log the same scalars, in the same order.")
        if str(shape := (queue.shape[1], len(self.names))) not in self.rows:
            self.rows[str(shape)] = row.new_zeros(len(queue), *shape)
        put(self.rows[str(shape)], self.index, row[:, None], axis=1)
        self.index.add_(1)
        return row

    def state_dict(self) -> dict[str, Tensor]:
        return {"index": self.index, **self.rows}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, tensor in state.items():
            self.state_dict()[name].copy_(tensor)
