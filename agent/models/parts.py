"""Building the part that a setting names, and holding a user's part to its contract."""

import importlib
import inspect
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.user_code import import_source

from .. import kernels
from ..notices import brief
from ..settings.parts import BUILT_IN, given_classes, not_stored, split_span
from . import contracts, members

# Each contract's function takes a part and sample arguments, and returns the width of what the part gives.
_CONTRACTS: dict[str, Callable[..., int]] = {
    "encoder": contracts.encoder,
    "core": contracts.core,
    "aux": contracts.auxiliary_loss,
    "cumulants": contracts.cumulant,
}


def find(field: str, name: str) -> Any:
    if name in given_classes:
        return given_classes[name]
    source, _, attribute = BUILT_IN[field].get(name, name).rpartition(":")
    if name in BUILT_IN[field]:
        return getattr(importlib.import_module(f".{source}", __package__), attribute)
    if source.endswith(".py") and not Path(source).is_file():
        raise UsageError(f"there is no file {source}. If a run's part has moved, give its present place.")
    found = getattr(import_source(source), attribute, None)
    if found is None and source == "__main__":
        raise not_stored(attribute)
    if not callable(found):
        raise UsageError(f"{source} defines no class {attribute}.")
    return found


def build(
    field: str, name: str, sizes: dict[str, Any], streams: Sequence[torch.Generator]
) -> tuple[nn.Module, int]:
    """The part for every member, and the width of what it gives."""
    with _blamed(field, name), kernels.using(kernels.REFERENCE), torch.random.fork_rng(devices=[]):
        plain_name, span = split_span(name)
        kind = find(field, plain_name)
        positional, keywords = _arguments(kind, field, sizes | span)
        trial = kind(*positional, **keywords)
        contracts.require(isinstance(trial, nn.Module), "it must be a torch.nn.Module")
        with torch.enable_grad():
            samples = contracts.samples(field, trial, sizes)
            width = _CONTRACTS[field](trial.eval(), *samples)
        part = members.stack(lambda: kind(*positional, **keywords), streams)
        if len(streams) > 1 and not vars(type(part)).get("stackable"):
            members.try_to_vectorise(part, *members.repeated(samples, len(streams)))
    return part, width


def _arguments(kind: Any, field: str, sizes: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Encoders and cores get their two sizes under any names. All else is there for the asking."""
    positional = [sizes["input_size"], sizes["hidden_size"]] if field in ("encoder", "core") else []
    asked = list(inspect.signature(kind).parameters.values())[len(positional) :]
    for each in asked:
        optional = each.default is not each.empty or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        contracts.require(
            optional or each.name in sizes,
            f"its constructor takes `{each.name}`, and may take only {', '.join(sizes)}",
        )
    return positional, {each.name: sizes[each.name] for each in asked if each.name in sizes}


@contextmanager
def _blamed(field: str, name: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except contracts.BrokenError as error:
        raise UsageError(f"--{field} {name} breaks its contract: {error}.") from None
    except Exception as error:
        libraries = (str(Path(torch.__file__).parent), str(Path(__file__).parents[2] / "agent"), "<")
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith(libraries)]
        where = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
        raise UsageError(f"--{field} {name} failed{where} when tried out: {brief(error)}.") from None
