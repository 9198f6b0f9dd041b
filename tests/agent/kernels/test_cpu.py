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
print(out.item(), squash.compiled.cache_hits)
"""


def test_the_disk_cache_is_used_until_a_helper_in_another_file_changes(tmp_path):
    for name in ("agent", "envs", "lambda_discrepancy"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True, ignore=shutil.ignore_patterns("*.nb?"))
    (tmp_path / "squash.py").write_text(SQUASH)
    variables = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def run():
        return subprocess.check_output([sys.executable, tmp_path / "squash.py"], env=variables).split()

    assert [run(), run()] == [[b"0.5", b"0"], [b"0.5", b"1"]]
    helpers = tmp_path / "agent/kernels/cpu/exponential.py"
    helpers.write_bytes(helpers.read_bytes().replace(b"return 0.5 + ", b"return 0.25 + "))
    assert run() == [b"0.25", b"0"]
