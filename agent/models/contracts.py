"""What each kind of part must do, tried on a small input before any training."""

from typing import Any

import torch
from torch import Tensor

from .minibatch import Minibatch

STEPS, ENVS = 5, 3


class BrokenError(Exception):
    """Its message says how."""


def require(condition: Any, message: str) -> None:
    if not condition:
        raise BrokenError(message)


def samples(field: str, part: Any, sizes: dict[str, Any]) -> tuple[Any, ...]:
    """Arguments for the part's `forward`."""
    starts = torch.zeros(STEPS, ENVS, dtype=torch.bool)
    starts[0, 0] = starts[2, 1] = True
    if field == "encoder":
        return (torch.rand(ENVS, sizes["input_size"]),)
    if field == "core":
        for name, least in ("state_size", 0), ("output_size", 1):
            size = getattr(part, name, None)
            require(isinstance(size, int) and size >= least, f"it must set self.{name} to a whole number")
        return torch.rand(STEPS, ENVS, sizes["input_size"]), torch.rand(ENVS, part.state_size), starts
    outputs, observations, successors = (
        torch.rand(STEPS, ENVS, sizes[name]) for name in ("output_size", *["observation_size"] * 2)
    )
    actions = torch.eye(1, sizes["action_size"]).repeat(STEPS, ENVS, 1)
    rest = (torch.rand(STEPS, ENVS), starts, starts.roll(-1, 0))
    return (Minibatch(outputs.requires_grad_(), observations, successors, actions, *rest),)


def _shaped(what: str, tensor: Any, names: str, *shape: int | None) -> None:
    """None stands for any size."""
    require(isinstance(tensor, Tensor), f"{what} must be a tensor, not a {type(tensor).__name__}")
    fits = tensor.ndim == len(shape) and all(
        got > 0 if size is None else got == size for got, size in zip(tensor.shape, shape, strict=True)
    )
    wanted = ", ".join("any" if size is None else str(size) for size in shape)
    require(fits, f"{what} must have the shape [{names}] = [{wanted}], not {list(tensor.shape)}")
    require(tensor.dtype is torch.float32, f"{what} must be float32, not {tensor.dtype}")
    require(tensor.isfinite().all(), f"{what} must be finite")


def encoder(part: Any, inputs: Tensor) -> int:
    features = part(inputs)
    _shaped("its features", features, "B, size", ENVS, None)
    return features.shape[1]


def core(part: Any, features: Tensor, state: Tensor, starts: Tensor) -> int:
    def run(features: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        result = part(features, given := state.clone(), starts)
        require(isinstance(result, tuple) and len(result) == 2, "forward must return (outputs, state)")
        _shaped("its outputs", result[0], "T, N, output_size", len(features), ENVS, part.output_size)
        _shaped("its state", result[1], "N, state_size", ENVS, part.state_size)
        require(torch.equal(given, state), "it must not write into the state that it is given")
        return result

    def alike(first: Tensor, second: Tensor) -> bool:
        return torch.allclose(first, second, 1e-3, 1e-4)

    outputs, _ = run(features, state, starts)
    other, _ = run(features, state + 1, starts)
    require(
        alike(outputs[:, 0], other[:, 0]) and alike(outputs[2:, 1], other[2:, 1]),
        "it must clear an environment's state wherever `starts` is set, and keep environments apart",
    )
    for time in range(STEPS):
        single, state = run(features[time : time + 1], state, starts[time : time + 1])
        require(
            alike(single[0], outputs[time]), "step by step it must give what it gives on a whole sequence"
        )
    return part.output_size


def auxiliary_loss(part: Any, batch: Minibatch) -> int:
    result = part(batch)
    pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
    require(pair, "forward must return (loss, {name: scalar to log})")
    for name, value in {"loss": result[0], **result[1]}.items():
        _shaped(f"its {name}", value, "")
    if hasattr(part, "intrinsic_reward"):
        with torch.no_grad():
            _shaped("its intrinsic reward", part.intrinsic_reward(batch), "T, N", STEPS, ENVS)
    else:
        require(result[0].requires_grad, "its loss must depend on batch.outputs or on weights of its own")
    if hasattr(part, "advise"):
        _shaped("its advice", part.advise(batch.outputs[0]), "B, action_size", *batch.actions.shape[1:])
    return 1


def cumulant(part: Any, batch: Minibatch) -> int:
    terms = part(batch)
    _shaped("its result", terms, "T, N, width", STEPS, ENVS, None)
    return terms.shape[2]
