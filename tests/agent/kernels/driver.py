"""Runs the real launch code and the real cuda-core against a stand-in for NVIDIA's driver.

The stand-in hands each launch to the host build of the kernel. A process can load only one driver, so
this is a program of its own; it prints what it saw as JSON.
"""

import contextlib
import ctypes
import functools
import json
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_char_p, c_int, c_uint, c_void_p
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import torch

from lambda_discrepancy.agent.kernels import probes, reference
from tests.agent.kernels.host import HostProgram

INVALID_VALUE, INVALID_CONTEXT, NOT_FOUND, NOT_SUPPORTED = 1, 201, 500, 801
CONTEXT = 0xC0
# The bindings find every other function through this one.
SOURCE = b"""
int (*find)(const char*, void**);
int cuGetProcAddress_v2(const char* name, void** function) { return find(name, function); }
"""

functions, kernels, programs, streams, unknown = {}, [], [], [], set()
thread = threading.local()


def exported(*types):
    def register(function):
        callback = ctypes.CFUNCTYPE(c_int, *types)(lambda *arguments: function(*arguments) or 0)
        functions[function.__name__] = callback
        return function

    return register


def put(address, value, kind=c_int):
    kind.from_address(address).value = value


def answer(name, value, kind=c_int):
    functions[name] = ctypes.CFUNCTYPE(c_int, c_void_p)(lambda out: put(out, value, kind) or 0)


@exported(c_char_p, c_void_p)
def find(name, out):
    name = name.decode()
    if name not in functions:
        functions[name] = ctypes.CFUNCTYPE(c_int)(lambda: unknown.add(name) or NOT_SUPPORTED)
    put(out, ctypes.cast(functions[name], c_void_p).value, c_void_p)


for harmless in ("cuInit", "cuLibraryUnload", "cuDevicePrimaryCtxRelease"):
    functions[harmless] = ctypes.CFUNCTYPE(c_int)(lambda: 0)
answer("cuDriverGetVersion", 13000)
answer("cuDeviceGetCount", 1)
answer("cuDeviceGet", 0)
answer("cuCtxGetDevice", 0)
answer("cuDevicePrimaryCtxRetain", CONTEXT, c_void_p)
answer("cuLibraryLoadData", 1, c_void_p)


@exported(c_void_p, c_int)
def cuDeviceGetAttribute(out, attribute):
    put(out, 9 if attribute == 75 else 0)  # compute capability 9.0


@exported(c_void_p)
def cuCtxSetCurrent(context):
    thread.context = context


@exported(c_void_p)
def cuCtxGetCurrent(out):
    put(out, getattr(thread, "context", None), c_void_p)


@exported(c_int, c_void_p)
def cuGetErrorName(error, out):
    put(out, b"CUDA_ERROR_OF_THE_STAND_IN", c_char_p)


functions["cuGetErrorString"] = functions["cuGetErrorName"]


@exported(c_void_p, c_void_p, c_char_p)
def cuLibraryGetKernel(out, library, symbol):
    for code, host in programs:
        for name, mangled in code.symbol_mapping.items():
            if mangled == symbol:
                kernels.append(functools.partial(host.launch_packed, name))
                return put(out, len(kernels), c_void_p)
    return NOT_FOUND


class LaunchConfig(ctypes.Structure):
    _fields_ = (("grid", c_uint * 3), ("block", c_uint * 3), ("shared_bytes", c_uint), ("stream", c_void_p))


@exported(ctypes.POINTER(LaunchConfig), c_void_p, c_void_p)
def cuLaunchKernelEx(pointer, kernel, arguments):
    config = pointer.contents
    if getattr(thread, "context", None) != CONTEXT:
        return INVALID_CONTEXT
    streams.append(config.stream or 0)
    try:
        kernels[kernel - 1](config.grid[0], config.block[0], arguments)
    except RuntimeError:
        return INVALID_VALUE


def install_driver():
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/libcuda.so.1"
        flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
        subprocess.run(["g++", *flags, "-x", "c", "-", "-o", path], input=SOURCE, check=True)
        library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    c_void_p.in_dll(library, "find").value = ctypes.cast(functions["find"], c_void_p).value


def main():
    install_driver()
    from lambda_discrepancy.agent.kernels.cuda import gru_scan, lambda_returns, program

    cpu, gpu, stream = torch.device("cpu"), torch.device("cuda", 0), SimpleNamespace(cuda_stream=0)
    mock.patch("torch.cuda.device", contextlib.nullcontext).start()
    mock.patch("torch.cuda.current_stream", lambda index: stream).start()
    report = {}
    for name, module, handle in ("lambda_returns", lambda_returns, 0), ("gru_scan", gru_scan, 0xABC0):
        source = program.read_source(module.FILES)
        code = program.compile_source(source, module.KERNELS, "sm_90")
        programs.append((code, HostProgram(source, module.KERNELS)))
        function, probe = replace(module.build(gpu), device=cpu), getattr(probes, name)
        stream.cuda_stream = handle
        streams.clear()
        with ThreadPoolExecutor(1) as pool:  # like autograd's, this thread has no context
            results = pool.submit(probe, function, probes.Draws(cpu)).result()
        torch.testing.assert_close(results, probe(getattr(reference, name), probes.Draws(cpu)))
        report[name] = sorted(set(streams))
    try:
        program.Program(source, gru_scan.KERNELS, gpu).launch("wide_forward", 1, 4096, *[0] * 13)
    except Exception as error:
        report["refusal"] = str(error)
    print(json.dumps(report))


if __name__ == "__main__":
    try:
        main()
    finally:
        if unknown:
            print("The stand-in lacks", sorted(unknown), file=sys.stderr)
