"""An environment as a stack of wrappers over a base."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym

from .contract import reset_env


def layers(env: Any) -> Iterator[Any]:
    """From the outermost wrapper down to the base."""
    yield env
    if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield from layers(env.env)


def base_of(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def comes_from(layer: Any, *packages: str) -> bool:
    """Whether its class is, or derives from, one of these packages or modules."""
    prefixes = tuple(f"{package}." for package in packages)
    return any(f"{kind.__module__}.".startswith(prefixes) for kind in type(layer).__mro__)


class Transparent(gym.Wrapper[Any, Any, Any, Any]):
    """For our own wrappers beneath a user's, which expect `self.env` to be what they were written for."""

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):  # as a copy or a pickle is made
            raise AttributeError(name)
        return getattr(self.env, name)

    def set_wrapper_attr(self, name: str, value: Any, **options: Any) -> Any:
        return self.env.set_wrapper_attr(name, value, **options)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return reset_env(self.env, seed, options)
