import dataclasses
import shutil

import pytest
import torch

import lambda_discrepancy as ld
from lambda_discrepancy.agent.run import folders
from lambda_discrepancy.agent.run.storage import checksum
from lambda_discrepancy.envs.errors import UsageError
from tests.support import ROOT, curves, newest, train
from tests.toys import toy

TEN_UPDATES = {"total_steps": 320, "seeds": 2, "log_every": 3}


def state(folder):
    checkpoint = newest(folder)
    return checksum([checkpoint.network, checkpoint.training["trainer"], checkpoint.training["metrics"]])


def logged(folder):
    return {tag: points for tag, points in curves(folder / "seed=1").items() if not tag.startswith("perf/")}


def rewind(folder, steps):
    """As after a kill: the logs have run ahead of the newest checkpoint."""
    for path in folders.checkpoints(folder):
        if path.name > folders.checkpoint_path(folder, steps).name:
            path.unlink()


@pytest.mark.parametrize("env", ["tmaze_2", "rocksample_5_5", "battleship_10"])
@pytest.mark.parametrize("updates", [0, 4, 6])
def test_a_resumed_run_is_bit_identical_and_logs_each_step_once(tmp_path, env, updates):
    train(env, tmp_path / "whole", keep_checkpoints=11, **TEN_UPDATES)
    shutil.copytree(tmp_path / "whole", tmp_path / "broken")
    rewind(tmp_path / "broken", 32 * updates)
    assert ld.resume(tmp_path / "broken", quiet=True).finished
    assert state(tmp_path / "broken") == state(tmp_path / "whole")
    assert logged(tmp_path / "broken") == logged(tmp_path / "whole")
    assert [step for step, _ in logged(tmp_path / "broken")["policy/loss"]] == [96, 192, 288, 320]


def test_the_schedule_continues_and_a_larger_budget_extends_the_run(tmp_path):
    result = train("tmaze_2", tmp_path, total_steps=128, lr=1.0e-3, max_minutes=0)
    assert (result.steps, result.finished) == (32, False)
    assert ld.resume(tmp_path, quiet=True).steps == 128
    finished = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert ld.resume(tmp_path, quiet=True).finished
    assert finished == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert ld.resume(tmp_path, quiet=True, total_steps=250).steps == 256
    rates = [1000 * rate for _, rate in curves(tmp_path / "seed=0")["optimizer/learning_rate"]]
    assert rates == pytest.approx([1, 3 / 4, 2 / 4, 1 / 4, 4 / 8, 3 / 8, 2 / 8, 1 / 8])


def test_outside_environments_restart_their_episodes_and_say_so(tmp_path, capsys):
    train(toy("Counter"), tmp_path, env_kwargs={"length": 5})
    ld.resume(tmp_path, quiet=True, total_steps=128, workers=2)
    assert "episodes restart" in capsys.readouterr().err
    assert curves(tmp_path / "seed=0")["episode/length"] == [(32, 5), (64, 5), (96, 5), (128, 5)]


@pytest.mark.parametrize(
    "flags", [{"hidden_size": 16}, {"lr": 0.5}, {"total_steps": 32}, {"agent": "rnn"}, {"env": "tmaze_3"}]
)
def test_a_contradicting_flag_is_refused_by_name(tmp_path, flags):
    train("tmaze_2", tmp_path)
    with pytest.raises(UsageError, match=f"--{next(iter(flags)).replace('_', '-')} .*contradicts"):
        ld.resume(tmp_path, **flags)
    assert ld.resume(tmp_path, quiet=True, hidden_size=8, env="tmaze_2", gamma=0.99).finished


def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(tmp_path, capsys):
    train("tmaze_2", tmp_path, **TEN_UPDATES)
    whole, last = state(tmp_path), folders.checkpoints(tmp_path)[0]
    last.write_bytes(last.read_bytes()[:5000])
    ld.resume(tmp_path, quiet=True)
    assert "Falling back to checkpoint_000000000288.pt" in capsys.readouterr().err
    assert state(tmp_path) == whole


def test_a_run_that_asked_for_a_gpu_resumes_without_one(tmp_path, monkeypatch):
    train("tmaze_2", tmp_path)
    checkpoint = newest(tmp_path)
    training = {**checkpoint.training, "runtime": {**checkpoint.training["runtime"], "device": "cuda"}}
    dataclasses.replace(checkpoint, training=training).save(folders.checkpoints(tmp_path)[0])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert ld.resume(tmp_path, quiet=True, total_steps=96).steps == 96


def test_a_pomdp_run_outlives_its_file(tmp_path):
    file = tmp_path / "model.POMDP"
    shutil.copy(next((ROOT / "envs/pomdp/examples").glob("*.POMDP")), file)
    train(file, tmp_path / "run", env_kwargs={"max_steps": 5})
    file.unlink()
    assert ld.resume(tmp_path / "run", quiet=True, total_steps=96).steps == 96
    assert 1 <= ld.evaluate(tmp_path / "run", episodes=3)["mean_length"] <= 5


def test_a_users_file_may_move(tmp_path):
    old = shutil.copy(ROOT / "tests/toys.py", tmp_path / "old.py")
    train(f"{old}:Counter", tmp_path / "run")
    new = old.rename(tmp_path / "new.py")
    with pytest.raises(UsageError, match="present place with --env"):
        ld.evaluate(tmp_path / "run", trust_env=True)
    assert ld.evaluate(tmp_path / "run", episodes=1, env=f"{new}:Counter")["mean_return"] == 3
    with pytest.raises(UsageError, match="contradicts"):
        ld.resume(tmp_path / "run", env=f"{new}:Constant")
    ld.resume(tmp_path / "run", quiet=True, env=f"{new}:Counter", total_steps=96)
    assert ld.evaluate(tmp_path / "run", episodes=1, trust_env=True)["mean_return"] == 3
