import resource

import psutil
import pytest
import torch

import lambda_discrepancy as ld
from lambda_discrepancy.agent.algorithm.trainer import Trainer
from lambda_discrepancy.agent.run import resources
from lambda_discrepancy.agent.run.resources import default_threads
from lambda_discrepancy.agent.settings.chain import make_config
from lambda_discrepancy.envs.layout import Layout
from tests.support import BARE, CPU, SMALL, train


@pytest.mark.parametrize(
    ("settings", "threads"),
    [({"hidden_size": 32}, 1), ({}, 2), ({"seeds": 5}, 5), ({"hidden_size": 512}, 16), ({"seeds": 100}, 64)],
)
def test_a_large_machine_gets_as_many_threads_as_the_work_feeds(monkeypatch, settings, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    config = make_config({"env": "CartPole-v1", **BARE, "hidden_size": 64, "rollout_steps": 64, **settings})
    assert default_threads(config, Layout(4, (2,))) == threads


@pytest.mark.parametrize(
    ("settings", "flag"),
    [
        ({"num_envs": 500_000, "rollout_steps": 1, "epochs": 10_000}, "--epochs"),
        ({"hidden_size": 100_000}, "--hidden-size"),
        ({"rollout_steps": 10**9}, "--rollout-steps"),
        ({"core": "attention:4096", "rollout_steps": 10**6}, "attention:SPAN"),
    ],
)
def test_a_run_that_cannot_fit_is_refused_by_its_flag(tmp_path, monkeypatch, settings, flag):
    monkeypatch.setattr(resources, "available_memory", lambda device: 16 * 10**9)
    with pytest.raises(ld.UsageError, match=f"GB.*Lower .*{flag}"):
        train("tmaze_2", tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_a_limit_on_address_space_counts():
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9, before[1]))
    try:
        assert resources.available_memory(CPU) <= 1.01 * 10**9
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def test_running_out_of_memory_gets_a_line_and_a_study_goes_on_in_halves(tmp_path, monkeypatch):
    def update(trainer, plain=Trainer.update):
        if len(trainer.members) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return plain(trainer)

    monkeypatch.setattr(Trainer, "update", update)
    with pytest.raises(ld.RunError, match=r"ran out of memory.*Lower --seeds"):
        train("tmaze_2", tmp_path / "run", seeds=3)
    study = ld.study("tmaze_2", run_dir=tmp_path / "study", seeds=3, jobs=1, total_steps=32, **SMALL)
    assert study.finished
    assert sorted(path.name for path in (study.folder / "tmaze_2").iterdir()) == [
        f"ld,seeds={seed}" for seed in range(3)
    ]
