"""A researcher's edit changes training with no flag, and the fast path gives what plain torch does."""

import inspect
import textwrap

import pytest
from torch.testing import assert_close

from lambda_discrepancy.agent.algorithm import losses, trainer
from lambda_discrepancy.agent.kernels import REFERENCE, reference, select_kernels
from lambda_discrepancy.agent.models.layers import Dense
from lambda_discrepancy.agent.models.network import Network
from lambda_discrepancy.envs.tasks.batched import TaskBatch
from tests.support import CPU, cpu_kernels, replayed, trained

# What to edit, and in it the old text and the new.
EDITS = {
    "dual clip": (
        (losses, "policy_loss"),
        "-mean(objective)",
        "-mean(torch.where(advantages < 0, objective.maximum(1.01 * advantages), objective))",
    ),
    "Huber value loss": (
        (losses, "value_errors"),
        "(heads.values - heads.targets).square()",
        "torch.nn.functional.huber_loss(heads.values, heads.targets, reduction='none', delta=0.1)",
    ),
    "capped discrepancy": ((losses, "discrepancy"), "gaps.square()", "gaps.square().clamp(max=0.01)"),
    "weight by the update count": (
        (losses, "critic_loss"),
        "settings.ld_weight",
        "settings.ld_weight / (1 + settings.updates)",
    ),
    "weight by the count in Python": (
        (trainer.Trainer, "loss"),
        "network.policy(outputs)",
        "network.policy(outputs / (1 + self.updates))",
    ),
    "acting": ((Network, "act"), "mask, noise)", "mask, noise * 0.1)"),
    "a task's step": (
        (TaskBatch, "step"),
        "return self._step",
        "self._step[2].neg_()\n    return self._step",
    ),
    "layer": ((Dense, "forward"), "return outputs.view", "return outputs.tanh().view"),
}


def edit(monkeypatch, place, old, new):
    """As if the function's text had been changed in its file."""
    function = inspect.unwrap(getattr(*place))
    source, edited = textwrap.dedent(inspect.getsource(function)), {}
    assert source.count(old) == 1
    exec(source.replace(old, new), function.__globals__, edited)
    monkeypatch.setattr(*place, edited[place[1]])


def train(kernels):
    return trained("tmaze_2", 4, kernels, seeds=2, lr=0.01)


@pytest.fixture(scope="module")
def unedited():
    return train(REFERENCE).optimizer.weights


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_takes_effect(name, unedited, monkeypatch, capsys):
    kernels = cpu_kernels()
    edit(monkeypatch, *EDITS[name])
    fast, plain = train(kernels), train(REFERENCE)
    assert_close(fast.optimizer.weights, plain.optimizer.weights, atol=3e-4, rtol=0)
    assert (fast.optimizer.weights - unedited).abs().amax(1).min() > 3e-3
    in_python = name.endswith("in Python")
    assert replayed(fast) == (True, not in_python)
    assert capsys.readouterr().err.count("the Python value `updates`") == in_python


def test_an_edited_reference_runs_in_place_of_its_kernel(unedited, monkeypatch):
    edit(monkeypatch, (reference, "gru_scan"), "torch.tanh(", "torch.sin(3 * ")
    fast, plain = (train(select_kernels(CPU, choice)) for choice in ("compiled", "reference"))
    assert_close(fast.optimizer.weights, plain.optimizer.weights, atol=3e-4, rtol=0)
    assert (fast.optimizer.weights - unedited).abs().amax(1).min() > 3e-3
    (notice,) = fast.kernels.notices
    assert "gru_scan has been edited" in notice and replayed(fast) == (True, True)
