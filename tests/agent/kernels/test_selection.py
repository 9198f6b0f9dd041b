import random
import sys

import numpy as np
import pytest
import torch

from agent.kernels import reference, select_kernels, selection
from agent.kernels.cpu import gru_scan
from envs.errors import UsageError

CPU = torch.device("cpu")


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("device", ["cpu", "cpu:0"])
def test_the_cpu_gets_compiled_kernels(mode, device):
    with mode():
        kernels = select_kernels(torch.device(device))
    assert kernels.summary == "λ-returns: compiled CPU (numba); GRU scan: compiled CPU (numba)"
    assert kernels.fallbacks == ()
    assert kernels.gru_scan is not reference.gru_scan


def test_asking_for_the_twins_is_no_fallback():
    kernels = select_kernels(CPU, "reference")
    assert (kernels.lambda_returns, kernels.gru_scan) == (reference.lambda_returns, reference.gru_scan)
    assert kernels.summary == "λ-returns: plain torch; GRU scan: plain torch"
    assert kernels.fallbacks == ()


def test_the_check_leaves_global_random_state_alone():
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = states()
    select_kernels(CPU)
    assert states() == before


def missing(monkeypatch):
    monkeypatch.setitem(sys.modules, gru_scan.__name__, None)


def will_not_compile(monkeypatch):
    def build(device):
        raise RuntimeError("bad token\n" + "and a long log\n" * 1000)

    monkeypatch.setattr(gru_scan, "build", build)


def distorted(change):
    def spoil(monkeypatch):
        monkeypatch.setattr(
            gru_scan, "build", lambda device: lambda *given: change(reference.gru_scan(*given))
        )

    return spoil


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (missing, "pip install numba"),
        (will_not_compile, "bad token"),
        (distorted(lambda states: states + 1e-3), "disagrees with its plain twin by 0.001"),
        (distorted(lambda states: states * torch.nan), "disagrees"),
        (distorted(lambda states: 2 * states - states.detach()), "disagrees"),  # only the gradient is wrong
    ],
)
def test_a_broken_kernel_falls_back_loudly_or_is_refused(monkeypatch, spoil, cause):
    spoil(monkeypatch)
    kernels = select_kernels(CPU)
    assert kernels.gru_scan is reference.gru_scan
    assert kernels.summary == "λ-returns: compiled CPU (numba); GRU scan: plain torch (fallback)"
    (message,) = kernels.fallbacks
    assert message.startswith("FALLING BACK") and cause in message
    assert "\n" not in message and len(message) < 600
    with pytest.raises(UsageError, match=cause):
        select_kernels(CPU, "compiled")


@pytest.mark.parametrize(("device", "cause"), [("cuda", "no CUDA GPU"), ("mps", "none for mps")])
def test_a_device_without_kernels(monkeypatch, device, cause):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    fallbacks = select_kernels(torch.device(device)).fallbacks
    assert len(fallbacks) >= len(selection.TITLES) and all(cause in message for message in fallbacks)
    with pytest.raises(UsageError, match=cause):
        select_kernels(torch.device(device), "compiled")


def test_an_unknown_choice_is_refused():
    with pytest.raises(UsageError, match="auto, compiled or reference"):
        select_kernels(CPU, "fast")
