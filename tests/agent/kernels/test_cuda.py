"""The CUDA path, as far as it can be tested without a GPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from lambda_discrepancy.agent.kernels import selection
from tests.agent.kernels.host import HostProgram, cuda_module, host_kernels, needs_linux
from tests.support import CPU

pytestmark = needs_linux


@pytest.mark.skipif(torch.cuda.is_available(), reason="the real driver is here, and test_gpu.py uses it")
def test_nvrtc_compiles_and_cuda_core_launches_on_the_current_stream():
    command = [sys.executable, "-m", "tests.agent.kernels.driver"]
    result = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    assert (report["lambda_returns"], report["gru_scan"]) == ([0], [0xABC0])
    assert "CUDA_ERROR" in report["refusal"]


def test_the_shim_exposes_misuse_of_barriers_and_shared_memory():
    source = """
    __global__ void exchange(long long barriers, float* out) {
        __shared__ float cells[2];
        cells[threadIdx.x] = threadIdx.x + 1;
        if (threadIdx.x < barriers) __syncthreads();
        out[threadIdx.x] = cells[1 - threadIdx.x];
    }
    """

    def exchange(barriers, falling=False):
        out = torch.zeros(2)
        HostProgram(source, ("exchange",), falling).launch("exchange", 1, 2, barriers, out.data_ptr())
        return out.nan_to_num(-1).tolist()

    assert exchange(2) == exchange(2, falling=True) == [2, 1]
    assert (exchange(0), exchange(0, falling=True)) == ([-1, 1], [2, -1])
    with pytest.raises(RuntimeError, match="barrier"):
        exchange(1)
    assert exchange(2) == [2, 1]


@pytest.mark.parametrize("name", selection.TITLES)
def test_each_cuda_kernel_passes_the_start_up_comparison_that_a_gpu_gets(name):
    assert (
        selection.disagreement(name, getattr(host_kernels(False), name), CPU, "cuda")
        < selection.TOLERANCE / 5
    )


@pytest.mark.parametrize("name", ["dense", "adam_step"])
def test_nvrtc_compiles_the_other_kernels(name):
    program, module = cuda_module("program"), cuda_module(name)
    code = program.compile_source(program.read_source(module.FILES), module.KERNELS, "sm_90")
    assert len(code.symbol_mapping) == len(module.KERNELS)
