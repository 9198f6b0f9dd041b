"""Settings tuned for single tasks. Each is laid over the defaults, and never changes the kind of agent."""

from typing import Any

from .config import Config

# RockSample's recipes were tuned with these.
_PLAIN = {
    "previous_action": False,
    "window": 0,
    "history_gain": 1.0,
    "lookahead": 0.0,
    "advantages_from": "first",
    "level_values": False,
    "pool_advantages": False,
    "novelty_until": 0,
    "value_coef": 0.5,
    "max_grad_norm": 0.5,
}
# Sampling blindly loses, so under an entropy bonus it dies out before the far rocks are learnt.
_ROCKSAMPLE = {
    **_PLAIN,
    "total_steps": 3_000_000,
    "hidden_size": 128,
    "num_envs": 128,
    "rollout_steps": 16,
    "epochs": 8,
    "gae_lambda": 0.4,
    "bonus": "barrier:80",
}
# A policy that narrows early forgets the far rocks, or walks straight to the exit.
_ONE_STEP_READINGS = {
    **_PLAIN,
    "total_steps": 5_000_000,
    "traces": (0.9,),
    "shortcut": False,
    "num_envs": 256,
    "rollout_steps": 16,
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
        "bonus": "barrier:44",
    },
    "rocksample_11_11 one_step": _ONE_STEP_READINGS,
    "rocksample_15_15 one_step": {**_ONE_STEP_READINGS, "total_steps": 10_000_000},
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
