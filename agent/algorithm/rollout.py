"""Acting in the environments for a fixed number of steps, and keeping all that the update needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lambda_discrepancy.envs.batch import Batch

from ..kernels.replay.replay import Replay
from ..kernels.replay.tasks import step_of
from ..models.network import Carry, Decision, Network
from .episodes import Episodes


@dataclass(frozen=True)
class Rollout:
    """Every tensor is `[M, T, N, ...]` except `first`. The next rollout overwrites them."""

    first: Tensor  # [M, N, state_size], the memory before the first step
    noise: Tensor
    starts: Tensor
    masks: Tensor | None
    decisions: Decision
    rewards: Tensor
    recent_returns: Tensor
    terminated: Tensor
    truncated: Tensor
    successors: Tensor
    idle: Tensor | None  # the steps in which a batched environment did nothing but reset
    states: Tensor | None  # the true ones, for a privileged critic
    next_states: Tensor | None


class Collector(nn.Module):
    """Its buffers are where the last rollout left off."""

    observation: Tensor
    mask: Tensor | None
    time: Tensor  # [M], within the rollout

    def __init__(
        self, network: Network, episodes: Episodes, batch: Batch, steps: int, replay: Callable[..., Replay]
    ) -> None:
        super().__init__()
        layout, carry = network.layout, network.first_carry(episodes.so_far.shape[2])
        members, num_envs = carry.starts.shape
        # Not as submodules, since a checkpoint stores them apart.
        vars(self).update(network=network, episodes=episodes)
        self.batch = batch

        def blank(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return carry.memory.new_zeros(members, steps, num_envs, *shape, dtype=dtype)

        choices = network.distribution.size
        truth = batch.true_state
        self.rollout = rollout = Rollout(
            first=carry.memory.clone(),
            noise=blank(choices),
            starts=blank(dtype=torch.bool),
            masks=blank(choices, dtype=torch.bool) if layout.masked else None,
            decisions=Decision(
                inputs=blank(network.input_size),
                history=blank(network.history_size),
                memory=blank(network.state_size),
                outputs=blank(network.output_size),
                logits=blank(choices),
                actions=blank(layout.action_size, dtype=network.distribution.dtype),
            ),
            rewards=blank(),
            recent_returns=blank(dtype=torch.float64),
            terminated=blank(dtype=torch.bool),
            truncated=blank(dtype=torch.bool),
            successors=blank(layout.observation_size),
            idle=None if batch.idle is None else blank(dtype=torch.bool),
            states=blank(truth.current.shape[-1]) if truth else None,
            next_states=blank(truth.current.shape[-1]) if truth else None,
        )
        self.register_buffer("observation", rollout.successors[:, 0].clone())
        self.register_buffer("mask", None if rollout.masks is None else rollout.masks[:, 0].clone())
        self.register_buffer("time", carry.starts.new_zeros(members, dtype=torch.int64))
        for name, tensor in carry._asdict().items():
            self.register_buffer(name, tensor)

        state: list[Any] = [network, episodes, self]
        self.replayed_act = replay("policy", self.act, state)
        self.replayed_record = replay("rollout", self.record, state)
        self.replayed_step = replay("rollout", self.step, [*state, batch])

    network: Network
    episodes: Episodes

    @property
    def carry(self) -> Carry:
        return Carry._make(map(self.get_buffer, Carry._fields))

    def restart(self, seeds: Sequence[Sequence[int]]) -> None:
        step = self.batch.reset(seeds)
        self._see(step.observation, step.mask)
        self.carry.starts.fill_(True)

    @torch.no_grad()
    def collect(self, noise: Tensor) -> Rollout:
        """Take one step for each slice of `noise [M, T, N, size]`."""
        self.rollout.noise.copy_(noise)
        self.rollout.first.copy_(self.carry.memory)
        self.episodes.ended.zero_()
        self.time.zero_()
        if getattr(self.batch, "capturable", False):
            self.replayed_step(times=noise.shape[1])
        else:
            for _ in range(noise.shape[1]):
                self.replayed_record(*self.batch.step(self.replayed_act()))
        return self.rollout

    def step(self) -> None:
        self.record(*step_of(self.batch, self.act()))

    def act(self) -> Tensor:
        """Choose this step's actions, keep what led to them, and carry the memory on."""
        network, rollout, carry = self.network, self.rollout, self.carry
        network.observe(self.observation)
        noise = rollout.noise.gather(1, self._now(rollout.noise))[:, 0]
        decision = network.act(self.observation, self.mask, carry, noise)
        self._keep((rollout.starts, rollout.masks, *rollout.decisions), (carry.starts, self.mask, *decision))
        if truth := self.batch.true_state:
            self._keep([rollout.states], [truth.current])
        for buffer, value in zip(carry, network.next_carry(decision, carry.starts), strict=True):
            buffer.copy_(value)
        return decision.actions

    def record(
        self,
        observation: Tensor,
        successor: Tensor,
        reward: Tensor,
        terminated: Tensor,
        truncated: Tensor,
        mask: Tensor | None,
    ) -> None:
        """Keep what the environments answered."""
        rollout, starts, ended = self.rollout, self.carry.starts, terminated | truncated
        idle = self.batch.idle
        recent = self.episodes.record(reward, starts, ended if idle is None else ended & ~idle)
        self._keep(
            (
                rollout.successors,
                rollout.rewards,
                rollout.recent_returns,
                rollout.terminated,
                rollout.truncated,
                rollout.idle,
            ),
            (successor, reward, recent, terminated, truncated, idle),
        )
        if truth := self.batch.true_state:
            self._keep([rollout.next_states], [truth.successor])
        self._see(observation, mask)
        starts.copy_(ended)
        self.time.add_(1)

    def _see(self, observation: Tensor, mask: Tensor | None) -> None:
        self.observation.copy_(observation)
        if self.mask is not None and mask is not None:
            self.mask.copy_(mask)

    def _keep(self, buffers: Sequence[Tensor | None], values: Sequence[Tensor | None]) -> None:
        for buffer, value in zip(buffers, values, strict=True):
            if buffer is not None and value is not None:
                buffer.scatter_(1, self._now(buffer), value[:, None])

    def _now(self, buffer: Tensor) -> Tensor:
        """An index of this step in `[M, T, N, ...]`. The time is a tensor, so one replay serves them all."""
        return self.time.view(-1, *(1,) * (buffer.ndim - 1)).expand_as(buffer[:, :1])


def pick(tensor: Tensor, envs: Tensor) -> Tensor:
    """From `[M, T, N, ...]`, each member's own environments `envs [M, n]`: `[M, T, n, ...]`."""
    members, steps, _, *rest = tensor.shape
    index = envs.view(members, 1, -1, *(1,) * len(rest))
    return tensor.gather(2, index.expand(members, steps, -1, *rest))
