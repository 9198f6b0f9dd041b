"""A replay does what the function would do, or steps aside with one line."""

import gc
import random
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from lambda_discrepancy.agent.kernels.replay.averaging import AveragingReplay
from lambda_discrepancy.agent.kernels.replay.replay import Replay
from lambda_discrepancy.envs.errors import UsageError
from tests.support import CPU, cpu_kernels

FACTOR = 1.0


class Total(nn.Module):
    factor = 1.0

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2, 9))


def replay_of(function, state):
    return Replay("sum", function, [state], 2, CPU)


def test_after_the_first_call_the_python_no_longer_runs(monkeypatch):
    state = Total()
    replay = replay_of(lambda x: state.total.add_(x) * x, state)
    assert_close(replay(torch.ones(2, 9)), torch.ones(2, 9))
    monkeypatch.setattr(replay, "function", None)
    assert_close(replay(torch.full((2, 9), 2.0), times=3), torch.full((2, 9), 14.0))


def test_a_mean_over_calls_of_any_shapes_takes_an_edit_into_account():
    state = Total()

    def add(x):
        return {"first": state.total.add_(x * state.factor)[:, 0]}

    replay = AveragingReplay("sum", add, [state], members=2, device=CPU)
    terms = [torch.ones(2, 9), torch.ones(2, 9), torch.full((2, 1), 4.0)]
    assert replay.mean_over(terms)["first"].tolist() == [(1 + 2 + 6) / 3] * 2
    assert replay.mean_over(terms)["first"].tolist() == [(7 + 8 + 12) / 3] * 2
    state.factor = 3.0
    assert replay.mean_over(terms)["first"].tolist() == [(15 + 18 + 30) / 3] * 2


def test_scalars_that_come_and_go_within_a_mean_are_refused():
    replay = AveragingReplay("sum", lambda x: {str(x[0, 0]): x[:, 0]}, [], members=2, device=None)
    with pytest.raises(UsageError, match="same scalars"):
        replay.mean_over([torch.ones(2, 1), torch.zeros(2, 1)])


def test_a_kernel_may_read_another_members_result():
    dense, weight, bias = cpu_kernels().dense, torch.ones(3, 40, 1), torch.zeros(3, 1, 1)
    replay = Replay("sum", lambda x: dense((x * 2)[2:].expand(3, -1, -1), weight, bias, False), [], 3, CPU)
    for start in (0.0, 5.0):
        x = torch.arange(start, start + 3).view(3, 1, 1).expand(3, 50, 40)
        assert replay(x).unique().tolist() == [80 * (start + 2)]
    assert replay.recordings


@pytest.mark.parametrize("place", ["global", "class", "attribute", "dict", "list", "array", "closure"])
def test_a_python_value_that_changes_is_never_frozen(place, monkeypatch, capsys):
    state, holder, cell = Total(), SimpleNamespace(inner=SimpleNamespace(factor=1.0)), 1.0
    table, row, array = {"factor": 1.0}, [1.0], np.ones(1)
    read = {
        "global": lambda: FACTOR,
        "class": lambda: state.factor,
        "attribute": lambda: holder.inner.factor,
        "dict": lambda: table["factor"],
        "list": lambda: row[-1],
        "array": lambda: float(array[0]),
        "closure": lambda: cell,
    }[place]
    replay = replay_of(lambda x: state.total.add_(x * read()), state)
    for cell in (1.0, 1.0, 2.0, 2.0, 3.0, 4.0, 5.0):
        monkeypatch.setitem(globals(), "FACTOR", cell)
        monkeypatch.setattr(Total, "factor", cell)
        holder.inner.factor = table["factor"] = row[0] = array[0] = cell
        replay(torch.ones(2, 9))
        assert bool(replay.recordings) == (cell < 4)  # a rare change is recorded afresh
    assert_close(state.total, torch.full((2, 9), 18.0))
    (line,) = capsys.readouterr().err.splitlines()
    assert "without replay" in line and "which changes" in line


def test_another_librarys_garbage_collection_hook_is_not_the_functions_doing():
    state = Total()
    replay = replay_of(lambda x: state.total.add_(x * len([[] for _ in range(5000)])), state)
    gc.callbacks.append(lambda *_: time.time())
    try:
        replay(torch.ones(2, 9))
    finally:
        gc.callbacks.pop()
    assert replay.recordings and gc.isenabled()


def counting(state):
    state.factor += 1
    return 1


def replacing(state):
    state.total = state.total + 0
    return 1


@pytest.mark.parametrize(
    ("one", "cause"),
    [
        (lambda state: state.total[0, 0].item() * 0 + 1, "looks at a tensor's values"),
        (lambda state: 1 if state.total.sum() >= 0 else 0, "looks at a tensor's values"),
        (lambda state: torch.rand(2, 9) * 0 + 1, "draws random numbers"),
        (lambda state: random.random() * 0 + 1, "calls `random`"),
        (lambda state: time.time() * 0 + 1, "calls `time`"),
        (lambda state: print(end="") or 1, "calls `print`"),
        (lambda state: len(state.total.tolist()) - 1, "calls `tolist`"),
        (counting, "changes the Python value `factor`"),
        (replacing, "replaces a buffer"),
        (lambda state: (state.total * 2).resize_(2, 900).fill_(1)[:, :9], "moves a tensor to other memory"),
    ],
)
def test_what_cannot_be_replayed_runs_as_it_is_once_per_call(one, cause, capsys):
    state = Total()

    def add(x):
        term = x * one(state)
        state.total.add_(term)

    replay = replay_of(add, state)
    for _ in range(3):
        replay(torch.ones(2, 9))
    assert_close(state.total, torch.full((2, 9), 3.0))
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not replay.recordings
