"""The settings that an earlier release stored, in today's terms."""

from typing import Any

from lambda_discrepancy.envs.pomdp import is_pomdp_path
from lambda_discrepancy.envs.tasks import is_task

from ..notices import notify
from .chain import make_config
from .config import Config

# How a release behaved before it had each of these settings.
_BEFORE: dict[str, Any] = {
    "traces": (),
    "window": 0,
    "shortcut": False,
    "aux": (),
    "init_from": None,
    "privileged_critic": False,
    "cumulants": (),
    "bonus": "entropy",
    "entropy_target": None,
    "train_gamma": None,
    "target_kl": None,
    "anneal_entropy": False,
    "precision": "float32",
    "eval_every": None,
    "eval_episodes": 20,
    "raw_history": True,
    "history_gain": 1.0,
    "filters": 0,
    "lookahead": 0.0,
    "advantages_from": "first",
    "level_values": False,
    "pool_advantages": False,
    "expected_rewards": False,
    "novelty_until": 0,
    "normalize_images": False,
    "grid": True,
}

# What a study got without asking: from each edition of the defaults, and on some tasks from a recipe.
_FIRST_DEFAULTS = _BEFORE | {"lr": 1e-3, "entropy_coef": 0.01, "gae_lambda": 0.95}
_FIRST_DEFAULTS |= {"epochs": 4, "value_coef": 0.5, "max_grad_norm": 0.5}
_SECOND_DEFAULTS = _FIRST_DEFAULTS | {"lr": 2e-3, "entropy_coef": 0.04, "anneal_entropy": True}
_SECOND_DEFAULTS |= {"traces": (1.0,), "window": 16, "shortcut": True}
_POPGYM = ("RepeatPreviousMedium", "RepeatPreviousHard", "CountRecallEasy", "AutoencodeEasy")
_HAD_RECIPES = ("CartPoleNoVel-v1", "MiniGrid-MemoryS7-v0", *(f"popgym-{name}-v0" for name in _POPGYM))
_FROM_RECIPES: dict[str, tuple[Any, ...]] = {
    "wrap": (("categories",),),
    "total_steps": (1e5, 1.5e5, 3e5, 5e5, 1e6, 1.5e6, 2e6, 3e6, 5e6, 1e7),
    "num_envs": (16, 32, 64, 128, 256),
    "rollout_steps": (16, 32, 64, 256),
    "epochs": (2, 3, 4, 8),
    "hidden_size": (32, 64, 128, 256),
    "encoder": ("dense", "skip"),
    "core": ("gru", "dense"),
    "previous_action": (True, False),
    "traces": ((), (0.9,), (1.0,)),
    "window": (0, 16, 32, 64, 104),
    "shortcut": (True, False),
    "aux": ((), ("feed",)),
    "ld_weight": (0.125, 0.5),
    "gae_lambda": (0.0, 0.4, 0.5, 0.8, 0.95),
    "lr": (1e-3, 2e-3, 3e-3, 5e-3),
    "entropy_coef": (0.01, 0.04, 0.05, 0.1, 0.15, 0.2, 0.4, 2.0, 2.2, 4.0),
    "bonus": ("barrier",),
    "entropy_target": ((0.4, 0.05), (0.6, 0.05), (0.9, 0.7, 0.2)),
    "gamma": (None,),
    "train_gamma": (0.0, 0.5, 0.95, 0.98, 0.995),
    "anneal_entropy": (True, False),
}


def is_from_earlier_release(settings: dict[str, Any]) -> bool:
    """Of a config.json, which has no version, but holds every setting of its time."""
    from_first = len(settings) >= 32 and settings.keys() & _BEFORE.keys() <= {"anneal_entropy"}
    return from_first or {"defaults", "ld_gradient"} <= settings.keys()


def upgrade_settings(settings: dict[str, Any]) -> dict[str, Any]:
    settings = settings | {name: value for name, value in _BEFORE.items() if name not in settings}
    settings.pop("defaults", None)
    if settings.pop("ld_gradient", "all") != "all":
        notify(
            "note: this run had --ld-gradient memory. If it trains on, the discrepancy trains the heads too."
        )
    return settings


def named_settings(config: Config, stored: dict[str, Any]) -> tuple[str, ...]:
    """Those that a study's command must have named. Studies of formats 1 and 2 do not say."""
    basis = {name: getattr(config, name) for name in ("env", "env_kwargs", "agent", "preset")}
    defaults = _SECOND_DEFAULTS if stored.get("defaults") == 2 else _FIRST_DEFAULTS
    usual = vars(make_config(basis, defaults))
    had_recipe = is_task(config.env) or is_pomdp_path(config.env) or config.env in _HAD_RECIPES
    unasked = {name: [value] for name, value in usual.items()}
    for name, values in _FROM_RECIPES.items() if had_recipe else ():
        unasked[name] += values
    return (*basis, *(name for name, value in vars(config).items() if value not in unasked[name]))
