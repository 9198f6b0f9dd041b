"""The rows of `benchmarks.learning`. All tuning used seeds below 100."""

from pathlib import Path
from typing import Any, NamedTuple

MEMORY_TASKS = Path(__file__).with_name("memory_tasks.py")
ONE_STEP = {"readings": "one_step"}


class Row(NamedTuple):
    settings: dict[str, Any]
    seeds: int
    published: float | None = None  # the best such score
    solved: float | None = None  # the return from which a seed counts as having solved the task
    search: dict[str, Any] | None = None  # a grid that is tried first, on other seeds


def _popgym(name: str, **settings: Any) -> dict[str, Any]:
    return {"env": f"popgym-{name}-v0", **settings}


RECORDS = {
    "battleship_10": Row({"env": "battleship_10"}, 3, 19),
    "rocksample_11_11": Row({"env": "rocksample_11_11"}, 2, 25),
    "RepeatPreviousMedium": Row(_popgym("RepeatPreviousMedium"), 3, 1.0),
    "RepeatPreviousHard": Row(_popgym("RepeatPreviousHard"), 3, 0.91),
    "CountRecallEasy": Row(_popgym("CountRecallEasy"), 3, 0.51),
    "rocksample_11_11_one_step": Row({"env": "rocksample_11_11", "env_kwargs": ONE_STEP}, 3),
    "rocksample_15_15": Row({"env": "rocksample_15_15"}, 3, 23.5),
    "AutoencodeEasy": Row(_popgym("AutoencodeEasy"), 3, 0.5),
}

# Each recipe at a part of its budget, whole and with one choice undone.
_UNDONE: dict[str, tuple[int, dict[str, dict[str, Any]]]] = {
    "battleship_10": (
        300_000,
        {"no_traces": {"traces": ()}, "no_feed": {"aux": ()}, "no_shortcut": {"shortcut": False}},
    ),
    "RepeatPreviousMedium": (
        80_000,
        {core: {"window": 0, "core": core} for core in ("gru", "lru", "matrix")},
    ),
    "CountRecallEasy": (200_000, {core: {"traces": (), "core": core} for core in ("gru", "lru", "matrix")}),
}
PARTS = {
    f"{task}/{label}": Row(RECORDS[task].settings | changes | {"total_steps": steps}, 3)
    for task, (steps, variants) in _UNDONE.items()
    for label, changes in {"recipe": {}, **variants}.items()
}
# At full length, beside its record: this recipe gains most in its last third.
PARTS["rocksample_11_11/entropy"] = Row(
    {"env": "rocksample_11_11", "bonus": "entropy", "entropy_coef": 0.4}, 3
)


def _editions(rows: dict[str, Row]) -> dict[str, Row]:
    return {
        f"{name}/{edition}": row._replace(settings=row.settings | {"defaults": edition})
        for name, row in rows.items()
        for edition in (2, 1)
    }


DEFAULTS = {
    "tmaze_10": Row({"env": "tmaze_10"}, 20, solved=3.9),
    "PositionOnlyCartPoleEasy": Row(_popgym("PositionOnlyCartPoleEasy"), 20, solved=0.95),
    **{name: Row({"env": f"{MEMORY_TASKS}:{name}"}, 3, solved=0.9) for name in ("Recall", "Repeat", "Doors")},
    **_editions({"Pendulum": Row({"env": "Pendulum-v1", "total_steps": 300_000}, 3)}),
}
_SHORT = {"total_steps": 150_000}
# No setting was chosen by looking at these.
UNSEEN = _editions(
    {
        "Acrobot": Row({"env": "Acrobot-v1", **_SHORT}, 3),
        "CartPole": Row({"env": "CartPole-v1", **_SHORT}, 3),
        **{
            name: Row(_popgym(name, **_SHORT), 3)
            for name in ("RepeatFirstEasy", "NoisyPositionOnlyCartPoleEasy", "MineSweeperEasy")
        },
    }
)

# A bare GRU, so that whatever is remembered has to be learnt.
_BARE = {"defaults": 1, "hidden_size": 32, "num_envs": 32, "rollout_steps": 32, "epochs": 2}
_NEED_MEMORY: dict[str, dict[str, Any]] = {
    "tmaze_15": {"env": "tmaze_15", "total_steps": 120_000},
    "parity_check": {"env": "parity_check", "total_steps": 10_000},
    "rocksample_5_5": {"env": "rocksample_5_5", "env_kwargs": ONE_STEP, "total_steps": 250_000},
    "pocman": {"env": "pocman", "total_steps": 200_000},
}
_RATES, _WEIGHTS = {"lr": (2e-3, 6e-3)}, {"ld_weight": (0.125, 0.5)}
# With one head there is no weight to tune, so its λ gets that share of the search.
_DISCREPANCIES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "none": ({"agent": "rnn"}, {"gae_lambda": (0.6, 0.95)}),
    "paper": ({}, _WEIGHTS),
    "memory_only": ({"ld_gradient": "memory"}, _WEIGHTS),
    "general": ({"cumulants": ("observation:0.9",)}, _WEIGHTS),
}
VERDICT = {
    f"{task}/{label}": Row(_BARE | settings | changes, 10, search=_RATES | grid)
    for task, settings in _NEED_MEMORY.items()
    for label, (changes, grid) in _DISCREPANCIES.items()
}

TABLES = {"records": RECORDS, "parts": PARTS, "defaults": DEFAULTS, "unseen": UNSEEN, "verdict": VERDICT}
