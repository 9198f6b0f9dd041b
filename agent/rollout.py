"""Acting in the environments for a fixed number of steps, and keeping all that the update needs."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from agent.network import Carry, Network
from envs.batch import Batch


@dataclass(frozen=True)
class Rollout:
    """Every tensor is `[M, T, N, ...]` except `first`. The next rollout overwrites them."""

    first: Tensor  # [M, N, H], the memory before the first step
    starts: Tensor
    inputs: Tensor
    masks: Tensor | None
    states: Tensor
    outputs: Tensor
    actions: Tensor
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    successors: Tensor


class Collector(nn.Module):
    """Its buffers are where the last rollout left off."""

    observation: Tensor
    mask: Tensor | None
    memory: Tensor
    previous: Tensor
    starts: Tensor

    def __init__(self, network: Network, num_envs: int, steps: int) -> None:
        super().__init__()
        layout, carry = network.layout, network.first_carry(num_envs)

        def blank(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return carry.memory.new_zeros(network.members, steps, num_envs, *shape, dtype=dtype)

        self.rollout = rollout = Rollout(
            first=carry.memory.clone(),
            starts=blank(dtype=torch.bool),
            inputs=blank(network.input_size),
            masks=blank(network.distribution.size, dtype=torch.bool) if layout.masked else None,
            states=blank(network.hidden_size),
            outputs=blank(network.distribution.size),
            actions=blank(layout.action_size, dtype=network.distribution.dtype),
            rewards=blank(),
            terminated=blank(dtype=torch.bool),
            truncated=blank(dtype=torch.bool),
            successors=blank(layout.observation_size),
        )
        self.register_buffer("observation", rollout.successors[:, 0].clone())
        self.register_buffer("mask", None if rollout.masks is None else rollout.masks[:, 0].clone())
        for name, tensor in carry._asdict().items():
            self.register_buffer(name, tensor)

    def restart(self, batch: Batch, seeds: Sequence[Sequence[int]]) -> None:
        step = batch.reset(seeds)
        self._keep(step.observation, step.mask)
        self.starts.fill_(True)

    @torch.no_grad()
    def collect(self, network: Network, batch: Batch, noise: Tensor) -> Rollout:
        """Take one step for each slice of `noise [M, T, N, size]`."""
        rollout = self.rollout
        rollout.first.copy_(self.memory)
        observation, mask = self.observation, self.mask
        carry = Carry(self.memory, self.previous, self.starts)
        for time in range(noise.shape[1]):
            network.observe(observation)
            decision = network.act(observation, mask, carry, noise[:, time])
            rollout.starts[:, time] = carry.starts
            rollout.inputs[:, time] = decision.inputs
            rollout.states[:, time] = decision.memory
            rollout.outputs[:, time] = decision.outputs
            rollout.actions[:, time] = decision.actions
            if rollout.masks is not None:
                rollout.masks[:, time] = mask

            step = batch.step(decision.actions)
            rollout.rewards[:, time] = step.reward
            rollout.terminated[:, time] = step.terminated
            rollout.truncated[:, time] = step.truncated
            rollout.successors[:, time] = step.successor
            observation, mask = step.observation, step.mask
            carry = network.next_carry(decision, step.terminated | step.truncated)
        self._keep(observation, mask)
        for kept, latest in zip((self.memory, self.previous, self.starts), carry, strict=True):
            kept.copy_(latest)
        return rollout

    def _keep(self, observation: Tensor, mask: Tensor | None) -> None:
        self.observation.copy_(observation)
        if self.mask is not None and mask is not None:
            self.mask.copy_(mask)


@torch.no_grad()
def successor_values(network: Network, rollout: Rollout, values: Tensor, truncated: Tensor) -> Tensor:
    """Each head's value `[M, T, N, K]` of where each step led.

    That is the next step's value, except after a truncation and after the last step. There the network
    takes one more step, on the true successor, with the memory that it had before any reset.
    """
    unseen = truncated.clone()
    unseen[:, -1] = True
    # Picking out the few steps that need it saves work on a CPU, but a GPU would have to wait for the host.
    times = slice(None) if unseen.is_cuda else unseen.any(2).any(0)
    memory, actions, successors = (
        tensor[:, times].flatten(1, 2) for tensor in (rollout.states, rollout.actions, rollout.successors)
    )
    carry = Carry(
        memory, network.action_features(actions), memory.new_zeros(memory.shape[:2], dtype=torch.bool)
    )
    fresh = network.heads(network.advance(network.inputs(successors, carry), carry))
    following = values.roll(-1, 1)
    chosen = following[:, times]
    following[:, times] = torch.where(unseen[:, times].unsqueeze(-1), fresh.view(chosen.shape), chosen)
    return following
