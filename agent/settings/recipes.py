"""Settings tuned for single tasks. Each is laid over the defaults, and never changes the kind of agent."""

from typing import Any

from lambda_discrepancy.envs.tasks import is_task

from .config import Config

_PLAIN = {"history_gain": 1.0, "previous_action": False, "window": 0}
# Sampling blindly loses, so under an entropy bonus it dies out before the far rocks are learnt.
_ROCKSAMPLE = {
    **_PLAIN,
    "total_steps": 3_000_000,
    "hidden_size": 128,
    "previous_action": False,
    "window": 0,
    "num_envs": 128,
    "rollout_steps": 16,
    "epochs": 8,
    "gae_lambda": 0.4,
    "bonus": "barrier:100",
}
# A policy that narrows early forgets the far rocks, or walks straight to the exit.
_ONE_STEP_READINGS = {
    **_PLAIN,
    "total_steps": 5_000_000,
    "previous_action": False,
    "traces": (0.9,),
    "window": 0,
    "shortcut": False,
    "num_envs": 256,
    "rollout_steps": 16,
    "epochs": 2,
    "lr": 5e-3,
    "gamma": 0.995,
    "gae_lambda": 0.4,
    "entropy_coef": 2.0,
    "entropy_target": (0.995, 0.96, 0.91, 0.87, 0.84, 0.8),
}

RECIPES: dict[str, dict[str, Any]] = {
    "rocksample_5_5": {**_ROCKSAMPLE, "total_steps": 1_000_000, "hidden_size": 64},
    "rocksample_7_8": {**_ROCKSAMPLE, "total_steps": 1_000_000, "hidden_size": 64},
    "rocksample_11_11": _ROCKSAMPLE,
    "rocksample_15_15": {
        **_ROCKSAMPLE,
        "total_steps": 10_000_000,
        "num_envs": 256,
        "epochs": 3,
        "lr": 3e-3,
        "gamma": 0.995,
        "bonus": "barrier:55",
    },
    "rocksample_11_11 one_step": _ONE_STEP_READINGS,
    "rocksample_15_15 one_step": {**_ONE_STEP_READINGS, "total_steps": 10_000_000},
}


def task_of(config: Config) -> str:
    """The environment's whole name, but the same for the built-in T-mazes of every length."""
    if config.env.startswith("tmaze"):
        return "tmaze" if is_task(config.env) else ""
    return config.env


def recipe_settings(config: Config) -> dict[str, Any]:
    task = task_of(config)
    return RECIPES.get(f"{task} {config.env_kwargs.get('readings')}") or RECIPES.get(task, {})
