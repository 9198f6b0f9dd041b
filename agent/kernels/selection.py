"""Chooses, for one device, between each compiled kernel and its reference.

A kernel NAME is a function in `reference`, a field of `Kernels`, a line in TITLES, `probes.NAME`, and a
module NAME with `build(device)` in `cpu` and in `cuda`.
"""

import ast
import hashlib
import importlib
import inspect
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from lambda_discrepancy.envs.errors import UsageError

from ..notices import brief
from . import probes, reference

# Each kernel's title, and the `digest` of the reference that it was written for.
TITLES = {
    "lambda_returns": ("λ-returns", "4cdd2f93"),
    "gru_scan": ("GRU scan", "5f7bbdf9"),
    "dense": ("dense layers", "005ae295"),
    "adam_step": ("optimiser", "b0ef0e94"),
}
BACKENDS = {"cpu": "compiled CPU (numba)", "cuda": "CUDA kernel (NVRTC)"}
CURES = {
    "cpu": "Run: pip install --upgrade numba",
    "cuda": "Install the extra that matches torch's CUDA: `cuda` for 13, `cuda12` for 12 or an older card.",
}
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Kernels:
    """The implementations in use. `reference` documents their arguments."""

    lambda_returns: Callable[..., tuple[Tensor, Tensor]] = reference.lambda_returns
    gru_scan: Callable[..., Tensor] = reference.gru_scan
    dense: Callable[..., Tensor] = reference.dense
    adam_step: Callable[..., Tensor] = reference.adam_step
    replay: bool = False  # whether training should replay its work without its Python
    summary: str = "kernels: plain torch"
    notices: tuple[str, ...] = ()  # why a compiled kernel is not used


REFERENCE = Kernels()
_active = ContextVar("kernels", default=REFERENCE)


def active() -> Kernels:
    # torch.export cannot trace a context variable, nor a compiled kernel.
    return REFERENCE if torch.compiler.is_compiling() else _active.get()


@contextmanager
def using(kernels: Kernels) -> Iterator[None]:
    token = _active.set(kernels)
    try:
        yield
    finally:
        _active.reset(token)


def select_kernels(
    device: torch.device, choice: Literal["auto", "compiled", "reference"] = "auto"
) -> Kernels:
    """Builds each compiled kernel and compares it with its reference on a small input.

    One that is missing, fails or disagrees gives way under "auto", and raises UsageError under "compiled".
    """
    functions: dict[str, Any] = {name: getattr(reference, name) for name in TITLES}
    if choice == "reference":
        return Kernels(**functions)
    compiled, notices, broken = [], [], False
    for name, (title, written_for) in TITLES.items():
        if digest(functions[name]) != written_for:
            notices.append(f"note: reference.{name} has been edited, so it runs in place of its kernel.")
            continue
        try:
            functions[name] = _checked(name, device)
            compiled.append(title)
        except Exception as error:  # imports, compilers and drivers raise many kinds
            cause = f"{brief(error)}. {CURES.get(device.type, '')}"
            if choice == "compiled":
                raise UsageError(f"Cannot use the compiled {title}: {cause}") from error
            notices.append(f"FALLING BACK to plain torch for the {title}, which is much slower: {cause}")
            broken = True
    summary = f"{', '.join(compiled)}: {BACKENDS[device.type]}" if compiled else REFERENCE.summary
    replay = device.type == "cuda" or not broken
    return Kernels(**functions, replay=replay, summary=summary, notices=tuple(notices))


def digest(function: Callable[..., Any]) -> str:
    """Of a function's statements, whatever their layout, comments and docstring."""
    try:
        definition: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
        statements = definition.body[bool(ast.get_docstring(definition)) :]
    except (OSError, TypeError, SyntaxError, AttributeError):  # it has been replaced by something else
        return ""
    return hashlib.sha256("\n".join(map(ast.unparse, statements)).encode()).hexdigest()[:8]


def disagreement(name: str, function: Callable[..., Any], device: torch.device, backend: str) -> float:
    """The largest difference between a backend's kernel and its reference, on the kernel's probe."""
    probe = getattr(probes, name)
    with torch.inference_mode(False), torch.enable_grad():
        results = probe(function, probes.Draws(device, backend))
        # The reference runs on the CPU, where TF32 cannot blur the comparison.
        answers = probe(getattr(reference, name), probes.Draws(torch.device("cpu"), backend))
        pairs = zip(results, answers, strict=True)
        return torch.stack([(got.cpu() - wanted).abs().max() for got, wanted in pairs]).max().item()


def _checked(name: str, device: torch.device) -> Callable[..., Any]:
    device = torch.empty(0, device=device).device  # as its tensors will name it
    module = importlib.import_module(f".{device.type}.{name}", __package__)
    function: Callable[..., Any] = module.build(device)
    gap = disagreement(name, function, device, device.type)
    if not gap <= TOLERANCE:
        raise RuntimeError(f"it disagrees with its reference by {gap:.2g}")
    return function
