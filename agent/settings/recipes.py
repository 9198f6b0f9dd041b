"""Settings tuned for single tasks. Each is laid over the defaults, and never changes the kind of agent."""

from typing import Any

from .config import Config

_ROCKSAMPLE = {
    "total_steps": 10_000_000,
    "hidden_size": 128,
    "num_envs": 256,
    "rollout_steps": 16,
    "epochs": 3,
    "lr": 1e-3,  # over so many steps, a higher rate saturates the GRU
    "gamma": 0.995,
    "gae_lambda": 0.4,
    # Sampling blindly loses, so under an entropy bonus it dies out before the far rocks are learnt.
    "bonus": "barrier:45",
    "history_gain": 1.0,
    "previous_action": False,
    "window": 0,
    "lookahead": 0.0,
}

RECIPES: dict[str, dict[str, Any]] = {
    "rocksample_5_5": {**_ROCKSAMPLE, "total_steps": 2_000_000, "hidden_size": 64},
    "rocksample_7_8": {**_ROCKSAMPLE, "total_steps": 3_000_000, "hidden_size": 64},
    "rocksample_11_11": {**_ROCKSAMPLE, "bonus": "barrier:70"},
    "rocksample_11_11 one_step": {**_ROCKSAMPLE, "traces": (0.9,)},
    "rocksample_15_15": _ROCKSAMPLE,
    # A good shot shows at once, so looking far ahead only adds noise.
    "battleship_10": {
        "total_steps": 1_500_000,
        "hidden_size": 32,
        "num_envs": 64,
        "rollout_steps": 32,
        "gamma": 0.95,
        "gae_lambda": 0.5,
        "entropy_coef": 0.02,
    },
}


def recipe_settings(config: Config) -> dict[str, Any]:
    return RECIPES.get(f"{config.env} {config.env_kwargs.get('readings')}") or RECIPES.get(config.env, {})
