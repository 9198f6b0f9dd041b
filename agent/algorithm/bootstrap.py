"""The value of where each step led.

That is the next step's value, except after a truncation and after the rollout's last step. There the network
takes one more step, on the true successor, with the memory that it had before any reset.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ..kernels.replay.indexing import put, take
from ..models.network import Decision, Network
from ..settings.config import Config
from .rollout import Rollout


def needs_bootstrap(rollout: Rollout, config: Config) -> Tensor:
    """bool `[M, T, N]`: the steps after which the episode goes on, but the rollout does not show how."""
    needed = rollout.truncated & ~rollout.terminated
    if config.time_limit_terminal:
        needed = torch.zeros_like(needed)
    needed[:, -1] = True
    return needed


def bootstrap_times(rollout: Rollout, config: Config) -> Tensor:
    """`[M, k]`: each member's times with such a step, filled up with others so that k takes few values."""
    needed = needs_bootstrap(rollout, config).any(2)
    if needed.is_cpu or config.time_limit_terminal:
        most = 1 if config.time_limit_terminal else int(needed.sum(1).max())
        count = next(4**power for power in range(most) if 4**power >= most)
    else:
        count = config.rollout_steps  # as counting would make the host wait for the GPU
    return needed.float().topk(min(count, config.rollout_steps)).indices


class Bootstrap:
    def __init__(self, network: Network, rollout: Rollout, config: Config, times: Tensor) -> None:
        self.times, self.outputs = times, rollout.decisions.outputs
        self.needed = self._at_times(needs_bootstrap(rollout, config))
        decision = Decision(*(self._at_times(each).flatten(1, 2) for each in rollout.decisions))
        carry = network.next_carry(decision, ended=torch.zeros_like(self.needed.flatten(1)))
        *_, outputs = network.perceive(self._at_times(rollout.successors).flatten(1, 2), carry)
        self.next_outputs = outputs.unflatten(1, self.needed.shape[1:])

    def values(self, heads: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """The heads' values at each step and after it, each `[M, T, N, ...]`."""
        values = heads(self.outputs)
        return values, self._next_values(values, heads(self.next_outputs))

    def privileged_values(self, critic: Callable[..., Tensor], rollout: Rollout) -> tuple[Tensor, Tensor]:
        assert rollout.next_states is not None
        values = critic(self.outputs, rollout.states)
        return values, self._next_values(
            values, critic(self.next_outputs, self._at_times(rollout.next_states))
        )

    def _next_values(self, values: Tensor, bootstrapped: Tensor) -> Tensor:
        next_values = torch.cat([values[:, 1:], values[:, -1:]], 1)
        needed = self.needed.view(*self.needed.shape, *(1,) * (values.ndim - 3))
        put(next_values, self.times, torch.where(needed, bootstrapped, self._at_times(next_values)), axis=1)
        return next_values

    def _at_times(self, tensor: Tensor) -> Tensor:
        return take(tensor, self.times, axis=1)
