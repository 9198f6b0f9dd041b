"""Chooses a task's batch for a device. A GPU's kernel must first play as the CPU's does."""

import warnings

import numpy as np
import torch

from .batched import CopyingBatch, CpuBatch, TaskBatch
from .task import Task


class MismatchError(RuntimeError):
    """A kernel ran, but not as the CPU's does."""


def check_against_cpu(batch: TaskBatch, task: Task, steps: int = 64) -> None:
    """Play the same random episodes on `batch` and on the CPU, and raise at the first difference."""
    members, num_envs = batch._shape
    reference = CpuBatch(task, members, num_envs)

    def compare(when: str) -> None:
        expected = reference.state_dict()
        for name, tensor in batch.state_dict().items():
            if not torch.equal(tensor, expected[name]):
                raise MismatchError(f"its {name} differ from the CPU's {when}")

    seeds = np.arange(members * num_envs).reshape(members, num_envs).tolist()
    script = np.random.default_rng(0).integers(task.layout.choices[0], size=(steps, members, num_envs, 1))
    device = batch.reset(seeds).reward.device
    reference.reset(seeds)
    compare("after the reset")
    for step, actions in enumerate(torch.from_numpy(script), 1):
        batch.step(actions.to(device))
        reference.step(actions)
        compare(f"at step {step}")


def make_batch(task: Task, members: int, num_envs: int, device: torch.device) -> TaskBatch:
    if device.type == "cpu":
        return CpuBatch(task, members, num_envs)
    try:
        from .cuda import CudaBatch

        # More environments than one block has threads. This also compiles, before any graph is captured.
        check_against_cpu(CudaBatch(task, 3, 13, device), task)
        return CudaBatch(task, members, num_envs, device)
    except Exception as error:  # Imports, drivers and compilers each fail in their own way.
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        cure = (
            "This is a fault in the kernel or its compiler: please report it."
            if isinstance(error, MismatchError)
            else "The kernel needs the `cuda` extra, or `cuda12` with a CUDA 12 build of torch."
        )
        warnings.warn(
            f"The {task.rules.name} kernel cannot run on {device} ({cause}). The environments will step on "
            f"the CPU, with copies at every step, which is much slower. {cure}",
            RuntimeWarning,
            stacklevel=3,
        )
        return CopyingBatch(task, members, num_envs, device)
