"""Pictures of an environment, or one line that says why there are none."""

import os
import sys
from typing import Any

import gymnasium as gym
import numpy as np

from .contract import FAILURES, close_env
from .errors import EnvError, UsageError
from .registry import make_env
from .sources import EnvSource


def make_rendering_env(source: EnvSource) -> gym.Env[Any, Any]:
    """An environment to call `frame` on. One that takes no `render_mode` may still draw without it."""
    try:
        return make_env(source, "rgb_array")
    except (UsageError, EnvError):
        env = make_env(source)
    if env.render_mode != "rgb_array" and "rgb_array" not in env.metadata.get("render_modes", ()):
        close_env(env)
        raise _no_pictures(source.name, "it cannot be built with render_mode='rgb_array'")
    return env


def frame(env: gym.Env[Any, Any], name: str) -> np.ndarray:
    """The present picture, as uint8 `[height, width, 3]`."""
    mujoco = hasattr(env.unwrapped, "mujoco_renderer")
    use_gl = "Set MUJOCO_GL=egl, or MUJOCO_GL=osmesa where there is no GPU"
    screens = ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY")
    if mujoco and sys.platform == "linux" and not any(map(os.environ.get, screens)):
        raise _no_pictures(name, "there is no display", use_gl)  # trying could abort the process
    try:
        drawn = env.render()
        picture = np.asarray(drawn)
    except gym.error.DependencyNotInstalled as error:
        raise _no_pictures(name, str(error), "Install that") from None
    except FAILURES as error:
        cause = f"render() raised {error!r}"
        raise (_no_pictures(name, cause, use_gl) if mujoco else _no_pictures(name, cause)) from None
    if picture.ndim == 2:
        picture = picture[..., None]
    if picture.ndim != 3 or picture.shape[2] not in (1, 3, 4) or picture.dtype.kind not in "fiu":
        raise _no_pictures(name, f"render() returned {picture.shape or type(drawn).__name__}")
    if picture.dtype.kind == "f" and picture.max(initial=0) <= 1:
        picture = picture * 255
    return np.broadcast_to(picture[..., :3], (*picture.shape[:2], 3)).astype(np.uint8)


def _no_pictures(
    name: str, cause: str, cure: str = "Have it take render_mode and return an RGB array from render()"
) -> UsageError:
    return UsageError(f"{name} gives no picture for --video: {cause}. {cure}; --trace works without.")
