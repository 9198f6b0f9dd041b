"""`--preset paper`: the network and settings of Allen et al. (2024), with nothing added."""

from typing import Any

from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.tasks import is_task

from .config import Config

_GENERAL = {
    "encoder": "dense",
    "traces": (),
    "window": 0,
    "lookahead": 0.0,
    "shortcut": False,
    "history_gain": 1.0,
    "aux": (),
    "num_envs": 4,
    "rollout_steps": 128,
    "epochs": 4,
    "minibatches": 4,
    "lr": 1e-3,
    "gamma": None,
    "gae_lambda": 0.95,
    "entropy_coef": 0.01,
    "bonus": "entropy",
    "advantages_from": "first",
    "level_values": False,
    "pool_advantages": False,
    "expected_rewards": False,
    "novelty_until": 0,
    "entropy_target": None,
    "clip": 0.2,
    "clip_value": True,
    "value_coef": 0.5,
    "max_grad_norm": 0.5,
    "anneal_lr": True,
    "anneal_entropy": False,
    "time_limit_terminal": True,
    "normalize_observations": False,
    "normalize_images": False,
    "scale_rewards": False,
}
# The released code leaves normalisation off, but follows the published RockSample curve only with it on.
_ROCKSAMPLE = {
    "entropy_coef": 0.35,
    "normalize_observations": True,
    "scale_rewards": True,
    "previous_action": False,
}
_LARGE = {"total_steps": 10_000_000, "hidden_size": 512, "entropy_coef": 0.05, "previous_action": True}
_TASKS: dict[str, dict[str, Any]] = {
    "tmaze": {"total_steps": 3_000_000, "hidden_size": 32, "entropy_coef": 0.05, "previous_action": False},
    "rocksample_11_11": {**_ROCKSAMPLE, "total_steps": 3_000_000, "hidden_size": 128},
    "rocksample_15_15": {**_ROCKSAMPLE, "total_steps": 10_000_000, "hidden_size": 256},
    "battleship_10": {**_LARGE, "encoder": "skip"},
    "pocman": _LARGE,
}
# ld: learning rate, λ0, λ1, β. The baselines: learning rate, λ.
_AGENTS: dict[str, dict[str, tuple[float, ...]]] = {
    "tmaze": {"ld": (2.5e-3, 0.9, 0.5, 0.0), "rnn": (2.5e-3, 0.7)},
    "rocksample_11_11": {"ld": (2.5e-4, 0.1, 0.95, 0.5), "rnn": (2.5e-4, 0.7), "memoryless": (2.5e-4, 0.1)},
    "rocksample_15_15": {"ld": (2.5e-4, 0.1, 0.5, 0.25), "rnn": (2.5e-5, 0.5), "memoryless": (2.5e-5, 0.1)},
    "battleship_10": {"ld": (2.5e-4, 0.1, 0.95, 0.5), "rnn": (2.5e-5, 0.7), "memoryless": (2.5e-5, 0.1)},
    "pocman": {"ld": (2.5e-4, 0.95, 0.5, 0.5), "rnn": (2.5e-5, 0.7), "memoryless": (2.5e-4, 0.7)},
}


def task_of(config: Config) -> str:
    """The environment's whole name, but the same for the built-in T-mazes of every length."""
    if config.env.startswith("tmaze"):
        return "tmaze" if is_task(config.env) else ""
    return config.env


def is_published(config: Config) -> bool:
    """Whether the paper has tuned settings for this task and agent, besides its general ones."""
    return config.agent in _AGENTS.get(task_of(config), {})


def paper_settings(config: Config, given: dict[str, Any]) -> dict[str, Any]:
    """`config` is what the `given` settings alone would make."""
    settings = _GENERAL | {"previous_action": config.agent != "memoryless"} | _TASKS.get(task_of(config), {})
    if is_published(config):
        lr, first, *rest = _AGENTS[task_of(config)][config.agent]
        settings |= {"lr": lr, "gae_lambda": first}
        if rest:
            settings |= {"lambdas": (first, rest[0]), "ld_weight": rest[1]}
    if config.agent == "ld" and "lambdas" in given:
        firsts = {lambdas[0] for lambdas in config.values("lambdas")}
        if len(firsts) > 1 and "gae_lambda" not in given:
            raise UsageError("the paper ties the actor to the first head. With this grid, give --gae-lambda.")
        settings["gae_lambda"] = firsts.pop()
    return settings
