"""What environments, parts and machines do to a run, each with its right result."""

import errno
import fcntl
import json
import math
import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

import lambda_discrepancy as ld
from lambda_discrepancy.agent.cli import train as command
from lambda_discrepancy.agent.run import folders, signals
from lambda_discrepancy.envs.errors import RunError
from tests.agent.run import rough
from tests.agent.run.test_resume import state
from tests.support import SMALL_FLAGS, newest, run_script, train

ROUGH, ALONE = "tests.agent.run.rough:Rough", {"num_envs": 1, "minibatches": 1}


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def failing(number):
    def call(*arguments):
        raise OSError(number, os.strerror(number))

    return call


@pytest.fixture
def doing(monkeypatch):
    """Settings for a run whose environment calls a function in its third update."""

    def settings(deed):
        monkeypatch.setitem(rough.DEEDS, "deed", deed)
        return ALONE | {"env_kwargs": {"deed": "deed"}, "checkpoint_every": 10**6}

    return settings


@pytest.mark.parametrize("how", ["deleted", "moved", "no locks"])
@pytest.mark.parametrize("log_every", [1, 100])
def test_a_run_leaves_the_next_owner_of_its_folder_alone(tmp_path, monkeypatch, doing, how, log_every):
    run, theirs = tmp_path / "run", {}

    def take_over():
        monkeypatch.setitem(rough.DEEDS, "deed", int)
        if how == "no locks":
            ld.resume(run, quiet=True)
        else:
            shutil.rmtree(run) if how == "deleted" else run.rename(tmp_path / "moved")
            train("tmaze_2", run, total_steps=128)
        theirs.update(files(run))

    if how == "no locks":
        monkeypatch.setattr(fcntl, "flock", failing(errno.ENOSYS))
    with pytest.raises(RunError, match=r"^[^\n]*deleted, moved or taken[^\n]*$"):
        train(ROUGH, run, log_every=log_every, **doing(take_over))
    assert files(run) == theirs


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_stale_lock_does_not_block_a_resume(tmp_path, monkeypatch, number):
    monkeypatch.setattr(fcntl, "flock", failing(number))
    train("tmaze_2", tmp_path)
    with folders.locked(tmp_path):  # as a crash leaves it
        assert ld.resume(tmp_path, quiet=True, total_steps=96).steps == 96


@pytest.mark.parametrize("flags", [["--run-dir", "run"], [], ["--run-dir", "run", "--agent", "ld", "rnn"]])
def test_files_stay_where_they_were_asked_for(tmp_path, monkeypatch, capsys, flags):
    monkeypatch.chdir(tmp_path)
    (away := tmp_path / "away").mkdir()
    kwargs = json.dumps({"deed": "chdir", "arguments": [str(away)]})
    command.main(["--env", ROUGH, "--env-kwargs", kwargs, "--total-steps", "128", *SMALL_FLAGS, *flags])
    shown = Path(capsys.readouterr().out.partition("--logdir ")[2].split()[0])
    assert not list(away.iterdir()) and shown.is_relative_to(tmp_path)
    assert list((shown.parent if shown.name == "mean" else shown).rglob("*128.pt"))


@pytest.mark.parametrize(("offset", "bounded"), [(1e6, False), (-3e6, False), (1e12, True)])
def test_a_bit_far_from_zero_is_learnt_as_one_at_zero(tmp_path, offset, bounded):
    def returns(name, **kwargs):
        settings = {"total_steps": 1500, "lr": 0.01, "env_kwargs": kwargs}
        return train("tests.agent.run.rough:FarBit", tmp_path / name, **settings).returns["seed=0"]

    assert returns("far", offset=offset, bounded=bounded) == pytest.approx(
        returns("near", offset=0), abs=0.02
    )
    assert ld.evaluate(tmp_path / "far", greedy=True, trust_env=True)["mean_return"] == 1


def test_a_bit_that_float32_loses_gets_a_note(tmp_path, capsys):
    train("tests.agent.run.rough:FarBit", tmp_path, env_kwargs={"offset": 1e9})
    assert "steps of 64" in capsys.readouterr().err


def test_a_full_disk_at_the_first_save_does_not_advise_resuming(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", failing(errno.ENOSPC))
        with pytest.raises(RunError, match=r"No space left on device. Mend the cause and start again.$"):
            train("tmaze_2", tmp_path)
    assert train("tmaze_2", tmp_path).finished


def test_a_full_standard_output_gets_one_line(capsys, monkeypatch):
    with ExitStack() as stack, pytest.raises(SystemExit, match="1"):
        monkeypatch.setattr("sys.stdout", stack.enter_context(open("/dev/full", "w", buffering=2**16)))
        command.main(["--list-envs"])
    assert capsys.readouterr().err == "error: cannot use standard output: No space left on device.\n"


@pytest.mark.parametrize("name", ["x" * 300, "/proc/run", "/dev/null/run"])
def test_an_impossible_folder_gets_one_line(tmp_path, capsys, name):
    with pytest.raises(SystemExit, match="2"):
        command.main(["--env", "tmaze_2", *SMALL_FLAGS, "--run-dir", str(tmp_path / name)])
    assert capsys.readouterr().err.splitlines()[-1].startswith("error: cannot ")


@pytest.fixture
def terminations(monkeypatch):
    monkeypatch.setattr(signals, "PATIENCE_SECONDS", 0.2)
    heard = []
    before = signal.signal(signal.SIGTERM, lambda number, frame: heard.append(number))
    yield heard
    signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_signal_ends_the_wait_for_a_hung_environment(tmp_path, capsys, doing, terminations, workers):
    result = train(ROUGH, tmp_path, workers=workers, **doing(lambda: rough.terminated_in("sleep")))
    assert (result.steps, newest(tmp_path).steps, terminations) == (16, [16], [signal.SIGTERM])
    assert f"{ROUGH} hangs" in capsys.readouterr().err


def test_a_hang_in_compiled_code_is_saved_too(tmp_path):
    kwargs = json.dumps({"deed": "hang", "arguments": ["deadlock"]})
    flags = [*SMALL_FLAGS, "--kernels", "reference", "--run-dir", tmp_path]
    result = run_script("train.py", "--env", ROUGH, "--env-kwargs", kwargs, *flags)
    assert (result.returncode, newest(tmp_path).steps) == (143, [64]) and f"{ROUGH} hangs" in result.stderr


def test_an_environment_may_end_a_process_of_its_own(tmp_path, doing):
    assert train(ROUGH, tmp_path, **doing(rough.end_a_child)).finished


@pytest.mark.parametrize("deed", ["raises", "hangs", "is interrupted"])
def test_a_part_that_fails_half_way_loses_no_finished_update(tmp_path, monkeypatch, terminations, deed):
    settings = {"encoder": rough.Moody, "total_steps": 160, "checkpoint_every": 10**6, "kernels": "reference"}
    train("tmaze_2", tmp_path / "whole", **settings)
    deeds = {
        "raises": lambda: 1 / 0,
        "hangs": lambda: rough.terminated_in("sleep"),
        "is interrupted": lambda: signal.raise_signal(signal.SIGTERM) or 1,
    }
    monkeypatch.setattr(rough.Moody, "calls", 0)
    monkeypatch.setattr(rough.Moody, "deed", deeds[deed])
    with pytest.raises(ZeroDivisionError) if deed == "raises" else ExitStack():
        train("tmaze_2", tmp_path / "broken", **settings)
    assert newest(tmp_path / "broken").steps == [96 if deed == "is interrupted" else 64]
    ld.resume(tmp_path / "broken", quiet=True)
    assert state(tmp_path / "broken") == state(tmp_path / "whole")


def test_a_part_that_gives_nan_freezes_its_member(tmp_path, monkeypatch):
    monkeypatch.setattr(rough.Moody, "calls", 0)
    monkeypatch.setattr(rough.Moody, "deed", lambda: math.nan)
    with pytest.raises(RunError, match="diverged"):
        train("tmaze_2", tmp_path, encoder=rough.Moody, total_steps=160, kernels="reference")
    assert all(tensor.isfinite().all() for tensor in newest(tmp_path).network.values())
