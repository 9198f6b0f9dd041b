"""The number of threads changes no bit."""

import threading

import pytest
import torch

from lambda_discrepancy.agent.kernels.cpu import launch
from lambda_discrepancy.agent.kernels.threads import using_threads
from tests.agent.kernels.problems import assert_identical, returns_problem, scan_problem, states_and_gradients
from tests.support import cpu_kernels, replayed, trained


@pytest.mark.parametrize("members", [1, 2, 5])
def test_of_the_kernels(members):
    kernels, scan, returns = (
        cpu_kernels(),
        scan_problem(members, 16, 7, 50),
        returns_problem(members, 128, 60, 2),
    )

    def run():
        return [*states_and_gradients(kernels.gru_scan, scan), *kernels.lambda_returns(*returns.values())]

    serial = run()
    with using_threads(3, for_torch=False):
        assert_identical(run(), serial)


@pytest.mark.parametrize(("seeds", "num_envs"), [(1, 4), (3, 4), (1, 64)])
def test_of_replayed_training(monkeypatch, seeds, num_envs):
    monkeypatch.setattr(launch, "PARALLEL_WORK", 1000)

    def weights(threads):
        with using_threads(threads, for_torch=False):
            trainer = trained("tmaze_2", 2, seeds=seeds, hidden_size=40, rollout_steps=16, num_envs=num_envs)
        assert replayed(trainer) == (True, True)
        return trainer.optimizer.weights

    assert_identical([weights(2), weights(4)], [weights(1)] * 2)


@pytest.mark.parametrize(("for_torch", "torchs", "helpers"), [(False, 1, 2), (True, 3, 0)])
def test_threads_are_handed_back(for_torch, torchs, helpers):
    before = set(threading.enumerate())
    with using_threads(3, for_torch):
        cpu_kernels().gru_scan(*scan_problem(2, 16, 7, 50).values())
        assert (torch.get_num_threads(), len(set(threading.enumerate()) - before)) == (torchs, helpers)
    assert torch.get_num_threads() == 1 and set(threading.enumerate()) <= before
