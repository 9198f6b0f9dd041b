"""Training on a real GPU."""

import dataclasses
import gc
import math
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import lambda_discrepancy as ld
from lambda_discrepancy.agent.algorithm.trainer import Trainer
from lambda_discrepancy.agent.kernels import REFERENCE, select_kernels
from lambda_discrepancy.agent.settings.chain import make_config
from lambda_discrepancy.envs.batching import make_batch, probe
from lambda_discrepancy.envs.sources import source_for
from tests.agent.drift import CONTINUOUS, IMAGES, MASKED, drifting
from tests.support import ROOT, SMALL, newest, replayed, train
from tests.toys import toy

pytestmark = pytest.mark.gpu


def trainer_on_gpu(env, graphs=True, **settings):
    device, config = (
        torch.device("cuda", 0),
        make_config({"env": env, "gamma": 0.9, "seeds": 2, **settings}),
    )
    source = source_for(env, config.env_kwargs)
    batch = make_batch(source, probe(source), config.population, config.num_envs, device)
    kernels = dataclasses.replace(select_kernels(device, "compiled"), replay=graphs)
    return Trainer(config, batch, device, kernels)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("rocksample_5_5", {"num_envs": 5}),
        ("battleship_10", {"hidden_size": 160}),
        ("tmaze_2", {"agent": "memoryless"}),
        ("tmaze_2", {"core": "lstm", "cumulants": ["observation"], "lambdas": (0, 0.5, 1)}),
        ("CartPole-v1", {}),
        (toy("Aim"), {}),
    ],
)
def test_graphs_equal_eager_calls(env, settings, capsys):
    graphed, eager = (trainer_on_gpu(env, flag, **SMALL | settings) for flag in (True, False))
    for _ in range(3):
        assert_close(graphed.update(), eager.update(), atol=1e-4, rtol=1e-3)
    assert_close(graphed.network.state_dict(), eager.network.state_dict(), atol=1e-4, rtol=1e-3)
    assert graphed.optimizer.steps.tolist() == [3 * SMALL["epochs"] * SMALL["minibatches"]] * 2
    assert "without replay" not in capsys.readouterr().err
    assert replayed(graphed) == (True, True)


def test_graphs_equal_eager_calls_with_images(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    device = torch.device("cuda", 0)
    kernels = select_kernels(device, "compiled")
    graphed, eager = (
        drifting(IMAGES, dataclasses.replace(kernels, replay=flag), device, capturable=False)
        for flag in (True, False)
    )
    for _ in range(3):
        assert_close(graphed.update(), eager.update(), atol=1e-4, rtol=1e-3)
    assert replayed(graphed) == (True, True)


def test_graphs_outlive_those_of_an_earlier_run():
    earlier, graphed, eager = (trainer_on_gpu("rocksample_5_5", flag) for flag in (True, True, False))
    earlier.update(), graphed.update(), eager.update()
    del earlier
    gc.collect()
    torch.cuda.empty_cache()
    assert_close(graphed.update(), eager.update(), atol=1e-4, rtol=1e-3)


def test_an_update_never_waits_for_the_device():
    trainer = trainer_on_gpu("rocksample_5_5", **SMALL)
    trainer.update()
    torch.cuda.set_sync_debug_mode("error")
    try:
        report = trainer.update()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(value.isfinite().all() for value in report.scalars.values())


def test_a_run_resumed_on_the_gpu_ends_as_an_unbroken_one(tmp_path):
    train("rocksample_5_5", tmp_path / "whole", device="cuda", total_steps=128)
    train("rocksample_5_5", tmp_path / "broken", device="cuda", total_steps=128, max_minutes=0)
    ld.resume(tmp_path / "broken", quiet=True)
    assert_close(newest(tmp_path / "broken").network, newest(tmp_path / "whole").network)


@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_moves_between_devices(tmp_path, first, second):
    train("rocksample_5_5", tmp_path / "stayed", device=first)
    train("rocksample_5_5", tmp_path / "moved", device=first, max_minutes=0)
    assert math.isfinite(ld.evaluate(tmp_path / "moved", episodes=2, device=second)["mean_return"])
    assert ld.resume(tmp_path / "moved", quiet=True, device=second).steps == 64
    assert_close(
        newest(tmp_path / "moved").network, newest(tmp_path / "stayed").network, atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize(("env", "gigabytes"), [("rocksample_11_11", 2), ("battleship_10", 8)])
def test_thirty_seeds_fit_in_memory(tmp_path, env, gigabytes):
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    brief = {"total_steps": 1536, "checkpoint_every": 1536}  # a Battleship checkpoint is over 1 GB
    ld.train(env, run_dir=tmp_path, quiet=True, device="cuda", preset="paper", seeds=30, **brief)
    context = 0.7e9  # the driver's and the libraries' own share, which torch does not count
    assert torch.cuda.max_memory_reserved() + context < gigabytes * 1e9


FAILED_CAPTURE = """
import torch
from lambda_discrepancy.agent.kernels.replay.recording import as_it_is
from lambda_discrepancy.agent.kernels.replay.replay import Replay

def waits(number):
    as_it_is(torch.cuda.synchronize)  # which a capture does not allow
    return 2 * number

device = torch.device("cuda", 0)
waiting = Replay("probe", waits, [], 1, device)
later = Replay("later probe", lambda number: 3 * number, [], 1, device)
for function, answers in (waiting, [2, 4]), (later, [3, 6]):
    assert [function(torch.tensor([number], device="cuda")).item() for number in (1.0, 2.0)] == answers
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
"""


def test_a_failed_capture_falls_back_loudly():
    # In a process of its own, as torch's allocator and generator go on believing in a failed capture.
    done = subprocess.run([sys.executable, "-c", FAILED_CAPTURE], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "the probe runs without replay" in done.stderr


@pytest.mark.parametrize("layout", [MASKED, CONTINUOUS])
def test_the_gpu_learns_what_the_reference_does_on_the_cpu(layout):
    gpu, sizes = torch.device("cuda", 0), {"hidden_size": 70, "rollout_steps": 20, "epochs": 1}
    ours, plain = (
        drifting(layout, select_kernels(gpu, "compiled"), gpu, **sizes),
        drifting(layout, REFERENCE, **sizes),
    )
    assert_close(ours.update(), plain.update(), atol=1e-3, rtol=1e-3, check_device=False)
    assert_close(ours.optimizer.weights.cpu(), plain.optimizer.weights, atol=1e-3, rtol=1e-3)
