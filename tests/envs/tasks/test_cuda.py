import importlib.util
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from lambda_discrepancy.envs.tasks import make_task, task_batch
from lambda_discrepancy.envs.tasks.batched import CopyingBatch, CpuBatch
from lambda_discrepancy.envs.tasks.kernel import RESET, allocate
from lambda_discrepancy.envs.tasks.selection import check_against_cpu
from tests.envs.tasks.host_cuda import PtxBatch
from tests.envs.tasks.support import CPU, KINDS, ROOT, VARIANTS, assert_same, build, random_actions, record

GPU = torch.device("cuda")
SEEDS = np.arange(70).reshape(2, 35).tolist()
needs_numba_cuda = pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs numba-cuda")


@needs_numba_cuda
@pytest.mark.parametrize("name", KINDS)
def test_the_ptx_plays_the_same_episodes_on_the_host(name, monkeypatch, tmp_path):
    import numba
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib
    from numba import cuda

    from lambda_discrepancy.envs.tasks.cuda import cuda_source

    try:
        load_nvidia_dynamic_lib("nvvm")
    except DynamicLibNotFoundError:
        pytest.skip("needs NVVM")
    # Device functions ask the driver which GPU to compile for.
    hopper = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: hopper)
    task = build(name, max_steps=40)
    arguments = (0, np.zeros(2, np.int64), task.max_steps, task.settings, task.tables, *allocate(task, 2))
    ptx, _ = cuda.compile_ptx(cuda_source(task.rules), tuple(map(numba.typeof, arguments)), cc=(9, 0))
    assert ".target sm_90" in ptx and ".entry" in ptx and "%tid.x" in ptx
    assert ".extern" not in ptx
    check_against_cpu(PtxBatch(ptx, tmp_path, task, 3, 13), task, steps=100)


@needs_numba_cuda
def test_the_simulated_gpu_agrees_with_the_cpu_on_torchs_stream():
    command = [sys.executable, "-W", "ignore:overflow", "-m", "tests.envs.tasks.simulate_cuda"]
    variables = {**os.environ, "NUMBA_ENABLE_CUDASIM": "1"}
    assert subprocess.check_output(command, cwd=ROOT, env=variables, text=True).split() == ["1234"]


def test_the_start_up_check_notices_a_wrong_kernel():
    wrong = CpuBatch(make_task("pocman", as_published=True), 3, 13)
    with pytest.raises(RuntimeError, match="differ from the CPU's"):
        check_against_cpu(wrong, make_task("pocman"))


def test_a_difference_that_heals_is_noticed_and_not_blamed_on_the_install(monkeypatch):
    class WrongAtFirst(CpuBatch):
        def __init__(self, task, members, num_envs, device):
            super().__init__(task, members, num_envs)

        def _run(self, mode, actions):
            super()._run(mode, actions)
            self._slots.observations.add_(mode == RESET)

    stand_in = SimpleNamespace(CudaBatch=WrongAtFirst)
    monkeypatch.setitem(sys.modules, "lambda_discrepancy.envs.tasks.cuda", stand_in)
    with pytest.warns(RuntimeWarning, match="observations differ .* after the reset.*report it.$"):
        task_batch(make_task("tmaze_5"), 1, 2, torch.device("meta"))


def test_a_missing_kernel_falls_back_with_a_warning(monkeypatch):
    monkeypatch.setitem(sys.modules, "lambda_discrepancy.envs.tasks.cuda", None)
    with pytest.warns(RuntimeWarning, match="tmaze kernel cannot run on meta .*step on the CPU.*extra"):
        batch = task_batch(make_task("tmaze_5"), 1, 2, torch.device("meta"))
    assert isinstance(batch, CopyingBatch) and not batch.capturable


def continues_like_the_cpu(batch, task, device):
    """Hand the episodes from the CPU to `batch` and back, and compare with the CPU alone."""
    script, host = random_actions(task, 3, 60, 2, 35), task_batch(task, 2, 35, CPU)
    assert_same(batch.reset(SEEDS).observation.cpu(), host.reset(SEEDS).observation)
    expected = [record(host, part) for part in script]
    host.reset(SEEDS)
    record(host, script[0])
    batch.load_state_dict(host.state_dict())
    assert_same(record(batch, script[1].to(device)), expected[1])
    host.load_state_dict(batch.state_dict())
    assert_same(record(host, script[2]), expected[2])


def test_the_fallback_plays_the_same_episodes():
    task = make_task("battleship_10", max_steps=25)
    continues_like_the_cpu(CopyingBatch(task, 2, 35, CPU), task, CPU)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_the_gpu_plays_the_same_episodes(name, options):
    task = build(name, **options, max_steps=25)
    batch = task_batch(task, 2, 35, GPU)
    assert batch.capturable
    continues_like_the_cpu(batch, task, GPU)


@pytest.mark.gpu
@pytest.mark.parametrize("name", KINDS)
def test_a_step_replays_from_a_cuda_graph(name):
    task = build(name, max_steps=25)
    batch, host = task_batch(task, 2, 35, GPU), task_batch(task, 2, 35, CPU)
    batch.reset(SEEDS), host.reset(SEEDS)
    actions, graph = torch.zeros(2, 35, 1, dtype=torch.int64, device=GPU), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        batch.step(actions)
    for chosen in random_actions(task, 60, 2, 35):
        actions.copy_(chosen)
        graph.replay()
        host.step(chosen)
    assert_same(batch.state_dict(), host.state_dict())
