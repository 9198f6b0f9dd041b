import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

from lambda_discrepancy.agent.settings.config import Config, Runtime
from lambda_discrepancy.agent.settings.upgrades import named_settings, upgrade_settings
from lambda_discrepancy.agent.study import local, plan
from lambda_discrepancy.agent.study.jobs import load_jobs, save_jobs
from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.sources import EnvSource
from tests.support import ROOT


def arm(**settings):
    return plan.Arm("maze/ld", Config(env="tmaze_2", **settings), EnvSource("tmaze_2"))


def grow(jobs, new, most):
    for _, block in plan.missing([new], jobs):
        jobs = plan.add_jobs(jobs, new, block, most, 1)
    return jobs


def test_every_member_lands_in_exactly_one_job_however_a_study_grows():
    random = np.random.default_rng(0)
    for _ in range(15):
        jobs, asked, most = [], set(), random.integers(1, 20)
        for _ in range(4):
            names = ("lr", "ld_weight")
            grid = {name: random.choice([0.1, 0.2, 0.3], random.integers(1, 4), False) for name in names}
            new = arm(seed=random.integers(4), seeds=random.integers(1, 6), **grid)
            jobs = grow(jobs, new, most)
            asked |= set(new.config.members())
            assert Counter(member for job in jobs for member in job.config.members()) == Counter(asked)
        assert max(job.config.population for job in jobs) <= most
        assert len({job.name for job in jobs}) == len(jobs)


@pytest.mark.parametrize(
    ("most", "names"),
    [
        (10, ["seeds=0-4"]),
        (9, ["lr=0.1,seeds=0-4", "lr=0.2,seeds=0-4"]),
        (4, ["lr=0.1,seeds=0-2", "lr=0.1,seeds=3-4", "lr=0.2,seeds=0-2", "lr=0.2,seeds=3-4"]),
    ],
)
def test_jobs_are_few_and_even(most, names):
    assert [job.name for job in grow([], arm(seeds=5, lr=[0.1, 0.2]), most)] == [
        f"maze/ld,{name}" for name in names
    ]


@pytest.mark.parametrize(
    ("gpus", "runtime", "jobs", "gigabytes", "devices"),
    [
        (0, {}, None, 0, ["cpu"] * 8),
        (0, {"workers": 3}, None, 0, ["cpu"] * 2),
        (0, {}, None, 5, ["cpu"] * 3),
        (0, {}, 4, 50, ["cpu"]),
        (2, {}, None, 0, ["cuda:0", "cuda:1"]),
        (2, {}, 3, 0, ["cuda:0", "cuda:1", "cuda:0"]),
        (2, {"device": "cuda:1"}, None, 0, ["cuda:1"]),
    ],
)
def test_slots_on_a_machine_with_8_cores_and_20_gigabytes(
    monkeypatch, gpus, runtime, jobs, gigabytes, devices
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(local, "_capacity", lambda device: 20 * 10**9)
    found, memory = local.find_slots(Runtime(**runtime), jobs, gigabytes * 10**9)
    assert found == devices
    assert memory * devices.count(devices[0]) <= 20 * 10**9


def test_a_model_file_is_known_by_its_text_and_not_by_its_path():
    def named(path, text):
        return plan.Arm("maze/ld", Config(env=path), EnvSource(path, model=text))

    first, moved, edited = named("a.POMDP", "x"), named("./b/a.POMDP", "x"), named("a.POMDP", "y")
    assert plan.missing([moved], grow([], first, 1)) == []
    with pytest.raises(UsageError, match="not the environment"):
        plan.missing([edited], grow([], first, 1))


FIRST = {"env": "tmaze_1", "agent": ["ld", "rnn"], "hidden_size": 2, "num_envs": 2, "rollout_steps": 8}
FIRST |= {"epochs": 1, "minibatches": 1, "total_steps": 32}


def planned(flags):
    folder, arms = plan.place(None, {}, flags)
    jobs = []
    for each in arms:
        jobs = grow(jobs, each, 9)
    folder.mkdir(parents=True)
    save_jobs(folder, jobs)
    return folder


@pytest.mark.parametrize("release", ["this", "release_2"])
def test_the_same_command_finds_its_study_and_no_other_does(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if release == "this":
        planned(FIRST)
    else:
        shutil.copytree(ROOT / "tests/fixtures" / release / "studies", "runs")
    (study,) = Path("runs").iterdir()
    folder, arms = plan.place(None, {}, FIRST)
    assert folder == study and not plan.missing(arms, load_jobs(study))
    assert arms[0].source == load_jobs(study)[0].source
    assert plan.place(None, {}, FIRST | {"seeds": 3, "lr": [0.1, 0.2]})[0] == study
    for name in FIRST.keys() - {"env"}:
        assert plan.place(None, {}, {key: FIRST[key] for key in FIRST if key != name})[0] != study, name
    assert plan.place(None, {}, FIRST | {"window": 3})[0] != study


def test_a_study_is_found_after_a_default_has_changed_and_keeps_the_old_one(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    study = planned(FIRST)
    before = load_jobs(study)[0].config.value_coef
    monkeypatch.setitem(Config.__init__.__kwdefaults__, "value_coef", before + 1)
    assert plan.place(tmp_path / "new", {}, FIRST)[1][0].config.value_coef == before + 1
    folder, arms = plan.place(None, {}, FIRST | {"seeds": 2})
    assert (folder, {arm.config.value_coef for arm in arms}) == (study, {before})
    assert f"keeps the defaults with which it began: --value-coef {before}." in capsys.readouterr().err


@pytest.mark.parametrize("asked", [{}, {"core": "dense"}, {"lr": 1e-3}, {"total_steps": 100_000}])
def test_what_an_earlier_release_was_asked_for_on_a_task_with_no_recipe_is_no_default(asked):
    stored = {"env": "CartPole-v1", "defaults": 2, "lr": 2e-3, "entropy_coef": 0.04, "gae_lambda": 0.95}
    stored |= {"epochs": 4, "value_coef": 0.5, "max_grad_norm": 0.5}
    stored |= {"traces": [1.0], "window": 16, "shortcut": True, "anneal_entropy": True} | asked
    named = named_settings(Config(**upgrade_settings(stored)), stored)
    assert set(named) - {"log_every"} == {"env", "env_kwargs", "agent", "preset", *asked}
