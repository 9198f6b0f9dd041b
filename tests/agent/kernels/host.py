"""Builds CUDA source with g++ and host_shim.hpp, so that it runs without a GPU."""

import ctypes
import functools
import importlib
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
import torch

from lambda_discrepancy.agent.kernels import Kernels, selection
from lambda_discrepancy.agent.kernels.arguments import word
from lambda_discrepancy.agent.kernels.replay import replay
from lambda_discrepancy.agent.kernels.replay.recording import as_it_is

SHIM = Path(__file__).with_name("host_shim.hpp")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="the shim and cuda-core need Linux")


@functools.cache
def _build(source, kernels):
    exports = "".join(f"EXPORT(launch_{index}, {kernel})\n" for index, kernel in enumerate(kernels))
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/kernels.so"
        flags = [
            "-std=c++17",
            "-O0",
            "-shared",
            "-fPIC",
            "-fno-gnu-unique",
            "-U_FORTIFY_SOURCE",
            "-include",
            SHIM,
        ]
        subprocess.run(
            ["g++", *flags, "-x", "c++", "-", "-o", path], input=(source + exports).encode(), check=True
        )
        return ctypes.CDLL(path)


class HostProgram:
    """Stands in for `Program`. cuda-core itself packs the arguments, as it would for the driver."""

    def __init__(self, source, kernels, falling=False):
        self.library, self.kernels, self.falling = _build(source, kernels), kernels, falling

    def launch(self, kernel, blocks, threads, *arguments):
        as_it_is(self._launch, kernel, blocks, threads, *map(word, arguments))

    def _launch(self, kernel, blocks, threads, *arguments):
        from cuda.core._kernel_arg_handler import ParamHolder

        packed = ParamHolder(arguments)
        self.launch_packed(kernel, blocks, threads, packed.ptr, len(arguments))

    def launch_packed(self, kernel, blocks, threads, address, count=0):
        function = self.library[f"launch_{self.kernels.index(kernel)}"]
        function.restype = ctypes.c_bool
        if not function(blocks, threads, ctypes.c_void_p(address), ctypes.c_size_t(count), self.falling):
            raise RuntimeError(f"{kernel}: a bad launch, or a barrier that some threads skipped")


def on_host(module, falling):
    """What `module.build` gives on a GPU, but working on CPU tensors."""
    with mock.patch.object(
        module, "Program", lambda source, kernels, _: HostProgram(source, kernels, falling)
    ):
        return module.build(torch.device("cpu"))


def cuda_module(name):
    return importlib.import_module(f"lambda_discrepancy.agent.kernels.cuda.{name}")


@functools.cache
def host_kernels(falling):
    return Kernels(**{name: on_host(cuda_module(name), falling) for name in selection.TITLES}, replay=True)


@contextmanager
def cuda_loops_on_host(falling):
    """Inside the block, a replay on the CPU gets the CUDA backend. Yields the sources that it generates."""
    loops, sources = cuda_module("loops"), []

    def program(source, kernels, device):
        sources.append(source)
        return HostProgram(source, kernels, falling)

    with mock.patch.object(loops, "Program", program), mock.patch.object(replay, "_backend", lambda _: loops):
        yield sources
