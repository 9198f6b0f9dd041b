"""What differs among batched environments: how they reset, and where they keep their masks."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from .contract import reset_env, step_env
from .global_streams import seed_global_streams
from .masks import MASK_NAMES, mask_in, mask_method
from .stacks import Transparent, base_of, comes_from, layers


def declared_mode(env: Any) -> AutoresetMode | None:
    # The attribute comes first: vector environments of one class may share a metadata dict.
    mode = getattr(base_of(env), "autoreset_mode", None) or getattr(env, "metadata", {}).get("autoreset_mode")
    if mode is None and comes_from(base_of(env), "envpool"):
        return AutoresetMode.NEXT_STEP
    return AutoresetMode(mode) if mode else None


def resets_on_request(env: Any) -> bool:
    """Whether a `reset_mask` can stand in for the next step's reset. Others would reset every slot."""
    return type(env) is SyncVectorEnv or (type(env) is AsyncVectorEnv and env.shared_memory)


class _Slot(Transparent):
    """Gets no options after a `reset_mask`, and keeps its last observation from being overwritten."""

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = step_env(self.env, action)
        ended = terminated or truncated
        return copy.deepcopy(observation) if ended else observation, reward, terminated, truncated, info


def adapt_slots(env: Any, adapt: Callable[[gym.Env[Any, Any]], gym.Env[Any, Any]]) -> None:
    """Treat the environments inside a batch as single ones are treated, if they are within reach."""
    if isinstance(base := base_of(env), SyncVectorEnv):
        base.envs = [each if isinstance(each, _Slot) else _Slot(adapt(each)) for each in base.envs]


def reset_all(env: Any, seeds: list[int]) -> tuple[Any, dict[str, Any]]:
    base = base_of(env)
    if isinstance(base, AsyncVectorEnv):  # whose workers have global streams of their own
        base.set_attr("seed_global_streams", [partial(seed_global_streams, seed) for seed in seeds])
        base.call("seed_global_streams")
    return reset_env(env, seeds if hasattr(base, "env_fns") else seeds[0])


class _ResetMask(dict[str, Any]):
    """An `AsyncVectorEnv` takes the mask out and pickles the rest, which its workers then get as None."""

    def __reduce__(self) -> Any:
        return type(None), ()


def reset_some(env: Any, chosen: Any) -> tuple[Any, dict[str, Any]]:
    options = _ResetMask if isinstance(base_of(env), AsyncVectorEnv) else dict
    return reset_env(env, None, options(reset_mask=chosen))


def mask_reader(env: Any, first_info: dict[str, Any]) -> Callable[[Any, dict[str, Any]], list[Any]]:
    """From an observation and its `info` to each batch of masks that there is. All of them hold."""
    *wrappers, base = layers(env)
    in_info = mask_in(first_info) is not None
    # Beside a mask in `info`, the base's method may be a helper that takes arguments, as Taxi's is.
    owners, names = (wrappers, ["action_masks"]) if in_info else ([*wrappers, base_of(env)], MASK_NAMES)
    method = next(filter(None, map(mask_method, owners)), None)
    if isinstance(base, AsyncVectorEnv) and not method:
        offered = (name for name in names if base.call("has_wrapper_attr", name)[0])
        method = next((partial(_called, base, name) for name in offered), None)

    def read(observation: Any, info: dict[str, Any]) -> list[Any]:
        masks = [mask_in(info), method() if method else None]
        if not (in_info and isinstance(base, SyncVectorEnv)):  # whose slots have weighed theirs already
            masks.append(mask_in(observation))
        return [mask for mask in masks if mask is not None]

    return read


def _called(env: AsyncVectorEnv, name: str) -> list[Any]:
    return list(env.call(name))
