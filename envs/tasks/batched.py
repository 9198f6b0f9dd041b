"""A task as a `Batch`: one compiled call steps every environment, writing its tensors in place."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..batch import Batch, Step, TrueState
from ..errors import UsageError
from .cpu import Stepper
from .kernel import RESET, STEP_AND_RESET, Slots, allocate
from .rules import STREAM
from .task import Task


class TaskBatch(Batch):
    """The tensors of M × N environments, on any device. Subclasses supply the kernel."""

    def __init__(self, task: Task, members: int, num_envs: int, device: torch.device) -> None:
        self.layout = task.layout
        self._shape = (members, num_envs)
        self._slots = Slots(
            *(torch.from_numpy(array).to(device) for array in allocate(task, members * num_envs))
        )
        *outputs, mask = (tensor.unflatten(0, self._shape) for tensor in self._slots[1:])
        self._step = Step._make([*outputs, mask if task.layout.masked else None])

    def _run(self, mode: int, actions: Tensor) -> None:
        raise NotImplementedError

    def reset(self, seeds: Sequence[Sequence[int]]) -> Step:
        streams = torch.from_numpy(np.array(seeds, dtype=np.int64))
        if streams.shape != self._shape:
            raise ValueError(f"Expected seeds of shape {self._shape}, got {tuple(streams.shape)}.")
        self._slots.states[:, STREAM] = streams.flatten()
        self._run(RESET, self._slots.states.new_zeros((*self._shape, 1)))
        return self._step

    def step(self, actions: Tensor) -> Step:
        if actions.shape != (*self._shape, 1):
            raise ValueError(f"Expected actions of shape {(*self._shape, 1)}, got {tuple(actions.shape)}.")
        self._run(STEP_AND_RESET, actions)
        return self._step

    def state_dict(self) -> dict[str, Any]:
        return {name: tensor.to("cpu", copy=True) for name, tensor in self._slots._asdict().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        tensors = self._slots._asdict()
        if any(name not in state or state[name].shape != tensor.shape for name, tensor in tensors.items()):
            raise UsageError("The saved environments are of another task, or differ in number.")
        for name, tensor in tensors.items():
            tensor.copy_(state[name])


class CpuBatch(TaskBatch):
    capturable = True

    def __init__(self, task: Task, members: int, num_envs: int) -> None:
        super().__init__(task, members, num_envs, torch.device("cpu"))
        self._stepper = Stepper(task, Slots(*(tensor.numpy() for tensor in self._slots)))

    def _run(self, mode: int, actions: Tensor) -> None:
        self._stepper.actions[:] = actions.numpy().ravel()
        self._stepper(mode)

    def step_in_c(self, actions: Tensor) -> tuple[int, tuple[int, ...]]:
        """For dense int64 actions: a function and arguments, with which `f(member, 0, *arguments)` steps."""
        stepper = self._stepper
        return stepper.function, (self._shape[1], STEP_AND_RESET, actions.data_ptr(), *stepper.addresses[1:])


class CopyingBatch(TaskBatch):
    """Tensors on a device whose kernel is not available: every step travels to the CPU and back."""

    def __init__(self, task: Task, members: int, num_envs: int, device: torch.device) -> None:
        super().__init__(task, members, num_envs, device)
        self._host = CpuBatch(task, members, num_envs)

    def _run(self, mode: int, actions: Tensor) -> None:
        self._host._slots.states.copy_(self._slots.states)
        self._host._run(mode, actions.cpu())
        for tensor, result in zip(self._slots, self._host._slots, strict=True):
            tensor.copy_(result)


class RevealingBatch(Batch):
    """Steps a second batch that observes the true state. Equal seeds and actions give equal episodes."""

    def __init__(self, seen: TaskBatch, revealed: TaskBatch, parts: dict[str, tuple[int, ...]]) -> None:
        self._seen, self._revealed, self.layout = seen, revealed, seen.layout
        self.capturable = seen.capturable and revealed.capturable
        self.true_state = TrueState(revealed._step.observation, revealed._step.successor, parts)

    def reset(self, seeds: Sequence[Sequence[int]]) -> Step:
        self._revealed.reset(seeds)
        return self._seen.reset(seeds)

    def step(self, actions: Tensor) -> Step:
        self._revealed.step(actions)
        return self._seen.step(actions)

    def state_dict(self) -> dict[str, Any]:
        revealed = {f"true_{name}": tensor for name, tensor in self._revealed.state_dict().items()}
        return self._seen.state_dict() | revealed

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "true_states" not in state:
            raise UsageError("The saved environments come without their true state.")
        self._seen.load_state_dict(state)
        self._revealed.load_state_dict({name: state[f"true_{name}"] for name in Slots._fields})
