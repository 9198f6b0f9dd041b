import importlib
import random
import sys

import numpy as np
import pytest
import torch

from lambda_discrepancy.agent.kernels import reference, select_kernels, selection
from lambda_discrepancy.agent.kernels.cpu import gru_scan
from lambda_discrepancy.envs.errors import UsageError

CPU = torch.device("cpu")


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("device", ["cpu", "cpu:0"])
def test_the_cpu_gets_compiled_kernels(mode, device):
    with mode():
        kernels = select_kernels(torch.device(device))
    assert kernels.summary == "λ-returns, GRU scan, dense layers, optimiser: compiled CPU (numba)"
    assert kernels.notices == ()
    assert kernels.gru_scan is not reference.gru_scan


def test_asking_for_the_reference_is_no_fallback():
    kernels = select_kernels(CPU, "reference")
    assert (kernels.lambda_returns, kernels.gru_scan) == (reference.lambda_returns, reference.gru_scan)
    assert kernels.summary == "kernels: plain torch" and not kernels.replay
    assert kernels.notices == ()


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
        (missing, "pip install --upgrade numba"),
        (will_not_compile, "bad token"),
        (distorted(lambda states: states + 1e-3), "disagrees with its reference by 0.001"),
        (distorted(lambda states: states * torch.nan), "disagrees"),
        (distorted(lambda states: 2 * states - states.detach()), "disagrees"),  # only the gradient is wrong
    ],
)
def test_a_broken_kernel_falls_back_loudly_or_is_refused(monkeypatch, spoil, cause):
    spoil(monkeypatch)
    kernels = select_kernels(CPU)
    assert kernels.gru_scan is reference.gru_scan
    assert kernels.summary == "λ-returns, dense layers, optimiser: compiled CPU (numba)"
    (message,) = kernels.notices
    assert message.startswith("FALLING BACK") and cause in message
    assert "\n" not in message and len(message) < 600
    with pytest.raises(UsageError, match=cause):
        select_kernels(CPU, "compiled")


@pytest.mark.parametrize("name", selection.TITLES)
def test_each_wrong_kernel_is_caught_at_start_up(monkeypatch, name):
    def wrong(*arguments):
        result = getattr(reference, name)(*arguments)
        return (result[0] * 1.01, result[1]) if isinstance(result, tuple) else result * 1.01

    monkeypatch.setattr(
        importlib.import_module(f"lambda_discrepancy.agent.kernels.cpu.{name}"), "build", lambda device: wrong
    )
    kernels = select_kernels(CPU)
    (message,) = kernels.notices
    assert "disagrees" in message and selection.TITLES[name][0] not in kernels.summary
    assert getattr(kernels, name) is getattr(reference, name)


@pytest.mark.parametrize("name", selection.TITLES)
def test_each_kernel_was_written_for_todays_reference(name):
    """After an edit to the reference, port it to both kernels and put the new digest in TITLES."""
    assert selection.digest(getattr(reference, name)) == selection.TITLES[name][1]


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_device_that_is_not_there_has_no_kernels():
    notices = select_kernels(torch.device("cuda")).notices
    assert len(notices) == len(selection.TITLES) and all("FALLING BACK" in message for message in notices)
    with pytest.raises(UsageError, match="Cannot use the compiled"):
        select_kernels(torch.device("cuda"), "compiled")
