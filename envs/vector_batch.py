"""Environments that are already batched, in NumPy or in torch, as a `Batch`."""

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from .actions import ActionDecoder
from .batch import InfoTotals, Step
from .contract import ContractError, blaming, step_env
from .errors import UsageError
from .global_streams import forks_seeded, seed_global_streams
from .gym_batch import GymBatch
from .infos import info_leaves, state_leaves
from .observations import ObservationEncoder
from .probes import Probe
from .readings import SECOND
from .registry import Size, build, release
from .sources import EnvSource
from .suites import only_ends_games
from .tensors import TensorDecoder, TensorEncoder, as_tensor, batch_mask, by_slot
from .vectors import declared_mode, mask_reader, reset_all, reset_some, resets_on_request

# Reading a flag from a GPU waits for it, so there the checks are gathered over this many steps.
CHECK_EVERY = 128
_FAULTS = (
    "the observation holds NaN, infinity or a value outside its space",
    "the reward is NaN or infinite",
    "the action mask is empty: it allows no action",
    "the true state holds NaN or infinity",
)


class _View(NamedTuple):
    """What the slots show at one moment, each `[B, ...]`."""

    observation: Tensor
    state: Tensor
    mask: Tensor

    def where(self, chosen: Tensor, other: "_View") -> "_View":
        pairs = zip(self, other, strict=True)
        return _View(*(torch.where(chosen[:, None], ours, theirs) for ours, theirs in pairs))


class _Vector:
    """One batched environment, whatever its way of resetting."""

    def __init__(self, env: Any, reading: int, found: Probe, device: torch.device) -> None:
        self.env, self.found, self.device, self.count = env, found, device, int(env.num_envs)
        self.mode = declared_mode(env) or AutoresetMode.NEXT_STEP
        if self.mode == AutoresetMode.NEXT_STEP and resets_on_request(env):
            self.mode = AutoresetMode.DISABLED
        self.truncation_terminates = reading > SECOND and only_ends_games(env)
        self.encoder = ObservationEncoder(env.single_observation_space, reading)
        self.decoder = ActionDecoder(env.single_action_space, reading)
        self.encode = TensorEncoder(self.encoder).to(device)
        self.decode = TensorDecoder(self.decoder).to(device)
        self.nowhere = torch.zeros(self.count, dtype=torch.bool, device=device)
        self.unseen_end = self.nowhere  # where a time limit came with no final observation

    def reset(self, seeds: list[int]) -> tuple[Tensor, ...]:
        observation, info = reset_all(self.env, seeds)
        self.home, self.read_masks = _home(observation), mask_reader(self.env, info)
        self.reset_keys = {key for key, *_ in info_leaves(info)}
        self.view, self.waiting = self._read(observation, info), self.nowhere
        self.infos: list[tuple[Mapping[str, Any], set[str]]] = []
        return *self.view, *self.view[:2], self.nowhere.float(), *[self.nowhere] * 3

    def step(self, actions: Tensor) -> tuple[Tensor, ...]:
        """The view to act on, the successor and its state, the reward, terminated, truncated and idle."""
        observation, reward, *flags, info = step_env(self.env, self._outward(self.decode(actions)))
        reward = self._column("reward", reward).float()
        terminated, truncated = (self._column("an end flag", flag) != 0 for flag in flags)
        ended, idle = terminated | truncated, self.waiting
        if self.truncation_terminates:
            terminated, truncated = ended, self.nowhere
        successor = view = self._read(observation, info)
        final = next((info[key] for key in ("final_obs", "final_observation") if key in info), None)
        if final is not None:
            self.mode = AutoresetMode.SAME_STEP
        self.infos = [(info, set())]
        if self.mode == AutoresetMode.NEXT_STEP:
            ended = self.waiting = ended & ~idle
            reward, terminated, truncated = reward.masked_fill(idle, 0), terminated & ~idle, truncated | idle
            view = view._replace(mask=view.mask | ended[:, None])
        elif self.mode == AutoresetMode.SAME_STEP:
            last_info = info["final_info"] if isinstance(info.get("final_info"), Mapping) else {}
            if last_info or final is not None:  # then what `reset` reports too is the next episode's
                self.infos = [(last_info, set()), (info, self.reset_keys)]
            if final is None:
                self.unseen_end = self.unseen_end | (truncated & ~terminated)
                last = self.view
            else:
                last = _View(self._final(final), self._state(last_info or info), view.mask)
            successor = last.where(ended, view)
        elif ended.any():
            view = self._read(*reset_some(self.env, self._outward(ended.clone()))).where(ended, view)
        self.view = view
        return *view, *successor[:2], reward, terminated, truncated, idle

    def numbers(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        """What the last step's `info` says of the episodes that it ended, and for which slots."""
        seen: set[str] = set()
        shapes = (self.count,), (self.count, 1)
        for info, skipped in self.infos:
            for key, value, reported in info_leaves(info):
                if isinstance(value, np.ndarray) and value.dtype == object:  # as a batch keeps np.bool_
                    value = np.array([each if isinstance(each, np.bool_) else np.nan for each in value.flat])
                numeric = isinstance(value, Tensor) or (
                    isinstance(value, np.ndarray) and value.dtype.kind in "fiub"
                )
                if numeric and value.shape in shapes and key not in seen | skipped:
                    seen.add(key)
                    values = self._column(key, value).double()
                    given = ~self.nowhere if reported is None else self._column(key, reported).bool()
                    yield key, values, given & values.isfinite()

    def _outward(self, tensor: Tensor) -> Any:
        return tensor.cpu().numpy() if self.home is None else tensor.to(self.home)

    def _column(self, name: str, value: Any) -> Tensor:
        tensor = as_tensor(value, self.device)
        if tensor.numel() != self.count:
            raise ContractError(f"{name} has shape {tuple(tensor.shape)}, for {self.count} environments")
        return tensor.reshape(self.count)

    def _read(self, observation: Any, info: dict[str, Any]) -> _View:
        encoded = self.encode(observation)
        if len(encoded) != self.count:
            raise ContractError(f"the observation has {len(encoded)} rows, for {self.count} environments")
        return _View(encoded, self._state(info), self._mask(observation, info))

    def _state(self, info: Mapping[str, Any]) -> Tensor:
        if not self.found.state_key:
            return torch.zeros(self.count, 0, device=self.device)
        leaves = [as_tensor(leaf, self.device) for _, leaf in state_leaves(info, self.found.state_key)]
        return torch.cat([leaf.reshape(self.count, -1).float() for leaf in leaves], 1)

    def _mask(self, observation: Any, info: dict[str, Any]) -> Tensor:
        if not self.found.layout.masked:
            return self.nowhere.new_zeros(self.count, 0)
        if given := self.read_masks(observation, info):
            masks = [batch_mask(mask, self.decoder, self.device) for mask in given]
            return functools.reduce(torch.logical_and, masks)
        if self.mode == AutoresetMode.SAME_STEP:
            raise ContractError("the action mask must come with every reset and step, or with none")
        return self.nowhere.new_zeros(self.count, sum(self.decoder.choices))  # an error unless all have ended

    def _final(self, final: Any) -> Tensor:
        """Gymnasium gives an observation for each slot that ended; batched simulators give a whole batch."""
        if not by_slot(final):
            return self.encode(final)
        encoded = np.zeros((self.count, self.encoder.size), np.float32)
        for observation, row in zip(final, encoded, strict=True):
            if observation is not None:
                self.encoder.write(observation, row)
        return torch.from_numpy(encoded).to(self.device)


def _home(value: Any) -> torch.device | None:
    """The device of an environment's tensors, or None if it works in NumPy."""
    if isinstance(value, Mapping | tuple):
        homes = map(_home, value.values() if isinstance(value, Mapping) else value)
        return next((home for home in homes if home is not None), None)
    return value.device if isinstance(value, Tensor) else None


class VectorBatch(GymBatch):
    """Each member has batched environments of its own, unless the user gave one instance for all."""

    def __init__(
        self, source: EnvSource, found: Probe, shape: tuple[int, int], device: torch.device, seed: int
    ) -> None:
        found.envs_per_member(*shape, exact=True)
        super().__init__(found, shape, device, device)
        self.name, self._warned = source.name, False
        slots, size = shape[0] * shape[1], found.size or shape[1]
        self._vectors: list[tuple[_Vector, slice]] = []
        with self._opening(seed) as stack, forks_seeded():
            for start in range(0, slots, size):
                env = build(source, Size(size))
                stack.callback(release, source, env)
                if env.num_envs != size:
                    raise UsageError(f"{source.name} gave {env.num_envs} environments, not {size}.")
                vector = _Vector(env, source.reading, found, device)
                self._vectors.append((vector, slice(start, start + size)))
        if self._vectors[0][0].mode == AutoresetMode.NEXT_STEP:
            self.idle = torch.zeros(shape, dtype=torch.bool, device=device)
        self._faults = torch.zeros(len(_FAULTS), slots, dtype=torch.bool, device=device)
        # For each slot: the step at which its episode began, and the length of its longest.
        self._began, self._longest = torch.zeros(2, slots, dtype=torch.int64, device=device)

    def _reset(self, seeds: list[int]) -> Step:
        self.steps = 0
        self._began.zero_()
        self._faults.zero_()
        seed_global_streams(seeds[0])
        return self._each(lambda vector, rows: vector.reset(seeds[rows]))

    @torch.no_grad()
    def step(self, actions: Tensor) -> Step:
        self.steps += 1
        return self._each(lambda vector, rows: vector.step(actions.flatten(0, 1)[rows]))

    def take_info(self, first_episodes: bool = False) -> InfoTotals:
        self._report()
        return super().take_info(first_episodes)

    def _each(self, call: Callable[[_Vector, slice], tuple[Tensor, ...]]) -> Step:
        with blaming(f"{self.name}, step {self.steps}"):
            results = zip(*(call(vector, rows) for vector, rows in self._vectors), strict=True)
        observation, state, mask, successor, next_state, reward, *flags = map(torch.cat, results)
        terminated, truncated, idle = flags
        ended = terminated | truncated
        if self.idle is not None:
            self.idle.copy_(idle.view(self.shape))
            ended &= ~idle
        if not ended.is_cpu or ended.any():
            self._count(ended)
        self._faults[0] |= ~(observation.isfinite() & successor.isfinite()).all(1)
        self._faults[1] |= ~reward.isfinite()
        for part in mask.split(self.layout.choices, 1) if self.layout.masked else ():
            self._faults[2] |= ~part.any(1)
        if self.true_state:
            self._faults[3] |= ~(state.isfinite() & next_state.isfinite()).all(1)
            self._show_state(state, next_state)
        if reward.is_cpu or self.steps % CHECK_EVERY == 0:
            self._report()
        flat = (observation, successor, reward, terminated, truncated, mask)
        *tensors, mask = (tensor.view(*self.shape, *tensor.shape[1:]) for tensor in flat)
        return Step._make([*tensors, mask if self.layout.masked else None])

    def _count(self, ended: Tensor) -> None:
        for vector, rows in self._vectors:
            for key, values, reported in vector.numbers():
                if (table := self._table(key)) is not None:
                    counted = ended[rows] & reported
                    chosen = torch.stack([counted, counted & (self._began[rows] == 0)])
                    table[:, :, rows] += torch.stack([torch.where(chosen, values, 0), chosen], 1)
        self._longest = self._longest.maximum((self.steps - self._began) * ended)
        self._began = self._began.masked_fill(ended, self.steps)

    def _report(self) -> None:
        self.longest_episode = max(self.longest_episode, int(self._longest.max()))
        if self._faults.any():
            fault, slot = self._faults.nonzero()[0].tolist()
            with blaming(f"{self.name}, environment {slot}, by step {self.steps}"):
                raise ContractError(_FAULTS[fault])
        if not self._warned and any(vector.unseen_end.any() for vector, _ in self._vectors):
            self._warned = True
            warnings.warn(
                f"{self.name} gives no final observation at a time limit, so values bootstrap from "
                "the one before. Have it return info['final_obs'].",
                stacklevel=1,
            )
