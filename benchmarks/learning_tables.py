"""The rows of `benchmarks.learning`. All tuning used seeds below 100."""

from pathlib import Path
from typing import Any, NamedTuple

MEMORY_TASKS = Path(__file__).with_name("memory_tasks.py")
ONE_STEP = {"readings": "one_step"}


class Row(NamedTuple):
    settings: dict[str, Any]
    seeds: int
    solved: float | None = None  # the return from which a seed counts as having solved the task
    search: dict[str, Any] | None = None  # a grid that is tried first, on other seeds


def _popgym(name: str, **settings: Any) -> dict[str, Any]:
    return {"env": f"popgym-{name}-v0", **settings}


RECORDS = {
    "battleship_10": Row({"env": "battleship_10"}, 5, solved=47),
    "rocksample_11_11": Row({"env": "rocksample_11_11"}, 5, solved=42),
    "rocksample_11_11_one_step": Row({"env": "rocksample_11_11", "env_kwargs": ONE_STEP}, 5, solved=35),
    "rocksample_15_15": Row({"env": "rocksample_15_15"}, 3),
}

# The default agent at 200,000 steps, whole and without one part, where that part should count.
# Novelty and pooling were chosen on these very tasks.
_PRACTICAL = Path(__file__).with_name("practical_tasks.py")
_WITHOUT: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "filters": (_popgym("RepeatPreviousHard"), {"filters": 0}),
    "traces": (_popgym("MultiarmedBanditMedium"), {"traces": ()}),
    "lookahead": (_popgym("CountRecallMedium"), {"lookahead": 0}),
    "novelty": ({"env": "MountainCar-v0"}, {"novelty_until": 0}),
    "offset": ({"env": f"{MEMORY_TASKS}:PaidRepeat"}, {"level_values": False}),
    "pooling": ({"env": f"{_PRACTICAL}:Maintenance"}, {"pool_advantages": False, "max_grad_norm": 0.5}),
}
PARTS = {
    f"{part}/{label}": Row(task | {"total_steps": 200_000} | changes, 3)
    for part, (task, undone) in _WITHOUT.items()
    for label, changes in {"with": {}, "without": undone}.items()
}

# The advice in docs/memory.md, followed and not.
_ADVICE: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "window": ({"env": f"{MEMORY_TASKS}:Repeat", "env_kwargs": {"lag": 150}}, {"window": 200}),
    "zero_discount": ({"env": f"{_PRACTICAL}:Catalogue"}, {"train_gamma": 0.0}),
    "short_discount": ({"env": f"{_PRACTICAL}:Pricing"}, {"train_gamma": 0.9}),
}
ADVICE = {
    f"{name}/{label}": Row(task | changes, 3)
    for name, (task, advised) in _ADVICE.items()
    for label, changes in {"with": advised, "without": {}}.items()
}

# One kind of memory each, with no flags.
MEMORY = {
    name: Row({"env": f"{MEMORY_TASKS}:{name}"}, 2, solved=0.9) for name in ("Recall", "Repeat", "Doors")
}

# A card from 32 steps ago, with no memory but the core's.
_CORE_ALONE = _popgym("RepeatPreviousMedium", traces=(), window=0, total_steps=200_000)
CORES = {core: Row(_CORE_ALONE | {"core": core}, 3, solved=0.9) for core in ("attention", "gru")}

# A bare GRU, so that whatever is remembered has to be learnt.
_BARE = {"traces": (), "window": 0, "shortcut": False, "previous_action": True, "hidden_size": 32}
_PLAIN_PPO: dict[str, Any] = {"num_envs": 32, "rollout_steps": 32, "epochs": 2, "gae_lambda": 0.95}
_PLAIN_PPO |= {"lookahead": 0, "advantages_from": "first", "pool_advantages": False}
_PLAIN_PPO |= {"level_values": False, "value_coef": 0.5, "max_grad_norm": 0.5}
_FIXED_BONUS = {"bonus": "entropy", "entropy_coef": 0.05, "anneal_entropy": False}
_NEED_MEMORY: dict[str, dict[str, Any]] = {
    "tmaze_15": {"env": "tmaze_15", "total_steps": 120_000},
    "parity_check": {"env": "parity_check", "total_steps": 10_000, "entropy_coef": 0.01},
    "rocksample_5_5": {"env": "rocksample_5_5", "env_kwargs": ONE_STEP, "total_steps": 250_000}
    | {"entropy_coef": 0.4, "gae_lambda": 0.4, "gamma": 0.99},
    "pocman": {"env": "pocman", "total_steps": 200_000},
}
_RATES, _WEIGHTS = {"lr": (2e-3, 6e-3)}, {"ld_weight": (0.125, 0.5)}
# With one head there is no weight to tune, so its λ gets that share of the search.
_DISCREPANCIES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "none": ({"agent": "rnn"}, {"gae_lambda": (0.6, 0.95)}),
    "paper": ({}, _WEIGHTS),
    "general": ({"cumulants": ("observation:0.9",)}, _WEIGHTS),
}
VERDICT = {
    f"{task}/{label}": Row(_BARE | _PLAIN_PPO | _FIXED_BONUS | settings | changes, 10, search=_RATES | grid)
    for task, settings in _NEED_MEMORY.items()
    for label, (changes, grid) in _DISCREPANCIES.items()
}

TABLES = {
    "records": RECORDS,
    "parts": PARTS,
    "advice": ADVICE,
    "memory": MEMORY,
    "cores": CORES,
    "verdict": VERDICT,
}
