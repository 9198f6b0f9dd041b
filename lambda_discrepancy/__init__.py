"""Recurrent PPO with the λ-discrepancy. Importing this registers the environments' Gymnasium ids.

The names in `__all__` are public; docs/api.md lists the rest.
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

# In a clone, `agent/` and `envs/` lie beside this folder, and the links in here are for editors and mypy.
# Those two have no __init__.py, so that they never hide a user's own `agent` or `envs`.
_inner = Path(__file__).with_name("agent")
if _inner.is_symlink() or not _inner.is_dir():
    __path__.insert(0, str(_inner.parent.parent))

from .envs import errors, pomdp, wrappers
from .envs.errors import EnvError, RunError, UsageError
from .envs.pomdp import POMDP, parse_pomdp, read_pomdp
from .envs.tasks import register_tasks
from .envs.wrappers import apply_wraps, register_masked_ids

if TYPE_CHECKING:
    from .agent.api import (
        Event,
        Policy,
        RunResult,
        StudyResult,
        TuneResult,
        discrepancy_loss,
        evaluate,
        lambda_returns,
        load_policy,
        resume,
        sampled_test,
        study,
        train,
        tune,
    )

__version__ = "0.2.0"
__all__ = [
    "POMDP",
    "EnvError",
    "Event",
    "Policy",
    "RunError",
    "RunResult",
    "StudyResult",
    "TuneResult",
    "UsageError",
    "apply_wraps",
    "discrepancy_loss",
    "errors",
    "evaluate",
    "lambda_returns",
    "load_policy",
    "parse_pomdp",
    "pomdp",
    "read_pomdp",
    "resume",
    "sampled_test",
    "study",
    "train",
    "tune",
    "wrappers",
]

register_tasks()
register_masked_ids()


def __getattr__(name: str) -> Any:
    # On first use, so that neither --help nor a user of the environments waits for torch.
    if name in __all__:
        return getattr(importlib.import_module(".agent.api", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
