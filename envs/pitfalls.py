"""Environments that would train or score wrongly without a sign, and so are refused."""

import copy
from contextlib import closing, suppress
from typing import Any

from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from .contract import FAILURES
from .errors import UsageError
from .stacks import base_of, layers
from .vectors import declared_mode


def refuse_running_statistics(env: Any) -> None:
    for layer in reversed(list(layers(env))[:-1]):
        kinds = {type(value).__name__ for value in vars(layer).values()}
        if getattr(layer, "update_running_mean", "RunningMeanStd" in kinds):
            raise UsageError(
                f"{type(layer).__name__} keeps running statistics, which evaluation, resuming and export "
                "would lose. Leave it out: the agent standardises observations and scales rewards itself."
            )


def refuse_unsound_batch(env: Any, name: str) -> None:
    base, mode = base_of(env), declared_mode(env)
    if mode is None:
        raise UsageError(
            f"{name} does not say when it resets. Set its metadata['autoreset_mode'] to 'SameStep' if the "
            "step that ends an episode returns the next one's first observation, or else to 'NextStep'."
        )
    if isinstance(base, SyncVectorEnv):
        refuse_running_statistics(base.envs[0])
    if isinstance(base, AsyncVectorEnv):
        with closing(base.env_fns[0]()) as slot:
            refuse_running_statistics(slot)
            if mode == AutoresetMode.SAME_STEP and _reset_overwrites(slot):
                raise UsageError(
                    f"the environments in {name} reuse their observation's array, so the batch would lose "
                    "each episode's last. Wrap each in lambda_discrepancy.wrappers.CopyObservation."
                )


def _reset_overwrites(env: Any) -> bool:
    with suppress(*FAILURES):  # the action may be a forbidden one
        env.reset(seed=0)
        observation = env.step(env.action_space.sample())[0]
        before = copy.deepcopy(observation)
        env.reset()
        return not data_equivalence(observation, before, exact=True)
    return False
