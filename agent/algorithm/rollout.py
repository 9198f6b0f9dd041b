"""Acting in the environments for a fixed number of steps, and keeping all that the update needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lambda_discrepancy.envs.batch import Batch

from ..kernels.replay.indexing import take, write_at
from ..kernels.replay.replay import Replay
from ..kernels.replay.tasks import Stepping
from ..models.history import SPAN
from ..models.network import Carry, Decision, Network
from .episodes import Episodes
from .losses import Mean, mean_over_steps


@dataclass(frozen=True)
class Rollout:
    """Every tensor is `[M, T, N, ...]` except `first`. The next rollout overwrites them."""

    first: Tensor  # [M, N, state_size], the memory before the first step
    noise: Tensor
    starts: Tensor
    masks: Tensor | None
    decisions: Decision
    rewards: Tensor
    lengths: Tensor  # of the episode, with this step
    recent_returns: Tensor  # the episode's rewards so far, discounted backwards
    terminated: Tensor
    truncated: Tensor
    successors: Tensor  # the observation that each action led to, also at an episode's end
    idle: Tensor | None  # the steps in which a batched environment did nothing but reset
    states: Tensor | None  # the true ones, for a privileged critic
    next_states: Tensor | None

    def mean(self) -> Mean:
        """Takes `[M, T * N, ...]` to its mean over the steps in which something was chosen."""
        return mean_over_steps(None if self.idle is None else self.idle.flatten(1))


class Collector(nn.Module):
    """Its buffers are where the last rollout left off."""

    network: Network
    episodes: Episodes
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
            lengths=blank(dtype=torch.float64),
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
        self.take_steps = Stepping(replay, batch, self.act, self.record, [network, episodes, self])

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
        self._restart_old_traces()
        self.take_steps(noise.shape[1])
        return self.rollout

    def act(self) -> Tensor:
        """Choose this step's actions, keep what led to them, and carry the memory on."""
        network, rollout, carry = self.network, self.rollout, self.carry
        network.observe(self.observation)
        noise = take(rollout.noise, self.time[:, None], axis=1)[:, 0]
        decision = network.act(self.observation, self.mask, carry, noise)
        truth = self.batch.true_state
        write_at(self.time, rollout, starts=carry.starts, masks=self.mask, states=truth and truth.current)
        write_at(self.time, rollout.decisions, **decision._asdict())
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
        starts, ended = self.carry.starts, terminated | truncated
        idle, truth = self.batch.idle, self.batch.true_state
        lengths, recent = self.episodes.record(reward, starts, ended if idle is None else ended & ~idle)
        write_at(
            self.time,
            self.rollout,
            successors=successor,
            rewards=reward,
            lengths=lengths,
            recent_returns=recent,
            terminated=terminated,
            truncated=truncated,
            idle=idle,
            next_states=truth and truth.successor,
        )
        self._see(observation, mask)
        starts.copy_(ended)
        self.time.add_(1)

    def _see(self, observation: Tensor, mask: Tensor | None) -> None:
        self.observation.copy_(observation)
        if self.mask is not None and mask is not None:
            self.mask.copy_(mask)

    def _restart_old_traces(self) -> None:
        """In long episodes, the environments take turns to empty their traces, once in 2 spans.

        Training would otherwise see young traces too rarely, and the agent would fail at an episode's start.
        """
        traces, lengths = self.network.traces, self.episodes.so_far[:, 0]
        if traces is None or traces.raw:
            return
        period, num_envs = 2 * SPAN, lengths.shape[1]
        offsets = torch.arange(num_envs, device=lengths.device) * (period / num_envs)
        due = (lengths + offsets) % period < self.rollout.noise.shape[1]
        self.carry.history[..., : traces.size].masked_fill_((due & (lengths >= period))[..., None], 0)
