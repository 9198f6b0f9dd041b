"""Builds CUDA source with g++ and host_shim.hpp, so that it runs without a GPU."""

import ctypes
import functools
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import torch

SHIM = Path(__file__).with_name("host_shim.hpp")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="the shim and cuda-core need Linux")


@functools.cache
def _build(source, kernels):
    exports = "".join(f"EXPORT(launch_{index}, {kernel})\n" for index, kernel in enumerate(kernels))
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/kernels.so"
        flags = [
            "-std=c++17",
            "-O1",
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
    from agent.kernels.cuda.program import read_source

    def program(files, kernels, device):
        return HostProgram(read_source(files), kernels, falling)

    with mock.patch.object(module, "Program", program):
        return module.build(torch.device("cpu"))
