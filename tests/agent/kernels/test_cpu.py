import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from lambda_discrepancy.agent.kernels.arguments import word
from tests.agent.kernels.problems import assert_identical, scan_problem
from tests.support import ROOT, cpu_kernels


@pytest.fixture(scope="module")
def kernels():
    return cpu_kernels()


def test_python_threads_may_call_at_once(kernels):
    problems = [scan_problem(2, 64, 4, 48 + seed, seed) for seed in range(4)] * 4

    def run(problem):
        return kernels.gru_scan(*problem.values())

    with ThreadPoolExecutor(4) as pool:
        assert_identical(pool.map(run, problems), map(run, problems))


def test_views_of_a_flat_buffer_are_read_where_they_lie(kernels):
    problem, launches = scan_problem(3, 1, 4, 8), []
    replace(kernels.gru_scan, forward=lambda *arguments: launches.append(arguments))(*problem.values())
    assert {problem["weight"].data_ptr(), problem["bias"].data_ptr()} <= set(map(word, launches[0]))


def test_a_tensor_on_another_device_is_refused(kernels):
    problem = scan_problem(1, 2, 2, 4)
    problem["first"] = problem["first"].to("meta")
    with pytest.raises(ValueError, match=r"first must be .* on cpu, not .* on meta"):
        kernels.gru_scan(*problem.values())


SQUASH = """
import torch
from lambda_discrepancy.agent.kernels.cpu.exponential import sigmoid
from lambda_discrepancy.agent.kernels.cpu.launch import Kernel
from lambda_discrepancy.agent.kernels.cpu.simd import Floats, store, zeros

@Kernel
def squash(job: int, scratch: Floats, out: Floats) -> None:
    store(out, 1, sigmoid(zeros()))

out = torch.zeros(1)
squash.launch(1, 1, 0, out.data_ptr())
print(out.item(), squash.compiled.cache_hits, flush=True)
"""
# Forks share the libraries' import, but each loads the package afresh.
THREE_RUNS = """
import os, pathlib, numba, torch
numba.njit("int64()")(lambda: 0)
helpers = pathlib.Path("agent/kernels/cpu/exponential.py")
for run in range(3):
    if run == 2:
        helpers.write_bytes(helpers.read_bytes().replace(b"return 0.5 + ", b"return 0.25 + "))
    if not os.fork():
        import squash
        os._exit(0)
    os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_disk_cache_is_used_until_a_helper_in_another_file_changes(tmp_path):
    for name in ("agent", "envs", "lambda_discrepancy"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True, ignore=shutil.ignore_patterns("*.nb?"))
    (tmp_path / "squash.py").write_text(SQUASH)
    variables = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    printed = subprocess.check_output([sys.executable, "-c", THREE_RUNS], cwd=tmp_path, env=variables)
    assert printed.splitlines() == [b"0.5 0", b"0.5 1", b"0.25 0"]
