"""What all batches of Gymnasium environments share: seeds, the true state, and totals of their `info`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from .batch import Batch, InfoTotals, Step, TrueState
from .global_streams import global_streams
from .infos import state_size
from .probes import Probe

MAX_KEYS = 100  # of `info`: keys may be made up as an environment goes, and each becomes a chart


class GymBatch(Batch):
    def __init__(
        self, found: Probe, shape: tuple[int, int], device: torch.device, info_device: torch.device
    ) -> None:
        self.layout, self.shape, self.device = found.layout, shape, device
        current, successor = torch.zeros(2, *shape, state_size(found.state_parts), device=device)
        self.true_state = TrueState(current, successor, found.state_parts) if found.state_key else None
        self._info_device = info_device
        self._tables: dict[str, Tensor] = {}

    def reset(self, seeds: Sequence[Sequence[int]]) -> Step:
        self._tables.clear()
        # Many environments pass their seed on to code that takes only 31 or 32 bits.
        return self._reset([seed % 2**31 for row in seeds for seed in row])

    def take_info(self, first_episodes: bool = False) -> InfoTotals:
        totals = {}
        for key, table in self._tables.items():
            sums, counts = table[int(first_episodes)].to("cpu", copy=True).unflatten(1, self.shape)
            table.zero_()
            if counts.any():
                totals[key] = sums, counts
        return totals

    def close(self) -> None:
        self._opened.close()

    def _reset(self, seeds: list[int]) -> Step:
        raise NotImplementedError

    @contextmanager
    def _opening(self, seed: int) -> Iterator[ExitStack]:
        """The global streams are the batch's until it is closed, or fails to open."""
        with ExitStack() as stack:
            stack.enter_context(global_streams(seed))
            yield stack
            self._opened = stack.pop_all()

    def _table(self, key: str) -> Tensor | None:
        """`[2, 2, slots]` to add to: for all episodes and for first ones, the sums and the counts."""
        if key not in self._tables and len(self._tables) < MAX_KEYS:
            slots = self.shape[0] * self.shape[1]
            self._tables[key] = torch.zeros(2, 2, slots, dtype=torch.float64, device=self._info_device)
        return self._tables.get(key)

    def _show_state(self, current: Tensor, successor: Tensor) -> None:
        assert self.true_state
        self.true_state.current.copy_(current.unflatten(0, self.shape))
        self.true_state.successor.copy_(successor.unflatten(0, self.shape))
