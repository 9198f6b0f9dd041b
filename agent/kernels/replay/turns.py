"""A replayed function's mean over many arguments, with no Python between the calls."""

from collections.abc import Callable, Sequence
from itertools import groupby

import torch
from torch import Tensor

from lambda_discrepancy.envs.errors import UsageError

from .replay import Replay, Stateful, packed, unpacked


class InTurn:
    """`function` takes one tensor `[M, n]` and returns scalars. `replay` makes a `Replay`."""

    def __init__(
        self,
        replay: Callable[..., Replay],
        title: str,
        function: Callable[[Tensor], dict[str, Tensor]],
        state: Sequence[Stateful],
    ) -> None:
        self.function, self.replay = function, replay(title, self._take_turn, [*state, self])
        self.turn = torch.empty(0)
        self.names: list[str] = []
        self.rows: dict[str, Tensor] = {}  # [M, turns, scalars], by their shape
        self._namings: set[tuple[str, ...]] = set()

    def mean_over(self, arguments: Sequence[Tensor]) -> dict[str, Tensor]:
        if not len(self.turn):
            self.turn = arguments[0].new_zeros(len(arguments[0]), 1, 1, dtype=torch.int64)
        totals, self._namings = [], set()
        for _, alike in groupby(arguments, Tensor.size):
            queue = torch.stack(list(alike), 1)
            self.turn.zero_()
            self.replay(queue, times=queue.shape[1])
            totals.append(self.rows[str((queue.shape[1], len(self.names)))].sum(1))
        means: dict[str, Tensor] = unpacked(self.names, sum(totals) / len(arguments))
        return means

    def _take_turn(self, queue: Tensor) -> Tensor:
        """The turn is a tensor, so one replay serves them all."""
        members, count, width = queue.shape
        self.names, row = packed(self.function(queue.gather(1, self.turn.expand(-1, 1, width))[:, 0]))
        self._namings.add(tuple(self.names))
        if len(self._namings) > 1:
            raise UsageError("every minibatch of an update must log the same scalars, in the same order.")
        if str(shape := (count, len(self.names))) not in self.rows:
            self.rows[str(shape)] = row.new_zeros(members, *shape)
        self.rows[str(shape)].scatter_(1, self.turn.expand(-1, 1, shape[1]), row[:, None])
        self.turn.add_(1)
        return row

    def state_dict(self) -> dict[str, Tensor]:
        return {"turn": self.turn, **self.rows}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, tensor in state.items():
            self.state_dict()[name].copy_(tensor)
