"""A task's rules compiled for the GPU: one thread per environment, launched on torch's current stream."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba import cuda
from torch import Tensor

from ..compile_cache import compile_cached
from .batched import TaskBatch
from .kernel import Kernel, build_kernel
from .rules import RULE_FUNCTIONS, Rules, rule
from .task import Task

# One warp per block spreads a few hundred environments over as many multiprocessors as possible.
_THREADS = 32


@rule
def _own_slot() -> tuple[int, int]:
    return cuda.grid(1), cuda.gridsize(1)  # type: ignore[call-arg]


@functools.cache
def _offer_to_cuda(function: Callable[..., Any]) -> None:
    from numba.cuda.extending import register_jitable  # type: ignore[attr-defined]

    register_jitable(function)


def cuda_source(rules: Rules) -> Kernel:
    """The kernel, ready for `cuda.jit` or `cuda.compile_ptx`."""
    # numba-cuda 0.30 looks this name up when it first compiles, and NumPy 2.5 has dropped it.
    vars(np).setdefault("row_stack", np.vstack)
    for function in RULE_FUNCTIONS:
        _offer_to_cuda(function)
    return build_kernel(rules, _own_slot)


@functools.cache
def _cuda_kernel(rules: Rules) -> Any:
    return compile_cached(cuda.jit, cuda_source(rules))


class CudaBatch(TaskBatch):
    capturable = True

    def __init__(self, task: Task, members: int, num_envs: int, device: torch.device) -> None:
        super().__init__(task, members, num_envs, device)
        self._device = self._slots.states.device
        cuda.select_device(self._device.index)
        self._kernel = _cuda_kernel(task.rules)
        self._blocks = -(-members * num_envs // _THREADS)
        self._launchers: dict[int, Kernel] = {}
        constants = (torch.from_numpy(array).to(device) for array in (task.settings, task.tables))
        views = (cuda.as_cuda_array(tensor, sync=False) for tensor in (*constants, *self._slots))
        self._arguments = (int(task.max_steps), *views)

    def _launcher(self) -> Kernel:
        stream = torch.cuda.current_stream(self._device).cuda_stream
        if stream not in self._launchers:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", message=".*Grid size")  # A small grid is the normal case.
                self._launchers[stream] = self._kernel[self._blocks, _THREADS, cuda.external_stream(stream)]
        return self._launchers[stream]

    def _run(self, mode: int, actions: Tensor) -> None:
        flat = actions.to(self._device, torch.int64).contiguous().view(-1)
        self._launcher()(mode, cuda.as_cuda_array(flat, sync=False), *self._arguments)
