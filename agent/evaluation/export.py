"""A policy as an ONNX graph."""

import importlib.util
import logging
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lambda_discrepancy.envs.errors import UsageError

from ..notices import brief
from .module import PolicyModule

_EXAMPLES = 2  # the exporter would fix a batch of one


class _Flat(nn.Module):
    """Takes each array of a Dict or Tuple observation as an argument of its own, as ONNX does."""

    def __init__(self, module: PolicyModule) -> None:
        super().__init__()
        self.module = module
        self.paths: list[tuple[Any, ...]] = [each.field.path for each in module.encode.fields]

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        root: dict[Any, Any] = {}
        for path, array in zip(self.paths, inputs, strict=False):
            branch, (*keys, last) = root, ("observations", *path)
            for key in keys:
                branch = branch.setdefault(key, {})
            branch[last] = array
        return self.module(root["observations"], *inputs[len(self.paths) :])


def to_onnx(module: PolicyModule) -> bytes:
    if not importlib.util.find_spec("onnxscript"):
        raise UsageError("exporting needs the `onnx` extra: pip install onnx onnxscript")
    inputs = {}
    for field in (each.field for each in module.encode.fields):
        if (name := ".".join(map(str, ("observations", *field.path)))) in inputs:
            raise UsageError(f"two arrays would both be the input {name!r}. Rename a key of {field.name}.")
        inputs[name] = torch.from_numpy(np.zeros((_EXAMPLES, *field.shape), field.space.dtype))
    inputs |= {"state": module.initial_state(_EXAMPLES), "starts": torch.ones(_EXAMPLES, dtype=torch.bool)}
    if module.network.layout.masked:
        inputs["mask"] = torch.ones(_EXAMPLES, module.network.distribution.size, dtype=torch.bool)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Flat(module).eval(),
                (list(inputs.values()),),
                input_names=list(inputs),
                output_names=["actions", "next_state"],
                dynamic_shapes=([{0: "batch"}] * len(inputs),),
                # The optimiser takes `variance + 1e-8` for `variance`, and runtimes have their own.
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UsageError(
            f"ONNX cannot express this network: {brief(error.__cause__ or error)}. "
            "Policy.module() runs it in torch."
        ) from None
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # tracebacks, with this machine's paths
    data: bytes = program.model_proto.SerializeToString()
    return data
