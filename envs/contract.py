"""What `reset` and `step` must return, and how an environment's failure is reported."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import gymnasium as gym

from .errors import EnvError, UsageError

# An environment that calls `sys.exit` has failed too, whatever its status.
FAILURES = (Exception, SystemExit)
_BAD_VALUE = (TypeError, ValueError, LookupError, AssertionError, ArithmeticError, gym.error.Error)


class ContractError(Exception):
    """An environment returned something that its spaces rule out. The batch adds where and when."""


def env_error(
    where: str, error: BaseException, kwargs: Mapping[str, Any] | None = None
) -> EnvError | UsageError:
    """One line for a broken contract, or a failure that `kwargs` may explain; otherwise the traceback."""
    if isinstance(error, ContractError):
        return EnvError(f"{where}: {error}")
    if isinstance(error, UsageError | EnvError):
        return error
    if kwargs and isinstance(error, _BAD_VALUE):
        cause = " ".join(str(error).partition(" was raised from")[0].split())[:300]
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return UsageError(
            f"{where}: {type(error).__name__}: {cause} ({Path(frame.filename).name}, line {frame.lineno}). "
            f"Check --env-kwargs: {', '.join(kwargs)}."
        )
    return EnvError(f"{where} raised an exception:\n{''.join(traceback.format_exception(error)).rstrip()}")


@contextmanager
def blaming(where: str, kwargs: Mapping[str, Any] | None = None) -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        raise env_error(where, error, kwargs) from None


def reset_env(env: Any, seed: Any, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
    match env.reset(seed=seed, options=options) if options else env.reset(seed=seed):
        case (observation, Mapping() | list() | None as info):
            return observation, _info(env, info)
    raise ContractError("reset() must return (observation, info), where info is a dict")


def step_env(env: Any, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
    result = env.step(action)
    try:
        observation, reward, terminated, truncated, info = result
    except (TypeError, ValueError):
        raise ContractError("step() must return (observation, reward, terminated, truncated, info)") from None
    return observation, reward, terminated, truncated, info if type(info) is dict else _info(env, info)


def close_env(env: Any) -> None:
    with suppress(*FAILURES):  # a failure here would hide the error that ended the run
        env.close()


def is_vector(env: Any) -> bool:
    """Some batched simulators have `VectorEnv`'s attributes without deriving from it."""
    traits = ("num_envs", "single_observation_space", "single_action_space")
    return isinstance(env, gym.vector.VectorEnv) or all(hasattr(env, name) for name in traits)


def _info(env: Any, info: Any) -> dict[str, Any]:
    if isinstance(info, list) and isinstance(env, gym.vector.VectorEnv):  # as `DictInfoToList` leaves it
        merged: dict[str, Any] = {}
        for slot, own in enumerate(info):
            env._add_info(merged, own, slot)
        return merged
    if not (info is None or isinstance(info, Mapping)):
        raise ContractError(f"info is a {type(info).__name__}, not a dict")
    return dict(info or {})
