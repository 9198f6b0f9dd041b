"""Gymnasium environments stepped one after another in this process, with their contract checked."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from .actions import ActionDecoder
from .contract import FAILURES, ContractError, close_env, env_error, reset_env, step_env
from .global_streams import seed_global_streams
from .infos import numbers_in, state_size, write_state
from .masks import mask_in
from .observations import ObservationEncoder
from .probes import Probe
from .readings import FIRST
from .registry import make_env
from .sources import EnvSource

_NUMBERS = (float, int, np.floating, np.integer)


class Arrays(NamedTuple):
    """`envs.batch.Step` and `TrueState` in NumPy, with one batch axis."""

    observation: np.ndarray
    successor: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    mask: np.ndarray
    state: np.ndarray
    next_state: np.ndarray


class Final(NamedTuple):
    """An episode that has ended."""

    slot: int
    first: bool  # whether `reset` began the episode
    length: int
    numbers: dict[str, float]  # in its last `info`


class Group:
    """Unlike Gymnasium's vector environments, this copies final observations and ignores unused info."""

    def __init__(self, source: EnvSource, found: Probe, seed: int, labels: Sequence[str]) -> None:
        self.source, self.labels, self.state_key = source, labels, found.state_key
        self.masked = masked = found.layout.masked
        self.envs: list[gym.Env[Any, Any]] = []
        try:
            for label in labels:
                seed_global_streams(zlib.crc32(f"{seed} {label}".encode()))
                self.envs.append(make_env(source, state_key=self.state_key))
        except BaseException:
            for env in self.envs:
                close_env(env)
            raise
        self.encoder = ObservationEncoder(self.envs[0].observation_space, source.reading)
        self.decoder = ActionDecoder(self.envs[0].action_space, source.reading)
        self.steps = 0
        count = len(labels)
        # One buffer, so that one call checks all its numbers.
        self._numbers = np.zeros(count * (2 * self.encoder.size + 1), np.float32)
        observation, successor = self._numbers[count:].reshape(2, count, -1)
        self.out = Arrays(
            observation=observation,
            successor=successor,
            reward=self._numbers[:count],
            terminated=np.zeros(count, bool),
            truncated=np.zeros(count, bool),
            mask=np.ones((count, sum(self.decoder.choices) if masked else 0), bool),
            state=np.zeros((count, state_size(found.state_parts)), np.float32),
            next_state=np.zeros((count, state_size(found.state_parts)), np.float32),
        )
        self._successors = list(self.out.successor)

    def reset(self, seeds: Sequence[int]) -> tuple[Arrays, list[Final]]:
        self.steps, self._began = 0, [0] * len(seeds)
        for array in self.out:
            array.fill(0)
        seed_global_streams(seeds[0])
        for index, seed in enumerate(seeds):
            try:
                self._restart(index, seed)
            except FAILURES as error:
                raise self._located(index, error) from None
        self._require_finite()
        return self.out, []

    def step(self, actions: np.ndarray) -> tuple[Arrays, list[Final]]:
        self.steps += 1
        out, write, successors, envs = self.out, self.encoder.write, self._successors, self.envs
        rewards, finals, going = out.reward, [], np.ones((len(envs), 1), bool)
        out.terminated.fill(False)
        out.truncated.fill(False)
        try:
            for index, action in enumerate(self.decoder.decode(actions)):
                observation, reward, terminated, truncated, info = step_env(envs[index], action)
                write(observation, successors[index])
                rewards[index] = reward if isinstance(reward, _NUMBERS) else _scalar("reward", reward)
                if self.state_key:
                    write_state(info, self.state_key, out.next_state[index])
                if terminated is not False or truncated is not False:
                    terminated, truncated = _flag("terminated", terminated), _flag("truncated", truncated)
                if terminated or truncated:
                    out.terminated[index], out.truncated[index], going[index] = terminated, truncated, False
                    began, self._began[index] = self._began[index], self.steps
                    finals.append(Final(index, not began, self.steps - began, numbers_in(info)))
                    self._restart(index, None)
                elif self.masked or "action_mask" in info or "action_masks" in info:
                    self._read_mask(index, info)
        except FAILURES as error:
            raise self._located(index, error) from None
        np.copyto(out.observation, out.successor, where=going)
        if self.state_key:
            np.copyto(out.state, out.next_state, where=going)
        self._require_finite()
        return out, finals

    def close(self) -> None:
        for env in self.envs:
            close_env(env)

    def _restart(self, index: int, seed: int | None) -> None:
        observation, info = reset_env(self.envs[index], seed)
        self.encoder.write(observation, self.out.observation[index])
        self._read_mask(index, info)
        if self.state_key:
            write_state(info, self.state_key, self.out.state[index])

    def _read_mask(self, index: int, info: dict[str, Any]) -> None:
        mask = info.get("action_mask") if self.source.reading == FIRST else mask_in(info)
        if self.masked != (mask is not None) and self.decoder.choices:
            raise ContractError("the action mask must come with every reset and step, or with none")
        if self.masked:
            self.decoder.write_mask(mask, self.out.mask[index])

    def _require_finite(self) -> None:
        out = self.out
        if np.isfinite(self._numbers).all():
            return
        for index in range(len(self.envs)):
            try:
                self.encoder.require_finite(out.successor[index])
                self.encoder.require_finite(out.observation[index])
                if not np.isfinite(out.reward[index]):
                    raise ContractError(f"reward is {out.reward[index]}")
            except ContractError as error:
                raise self._located(index, error) from None

    def _located(self, index: int, error: BaseException) -> Exception:
        # An argument of the wrong type often shows only when the first step computes with it.
        suspects = self.source.kwargs if self.steps <= 1 and isinstance(error, TypeError) else None
        return env_error(f"{self.source.name}, {self.labels[index]}, step {self.steps}", error, suspects)


def _flag(name: str, value: Any) -> bool:
    return bool(value if value is None or isinstance(value, bool | np.bool_) else _scalar(name, value))


def _scalar(name: str, value: Any) -> float:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "fiub":
        raise ContractError(f"{name} is {value!r}, not one number")
    return float(array.item())
