"""The usual places for an action mask: `info`, a Dict observation, or a method of the environment."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from .contract import step_env
from .stacks import Transparent, layers

MASK_NAMES = ("action_mask", "action_masks")


def mask_in(source: Any) -> Any:
    """The mask in an `info` or an observation, or None. Of two, a wrapper has added the later."""
    if not isinstance(source, Mapping):
        return None
    one, other = source.get("action_mask"), source.get("action_masks")
    if one is None or other is None:
        return other if one is None else one
    return source[max(MASK_NAMES, key=list(source).index)]


def mask_method(layer: Any) -> Callable[[], Any] | None:
    return next(filter(callable, (getattr(layer, name, None) for name in MASK_NAMES)), None)


def flat_mask(mask: Any) -> np.ndarray:
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        return np.concatenate([flat_mask(part) for part in mask])
    return np.ravel(mask)


class _MaskIntoInfo(Transparent):
    def __init__(self, env: gym.Env[Any, Any], find: Callable[[Any, Any], Any]) -> None:
        """`find` gives the mask, from the observation and from the mask that `info` has so far."""
        super().__init__(env)
        self._find = find

    def reset(self, **arguments: Any) -> Any:
        observation, info = super().reset(**arguments)
        return observation, self._with_mask(observation, info)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = step_env(self.env, action)
        if not terminated:
            info = self._with_mask(observation, info)
        return observation, reward, terminated, truncated, info

    def _with_mask(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        others = {key: value for key, value in info.items() if key not in MASK_NAMES}
        return others | {"action_mask": self._find(observation, mask_in(info))}


def with_mask_in_info(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """Move the outermost mask to `info`, where wrappers that delay or hide the observation leave it alone.

    Call it again over each further wrapper. `mask_in(info)` then reads the mask, wherever it was kept.
    """
    if isinstance(env.action_space, gym.spaces.Box):
        return env
    for layer in layers(env):
        inner = layer.env if isinstance(layer, gym.Wrapper) else None
        if isinstance(layer, _MaskIntoInfo):
            if _shows_mask(env) and not type(env).__module__.startswith((str(__package__), "gymnasium.")):
                # The user's wrapper may have narrowed the observation's mask, or blanked or stacked it.
                return _MaskIntoInfo(env, lambda observation, given: _either(given, mask_in(observation)))
            break
        if _shows_mask(env) and not _shows_mask(inner):
            return _MaskIntoInfo(env, lambda observation, given: _either(mask_in(observation), given))
        if (method := mask_method(layer)) and method != mask_method(inner):
            return _MaskIntoInfo(env, partial(_from_method, method, inner is not None))
    return env


def _from_method(method: Callable[[], Any], of_wrapper: bool, observation: Any, given: Any) -> Any:
    """Beside a mask in `info`, the base's method may be a helper that takes arguments, as Taxi's is."""
    return _either(method(), given) if of_wrapper or given is None else given


def _shows_mask(layer: Any) -> bool:
    space = getattr(layer, "observation_space", None)
    return isinstance(space, gym.spaces.Dict) and bool(space.spaces.keys() & MASK_NAMES)


def _either(first: Any, second: Any) -> Any:
    """The first mask, unless the second allows only some of its actions."""
    if first is None or second is None:
        return second if first is None else first
    wider, narrower = flat_mask(first), flat_mask(second)
    return second if wider.shape == narrower.shape and narrower.any() and (narrower <= wider).all() else first
