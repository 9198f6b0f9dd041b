"""Jobs that share one process. On a CPU the threads take turns just the same, without streams."""

import math
import os
import signal

import pytest
import torch

from lambda_discrepancy.agent.run.loop import Run
from lambda_discrepancy.agent.settings.config import Runtime
from lambda_discrepancy.agent.study import local, plan, streams
from tests.support import SMALL, newest

DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]


def jobs_of(**settings):
    jobs = []
    for arm in plan.make_arms(["rocksample_5_5"], ["ld", "rnn", "memoryless"], SMALL | settings):
        jobs = plan.add_jobs(jobs, arm, arm.config, 2, 1)
    return jobs


@pytest.mark.parametrize("device", DEVICES)
def test_jobs_in_streams_end_as_they_would_one_by_one(tmp_path, device, capsys):
    jobs = jobs_of(total_steps=640, seeds=2)
    assert not streams.train_jobs(tmp_path / "streams", jobs, Runtime(), [device] * 2, math.inf).failed
    said = capsys.readouterr().err
    assert "FALLING BACK" not in said and all(f"{job.name}: step 640" in said for job in jobs)
    local.train_jobs(tmp_path / "alone", jobs, Runtime(), [device], math.inf)
    for job in jobs:
        shared, alone = (newest(tmp_path / way / job.name).network for way in ("streams", "alone"))
        torch.testing.assert_close(shared, alone, rtol=0, atol=0)


def test_a_signal_saves_every_stream_and_starts_no_more(tmp_path, monkeypatch):
    jobs, train, begun = jobs_of(total_steps=10**9), Run.train, []

    def signalling(run, *how):
        begun.append(run)
        if len(begun) == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return train(run, *how)

    monkeypatch.setattr(Run, "train", signalling)
    assert streams.train_jobs(tmp_path, jobs, Runtime(), ["cpu"] * 2, math.inf).signal == signal.SIGTERM
    assert [job.steps(tmp_path) > 0 for job in jobs] == [True, True, False]


def test_a_job_that_fails_leaves_the_others_running(tmp_path):
    jobs = jobs_of(total_steps=64)
    (tmp_path / jobs[0].name).mkdir(parents=True)
    (tmp_path / jobs[0].name / "notes.txt").write_text("mine")
    assert streams.train_jobs(tmp_path, jobs, Runtime(), ["cpu"] * 2, math.inf).failed == [jobs[0].name]
    assert [job.is_finished(tmp_path) for job in jobs] == [False, True, True]
