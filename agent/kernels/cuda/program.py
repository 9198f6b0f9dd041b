"""Compiles CUDA sources of this package with NVRTC and launches their kernels on torch's current stream."""

import functools
from importlib import resources
from typing import Any

import torch
from cuda import core

from ..arguments import word
from ..replay.recording import as_it_is

BLOCK = 256  # as in common.cuh


def read_source(files: tuple[str, ...] = ()) -> str:
    """common.cuh and the files as one translation unit, whose errors name the right file and line."""
    folder, files = resources.files(__package__), ("common.cuh", *files)
    return "".join(f'#line 1 "{name}"\n' + (folder / name).read_text(encoding="utf-8") for name in files)


@functools.cache
def compile_source(source: str, kernels: tuple[str, ...], architecture: str) -> Any:
    """Machine code for an architecture such as "sm_90". Needs no GPU."""
    options = core.ProgramOptions(name="kernels.cu", arch=architecture, std="c++17")
    return core.Program(source, code_type="c++", options=options).compile("cubin", name_expressions=kernels)


@functools.cache
def _stream(device_index: int, handle: int) -> Any:
    # torch never destroys its streams. Handle 0 names a different stream on each device.
    return core.Stream.from_handle(handle)


class Program:
    """The kernels of a source text, loaded on one device. A launch neither allocates nor waits."""

    def __init__(self, source: str, kernels: tuple[str, ...], device: torch.device) -> None:
        self._index = device.index
        self._device = core.Device(device.index)
        with torch.cuda.device(self._index):
            self._device.set_current()
            self._code = compile_source(source, kernels, f"sm_{self._device.arch}")
            self._kernels = {kernel: self._code.get_kernel(kernel) for kernel in kernels}

    def launch(self, kernel: str, blocks: int, threads: int, *arguments: Any) -> None:
        """Raises if the driver refuses the launch.

        Each argument travels as 64 bits, so every parameter must be a pointer, an `Index` or a `double`.
        """
        as_it_is(self._launch, kernel, blocks, threads, *map(word, arguments))

    def _launch(self, kernel: str, blocks: int, threads: int, *arguments: int) -> None:
        with torch.cuda.device(self._index):
            # Autograd's threads start without a CUDA context.
            self._device.set_current()
            stream = _stream(self._index, torch.cuda.current_stream(self._index).cuda_stream)
            core.launch(
                stream, core.LaunchConfig(grid=blocks, block=threads), self._kernels[kernel], *arguments
            )
