"""What only a GPU can show. The kernels' numerical tests also run on it, through the `cuda` backend."""

import pytest
import torch

from lambda_discrepancy.agent.kernels import select_kernels
from tests.agent.kernels.problems import (
    assert_identical,
    assert_near,
    returns_in_float64,
    returns_problem,
    scan_in_float64,
    scan_problem,
)

pytestmark = pytest.mark.gpu
each_family = pytest.mark.parametrize("hidden", [128, 256])


class Workload:
    """Both kernels, forward and backward, on tensors at fixed addresses."""

    def __init__(self, hidden):
        self.kernels, self.hidden = select_kernels(torch.device("cuda"), "compiled"), hidden
        self.returns, self.scan = ([tensor.cuda() for tensor in problem.values()] for problem in self.draw(0))
        self.direction = torch.randn(16, 4, hidden, generator=torch.Generator().manual_seed(1)).cuda()

    def draw(self, seed):
        return returns_problem(3, 128, 40, 2, seed), scan_problem(3, 16, 4, self.hidden, seed)

    def stage(self, seed):
        """New inputs on the GPU, and their answers."""
        returns, scan = self.draw(seed)
        staged = [tensor.cuda() for tensor in (*returns.values(), *scan.values())]
        return staged, returns_in_float64(returns) + scan_in_float64(scan)

    def load(self, staged):
        for target, source in zip(self.returns + self.scan, staged, strict=True):
            target.copy_(source)

    def run(self):
        returns = self.kernels.lambda_returns(*self.returns)
        leaves = [tensor.detach().requires_grad_() for tensor in self.scan[:4]]
        states = self.kernels.gru_scan(*leaves, self.scan[4])
        return [*returns, states.detach(), *torch.autograd.grad((states * self.direction).sum(), leaves)]


def test_a_gpu_gets_the_cuda_kernels_and_keeps_its_random_state():
    before = torch.cuda.get_rng_state()
    kernels = select_kernels(torch.device("cuda"))
    assert kernels.notices == ()
    assert kernels.summary == "λ-returns, GRU scan, dense layers, optimiser: CUDA kernel (NVRTC)"
    assert torch.equal(torch.cuda.get_rng_state(), before)


@each_family
def test_a_captured_graph_follows_new_inputs(hidden):
    workload, graph, side = Workload(hidden), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        workload.run()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        results = workload.run()
    for seed in (1, 2):
        staged, answers = workload.stage(seed)
        workload.load(staged)
        graph.replay()
        assert_near(results, answers)


@each_family
def test_launches_queue_behind_the_work_of_a_side_stream(hidden):
    workload, side = Workload(hidden), torch.cuda.Stream()
    staged, answers = workload.stage(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        workload.run()  # later allocations come from the cache, without waiting for the device
        torch.cuda._sleep(200_000_000)  # a launch on any other stream would overtake the new inputs
        workload.load(staged)
        results = workload.run()
    side.synchronize()
    assert_near(results, answers)


@each_family
def test_repeated_runs_give_the_same_bits(hidden):
    workload = Workload(hidden)
    first = workload.run()
    for _ in range(20):
        assert_identical(workload.run(), first)


def test_a_refused_launch_raises():
    from lambda_discrepancy.agent.kernels.cuda import lambda_returns, program

    loaded = program.Program(
        program.read_source(lambda_returns.FILES), lambda_returns.KERNELS, torch.device("cuda", 0)
    )
    with pytest.raises(Exception, match="CUDA_ERROR"):
        loaded.launch("lambda_returns", 1, 4096, 0, 1, 1, 1, *[0] * 10)
