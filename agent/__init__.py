"""Recurrent PPO with the λ-discrepancy. The names in `__all__` are public; the submodules are not."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agent.api import Policy, RunResult, evaluate, load_policy, resume, train

__all__ = ["Policy", "RunResult", "evaluate", "load_policy", "resume", "train"]


def __getattr__(name: str) -> Any:
    # On first use, so that --help does not wait for torch.
    if name in __all__:
        return getattr(importlib.import_module("agent.api"), name)
    raise AttributeError(f"module 'agent' has no attribute {name!r}")
