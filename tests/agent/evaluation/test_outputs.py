"""The files that evaluation writes, and the members that it is told to picture."""

import errno
import json
import os
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

import lambda_discrepancy as ld
from lambda_discrepancy.agent.cli import evaluate
from lambda_discrepancy.agent.evaluation import policy
from tests.agent.study.support import call
from tests.support import ROOT, train
from tests.toys import Counter, toy

QUICK = ["--episodes", 2, "--trust-env"]


class Blank(Counter):
    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def render(self):
        return None


class Broken(Blank):
    def render(self):
        raise RuntimeError("no screen")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train("tmaze_1", tmp_path_factory.mktemp("run"), seeds=2, lr=[0, 0.1]).folder


@pytest.mark.parametrize(
    ("env", "cause"),
    [(toy("Counter"), "render_mode"), (f"{__file__}:Blank", "NoneType"), (f"{__file__}:Broken", "no screen")],
)
def test_a_failed_video_costs_neither_the_scores_nor_other_files(env, cause, tmp_path, capfd):
    train(env, tmp_path)
    assert call(evaluate, tmp_path, *QUICK, "--json", "--video", "--csv", "--probe") == 2
    output = capfd.readouterr()
    assert json.loads(output.out)["mean_return"] == 3 and (tmp_path / "comparison.csv").is_file()
    video, probe = output.err.partition("error: ")[2].splitlines()
    assert "info['state']" in probe and cause in video and not (tmp_path / "video.gif").exists()


def test_files_are_written_when_nobody_reads_the_scores(run, tmp_path, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        assert call(evaluate, run, *QUICK, "--csv", tmp_path / "a.csv") == 141
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 3


def test_an_export_to_a_full_disk_leaves_the_earlier_file(run, tmp_path, monkeypatch, capfd):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "a.onnx").write_bytes(b"earlier")
    monkeypatch.setattr(policy, "to_onnx", lambda module: b"later")
    monkeypatch.setattr(os, "fsync", full)
    assert call(evaluate, run, "--export", tmp_path / "a.onnx") == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert "No space left" in line and "--resume" not in line
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"a.onnx": b"earlier"}


def test_a_member_by_number_or_by_name(run):
    def values(member):
        loaded = ld.load_policy(run, member)
        loaded.act(np.eye(5)[0])
        return loaded.values()

    assert values(3) == values("lr=0.1,seed=1") == values("seed=1 lr=0.1") == values(np.int64(3)) != values(2)
    for member, cause in (
        ("seed=0", "2 members match"),
        ("seed=7", "lr=0.1,seed=1"),
        (4, "0 to 3"),
        (-1, "0 to"),
    ):
        with pytest.raises(ld.UsageError, match=cause):
            values(member)


@pytest.mark.skipif(sys.platform != "linux", reason="needs any bytes in a file's name")
def test_any_name_can_be_drawn(tmp_path):
    name = tmp_path / os.fsdecode(b"caf\xe9 $\\frac$ \x01" + "迷".encode() * 70 + b".POMDP")
    shutil.copy(ROOT / "envs/pomdp/examples/signpost.POMDP", name)
    run = train(name, tmp_path / os.fsdecode(b"r\xe9"), env_kwargs={"max_steps": 4}, seeds=2).folder
    assert call(evaluate, run, *QUICK, "--plot", "--trace", run / "trace.svg") == 0
    assert "caf? $\\frac$" in (run / "trace.svg").read_text().replace("\\$", "$")
    with Image.open(run / "curves.png") as picture:
        assert picture.format == "PNG"
    assert call(evaluate, run, *QUICK, "--csv", run / ("x" * 300)) == 2


def test_one_simulator_a_process(tmp_path):
    train(toy("Lonely"), tmp_path, num_envs=2, workers=2)
    for _ in range(2):
        assert ld.evaluate(tmp_path, episodes=3, trust_env=True, trace=True)["mean_return"] == 3
