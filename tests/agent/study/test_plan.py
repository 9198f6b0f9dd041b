from collections import Counter

import numpy as np
import pytest
import torch

from lambda_discrepancy.agent.settings.config import Config, Runtime
from lambda_discrepancy.agent.study import local, plan
from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.registry import EnvRecipe


def arm(**settings):
    return plan.Arm("maze/ld", Config(env="tmaze_2", **settings), EnvRecipe("tmaze_2"))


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
        return plan.Arm("maze/ld", Config(env=path), EnvRecipe(path, model=text))

    first, moved, edited = named("a.POMDP", "x"), named("./b/a.POMDP", "x"), named("a.POMDP", "y")
    assert plan.missing([moved], grow([], first, 1)) == []
    with pytest.raises(UsageError, match="not the environment"):
        plan.missing([edited], grow([], first, 1))
