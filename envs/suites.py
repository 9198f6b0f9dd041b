"""Registered Gymnasium ids, the suites that provide them, and what those suites misreport."""

import difflib
import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from .errors import UsageError, command_name
from .readings import FIRST, SECOND
from .stacks import Transparent, base_of, comes_from
from .tasks import TASK_NAMES

# id prefix: (module that registers it, what to install)
_SUITES = {
    "popgym-": ("popgym", "popgym"),
    "MiniGrid-": ("minigrid", "minigrid"),
    "BabyAI-": ("minigrid", "minigrid"),
    "ALE/": ("ale_py", "ale-py"),
}
# These games are over after a fixed number of moves, which POPGym reports as a truncation.
_FINITE_GAMES = [
    f"popgym.envs.{game}" for game in ("multiarmed_bandit", "battleship", "concentration", "minesweeper")
]


def _import_suite(module: str) -> bool:
    if importlib.util.find_spec(module) is None:
        return False
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    importlib.import_module(module)
    return True


def known_names() -> list[str]:
    """Built-in names, then every id of Gymnasium and the installed suites."""
    for module, _ in _SUITES.values():
        _import_suite(module)
    return [*TASK_NAMES, *sorted(gym.registry)]


def find_spec(name: str) -> gym.envs.registration.EnvSpec:
    for prefix, (module, package) in _SUITES.items():
        if name.startswith(prefix) and not _import_suite(module):
            raise UsageError(f"{name} needs the {package} package: pip install {package}")
    if name in gym.registry or name in known_names():  # ids such as PongNoFrameskip-v4 have no prefix
        return gym.registry[name]
    if "NoFrameskip-v" in name and not _import_suite("ale_py"):
        raise UsageError(f"{name} needs the ale-py package: pip install ale-py")
    by_lowercase = {known.lower(): known for known in known_names()}
    close = difflib.get_close_matches(name.lower(), by_lowercase, n=3)
    hint = f"Did you mean {' or '.join(by_lowercase[match] for match in close)}? " if close else ""
    raise UsageError(
        f"unknown environment {name!r}. {hint}{command_name('train')} --list-envs lists the names."
    )


def registered(name: str) -> Callable[..., Any]:
    """What builds an id. It takes `num_envs` if the id has only a batched form."""
    spec = find_spec(name)
    if spec.entry_point is None:
        return functools.partial(gym.make_vec, name)
    # The batch checks every step itself, where Gymnasium's checker sees only the first.
    return functools.partial(gym.make, spec, disable_env_checker=True)


class _GameOver(Transparent):
    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated or truncated, False, info


def with_true_ends(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """A finite game's last move terminates. The change lies beneath all wrappers, so time limits truncate."""
    if isinstance(env, _GameOver) or not comes_from(env.unwrapped, *_FINITE_GAMES):
        return env
    if not isinstance(env, gym.Wrapper):
        return _GameOver(env)
    env.env = with_true_ends(env.env)
    return env


def only_ends_games(batch: Any) -> bool:
    """Whether each truncation of a batch that is out of `with_true_ends`'s reach is a game's last move."""
    if not (isinstance(base := base_of(batch), gym.vector.AsyncVectorEnv) and "popgym" in sys.modules):
        return False
    with closing(base.env_fns[0]()) as slot:
        return comes_from(slot.unwrapped, *_FINITE_GAMES) and not slot.has_wrapper_attr("_max_episode_steps")


def with_minigrid_bounds(env: gym.Env[Any, Any], reading: int) -> gym.Env[Any, Any]:
    """With the largest of MiniGrid's codes as bounds, where it declares 255."""
    space: Any = env.observation_space
    image, nested = _image_of(env), isinstance(space, gym.spaces.Dict)
    if reading == FIRST:
        applies = type(env.unwrapped).__module__.startswith("minigrid.") and image is not space
    else:
        applies = comes_from(env.unwrapped, "minigrid") and _shows_codes(env)
    if not applies:
        return env
    constants = importlib.import_module("minigrid.core.constants")
    codes = (constants.OBJECT_TO_IDX, constants.COLOR_TO_IDX, constants.STATE_TO_IDX)
    high = np.array([max(code.values()) for code in codes], np.uint8)
    if reading > SECOND:
        high[2] = 3  # the full view keeps the agent's heading among the states
    image = gym.spaces.Box(0, np.broadcast_to(high, image.shape).copy(), dtype=np.uint8)
    bounded = gym.spaces.Dict({**space.spaces, "image": image}) if nested else image
    return gym.wrappers.TransformObservation(env, lambda observation: observation, bounded)


def _image_of(env: Any) -> Any:
    space = env.observation_space
    return space.spaces.get("image", space) if isinstance(space, gym.spaces.Dict) else space


def _shows_codes(env: Any) -> bool:
    """Whether the image is MiniGrid's own grid of codes, as opposed to pixels that a wrapper has drawn."""
    image = _image_of(env)
    while isinstance(env, gym.Wrapper) and _image_of(env.env) is image:
        env = env.env
    own = env is env.unwrapped or type(env).__name__ in ("FullyObsWrapper", "ViewSizeWrapper")
    return own and isinstance(image, gym.spaces.Box) and image.shape[2:] == (3,) and image.dtype == np.uint8
