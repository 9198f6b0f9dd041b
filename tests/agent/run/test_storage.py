import errno
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import lambda_discrepancy as ld
from lambda_discrepancy.agent.run import folders, storage
from lambda_discrepancy.agent.run.checkpoint import Checkpoint
from lambda_discrepancy.envs.errors import RunError, UsageError
from tests.support import newest, train


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    # NumPy numbers are what a sweep script passes, and what a weights-only load refuses.
    train("tmaze_2", folder, lr=np.logspace(-3, -2, 2), seed=np.int64(3), total_steps=192)
    return folder


def test_the_last_few_are_kept_and_all_load_weights_only(run):
    names = sorted(path.name for path in run.glob("*.pt"))
    assert names == ["best.pt", *(f"checkpoint_{steps:012d}.pt" for steps in (128, 160, 192))]
    assert [torch.load(run / name, weights_only=True)["version"] for name in names] == [storage.VERSION] * 4


class Bomb:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("empty", "is empty"),
        ("cut", "cut off"),
        ("text", "not a checkpoint"),
        ("tensor", "not a checkpoint"),
        ("foreign", "not a checkpoint"),
        ("code", "not a checkpoint"),
        ("edited", "checksum"),
        ("newer", f"format {storage.VERSION + 1}.*Upgrade"),
        ("absent", "No such file"),
    ],
)
def test_a_bad_file_gets_one_line(run, tmp_path, kind, cause):
    good, path = folders.checkpoints(run)[0], tmp_path / "bad.pt"
    stored = torch.load(good)
    stored["content"]["network"]["heads.bias"] += 1
    raw = {"empty": b"", "cut": good.read_bytes()[:-100], "text": b"hello\n"}
    saved = {
        "tensor": torch.zeros(3),
        "foreign": {"weight": torch.zeros(3)},
        "code": {**stored, "content": Bomb(tmp_path / "ran")},
        "edited": stored,
        "newer": {**stored, "version": storage.VERSION + 1},
    }
    if kind in raw:
        path.write_bytes(raw[kind])
    elif kind in saved:
        torch.save(saved[kind], path)
    with pytest.raises(UsageError, match=cause) as caught:
        ld.load_policy(path)
    assert str(path) in str(caught.value) and "\n" not in str(caught.value)
    assert not (tmp_path / "ran").exists()


def test_no_flipped_bit_changes_what_loads(run, tmp_path):
    data, path, draws = (run / "best.pt").read_bytes(), tmp_path / "flipped.pt", random.Random(0)
    wanted, refused = storage.checksum(storage.read(run / "best.pt")), 0
    for _ in range(150):
        flipped = bytearray(data)
        flipped[draws.randrange(len(data))] ^= 1 << draws.randrange(8)
        path.write_bytes(flipped)
        try:
            assert storage.checksum(storage.read(path)) == wanted  # the flip was in padding
        except storage.DamagedError:
            refused += 1
    assert refused > 75


def test_resume_does_not_fall_back_past_a_newer_format(run, tmp_path):
    shutil.copytree(run, tmp_path / "copy")
    last = folders.checkpoints(tmp_path / "copy")[0]
    torch.save({**torch.load(last), "version": storage.VERSION + 1}, last)
    with pytest.raises(UsageError, match="Upgrade"):
        ld.resume(tmp_path / "copy")


def test_a_full_disk_leaves_the_last_good_checkpoint(run, tmp_path, monkeypatch):
    def full(descriptor):
        os.ftruncate(descriptor, 100)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    copy = shutil.copytree(run, tmp_path / "copy")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RunError, match=r"No space left on device.*--resume"):
        ld.resume(copy, quiet=True, total_steps=256)
    assert newest(copy).steps == [192, 192]
    assert Checkpoint.load(copy / "best.pt").training is None
    assert not list(copy.glob("*.partial"))


def test_a_disk_that_fills_half_way_through_a_tensor_is_named_as_the_cause(tmp_path):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, before[1]))
    try:
        with pytest.raises(RunError, match=r"cannot write .*: File too large"):
            storage.write(tmp_path / "large.pt", {"weights": torch.zeros(10**6)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not any(tmp_path.iterdir())
