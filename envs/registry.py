"""From an `EnvSource` to an environment."""

import copy
import functools
import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym

from .contract import FAILURES, blaming, close_env, env_error, is_vector
from .errors import UsageError
from .masks import with_mask_in_info
from .observations import CheckObservation
from .pomdp import parse_pomdp
from .readings import FIRST, SECOND
from .sources import EnvSource
from .suites import registered, with_minigrid_bounds, with_true_ends
from .tasks import Task, is_task, make_task, tabular_task
from .user_code import import_once
from .vectors import adapt_slots
from .wrappers import apply_wraps

_in_use: set[int] = set()  # the ids of borrowed environments


@dataclass
class Size:
    """A number of environments, offered to a constructor that has a `num_envs` argument."""

    count: int
    taken: bool = False


def find_task(source: EnvSource) -> Task | None:
    """The built-in task behind a source, if there is one."""
    if source.model is None and not is_task(source.name):
        return None
    return _build_task(source.name, source.model, json.dumps(source.kwargs))


@functools.lru_cache(maxsize=4)
def _build_task(name: str, model: str | None, kwargs: str) -> Task:
    if model is None:
        return make_task(name, **json.loads(kwargs))
    return tabular_task(parse_pomdp(model, name), **json.loads(kwargs))


def make_env(
    source: EnvSource, render_mode: str | None = None, state_key: str | None = None
) -> gym.Env[Any, Any]:
    """One environment. A built-in task puts its true state in `info[state_key]`."""
    env: gym.Env[Any, Any] = build(source, Size(1), render_mode, state_key)
    if is_vector(env):
        release(source, env)
        raise UsageError(f"{source.name} is a batched environment. Name a single one with --env for this.")
    return env


def build(source: EnvSource, size: Size, render_mode: str | None = None, state_key: str | None = None) -> Any:
    """Whatever the source gives, with its wrappers: one environment or a batched one."""
    given, *wraps = source.parts()
    if task := find_task(source):
        from .tasks.gym_env import TaskEnv  # late, as it loads numba

        env: Any = TaskEnv(task, render_mode, state_key)
    else:
        env = _construct(source, given, size, render_mode)
    try:
        env = _adapted(env, source)
        if wraps and not task and not is_vector(env):
            # One category for each of 256 values would be vast, and a code past the bounds is an error there.
            if source.reading == SECOND or (source.reading > SECOND and "categories" in source.wraps):
                env = with_minigrid_bounds(env, source.reading)
            with suppress(UsageError):  # a wrapper may be there to hide the very part that cannot be encoded
                env = CheckObservation(env)
        for name, wrap in zip(source.wraps, wraps, strict=True):
            if is_vector(env) and isinstance(wrap, str):
                raise UsageError(f"--wrap {wrap} is for single environments. Wrap those inside the batch.")
            with blaming(f"the wrapper {name}"):
                env = apply_wraps(env, [wrap]) if isinstance(wrap, str) else _checked(wrap(env), name)
            env = _adapted(env, source)
        return with_minigrid_bounds(env, SECOND) if source.reading == SECOND and not is_vector(env) else env
    except BaseException:
        release(source, env)
        raise


def is_borrowed(source: EnvSource) -> bool:
    """Whether the user gave a batched environment itself, and not a way to build one."""
    return 0 in source.objects and not callable(source.objects[0].fn)


def release(source: EnvSource, env: Any) -> None:
    if is_borrowed(source):
        _in_use.discard(id(source.objects[0].fn))
    else:
        close_env(env)


def _adapted(env: Any, source: EnvSource) -> Any:
    if is_vector(env):
        adapt_slots(env, lambda each: _adapted(each, source))
        return env
    if source.reading > SECOND:
        env = with_true_ends(env)
    return env if source.reading == FIRST else with_mask_in_info(env)


def _construct(source: EnvSource, given: Any, size: Size, render_mode: str | None) -> Any:
    if is_borrowed(source):
        if id(_checked(given, source.name)) in _in_use:
            raise UsageError(
                f"{source.name} is in use, and a second is needed. Pass a function that builds it."
            )
        _in_use.add(id(given))
        return given
    # Each copy gets arguments of its own, as an environment may keep and change them.
    kwargs = copy.deepcopy(source.kwargs) | ({"render_mode": render_mode} if render_mode else {})
    try:
        if not callable(given):
            given = _from_user_code(source) if ":" in given else registered(given)
        size.taken = "num_envs" not in kwargs and _takes_size(given)
        env = given(**kwargs, **({"num_envs": size.count} if size.taken else {}))
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        raise UsageError(f"{source.name} needs something that is not installed: {error}") from None
    except FAILURES as error:
        if isinstance(error, TypeError) and "__init__() missing" in str(error):
            cause = str(error).partition(" was raised from")[0]
            raise UsageError(f"cannot build {source.name}: {cause}. Check --env-kwargs.") from None
        raise env_error(f"building {source.name}", error, source.kwargs) from None
    if source.reading == FIRST and isinstance(env, gym.Env) and source.name.split(":")[-1] in gym.registry:
        env = with_minigrid_bounds(env, FIRST)
    return _checked(env, source.name)


def _takes_size(factory: Callable[..., Any]) -> bool:
    with suppress(ValueError):  # a compiled class may have no signature
        return "num_envs" in inspect.signature(factory).parameters.keys() - getattr(factory, "keywords", ())
    return False


def _checked(env: Any, name: str) -> Any:
    if not (isinstance(env, gym.Env) or is_vector(env)):
        raise UsageError(f"{name} gave a {type(env).__name__}; it must give a gymnasium.Env or VectorEnv.")
    prefix = "single_" if is_vector(env) else ""
    for space in (f"{prefix}observation_space", f"{prefix}action_space"):
        if not isinstance(getattr(env, space, None), gym.Space):
            raise UsageError(f"{name} must set {space} to a Gymnasium space.")
    return env


def _from_user_code(source: EnvSource) -> Any:
    place, _, attribute = source.name.rpartition(":")
    if place.endswith(".py"):
        if not Path(place).is_file():
            raise UsageError(f"there is no file {place}. Give its present place with --env.")
    elif not all(part.isidentifier() for part in place.split(".")):
        raise UsageError(f"{place!r} is neither a module's name nor a .py file.")
    # Each run has a source of its own, so its copies share one load even if the file changes meanwhile.
    module = import_once(source, place, source.folder)
    if attribute in gym.registry:
        return registered(attribute)
    if callable(factory := getattr(module, attribute, None)):
        return factory
    classes = [
        name for name, value in vars(module).items() if isinstance(value, type) and issubclass(value, gym.Env)
    ]
    hint = f" Its environments are {', '.join(classes)}." if classes else ""
    raise UsageError(f"{place} neither defines nor registers {attribute!r}.{hint}")
