"""Studies from Python, their means in TensorBoard, and an edited `study.json`."""

import json
import os
import shutil

import numpy as np
import pytest
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import lambda_discrepancy as ld
from lambda_discrepancy.agent.cli import evaluate, train
from lambda_discrepancy.agent.settings.config import Config, Runtime, Scheduling
from lambda_discrepancy.agent.study.jobs import Job, load_jobs
from lambda_discrepancy.agent.study.slurm import sbatch_options
from lambda_discrepancy.envs.sources import EnvSource
from tests import support
from tests.agent.study.support import call
from tests.support import SMALL, curves
from tests.toys import Counter

QUICK = {**SMALL, "total_steps": 64, "device": "cpu", "quiet": True, "jobs": 1}


def assert_mean(run, seeds):
    mean, logs = curves(run), [curves(each) for each in seeds]
    np.testing.assert_allclose(
        mean["policy/loss"], np.mean([log["policy/loss"] for log in logs], 0), atol=1e-7
    )
    gaps = [log["discrepancy/mean_squared"][-1][1] for log in logs]
    band = [mean[f"interval/parity_check/discrepancy_{end}"][-1][1] for end in ("low", "high")]
    assert band == pytest.approx(
        stats.t.interval(0.95, len(gaps) - 1, np.mean(gaps), stats.sem(gaps)), rel=1e-5
    )


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    ld.study("parity_check", run_dir=folder, lr=0.1, seeds=2, **QUICK)
    assert ld.study("parity_check", run_dir=folder, lr=[0, 0.1], seeds=3, **QUICK).finished
    return folder


def test_means_span_jobs_and_follow_a_study_as_it_grows(study):
    assert {file.parent.name for file in study.glob("mean/**/events.*")} == {"ld,lr=0.0", "ld,lr=0.1"}
    seeds = [*study.glob("*/ld,seeds=0-1/seed=*"), *study.glob("*/ld,lr=0.1,seeds=2/seed=*")]
    assert len(seeds) == 3 and not list(study.glob("*/*/mean"))
    assert_mean(study / "mean/ld,lr=0.1", seeds)
    (row,) = EventAccumulator(str(study / "mean/ld,lr=0.1")).Reload().PluginTagToContent("hparams").values()
    assert metadata.parse_session_start_info_plugin_data(row).hparams["lr"].number_value == 0.1


def test_a_run_has_means_too(tmp_path):
    support.train("parity_check", tmp_path, lr=[0, 0.1], seeds=2)
    assert_mean(tmp_path / "mean/lr=0.1", tmp_path.glob("lr=0.1,*"))


def test_python_takes_a_study_as_the_command_does(study, capfd):
    assert call(evaluate, study, "--episodes", 3, "--json") == 0
    assert json.loads(json.dumps(ld.evaluate(study, episodes=3))) == json.loads(capfd.readouterr().out)
    policies = [ld.load_policy(study, "lr=0.1,seed=2"), ld.load_policy(study, 5)]
    policies.append(ld.load_policy(study / "parity_check/ld,lr=0.1,seeds=2"))
    weights = [next(policy.module().parameters()).tolist() for policy in policies]
    assert weights[0] == weights[1] == weights[2]


def test_objects_are_given_again_to_go_on_and_to_evaluate(tmp_path, capfd):
    def longer():
        return Counter(5)

    envs = [Counter, longer]
    assert not ld.study(envs, run_dir=tmp_path, max_minutes=0, **QUICK).finished
    assert not capfd.readouterr().err
    assert call(train, "--resume", tmp_path) == 2 and "Pass it again" in capfd.readouterr().err
    assert ld.study(envs, run_dir=tmp_path, **QUICK).finished
    settings = ld.evaluate(tmp_path, env=envs, episodes=1)["settings"]
    assert {each["env"]: each["mean"] for each in settings} == {"<Counter>": 3, "<longer>": 5}


def edited(study, folder, old, new):
    file = shutil.copytree(study, folder / "study") / "study.json"
    file.write_text((text := file.read_text()).replace(old, new))
    return file.parent, 1 + text[: text.index(old)].count("\n")


def test_a_raised_budget_is_obeyed(study, tmp_path):
    study, _ = edited(study, tmp_path, '"total_steps": 64', '"total_steps": 96')
    assert call(train, "--resume", study, "--jobs", 1) == 0
    assert {job.steps(study) for job in load_jobs(study)} == {96}
    assert [step for step, _ in curves(study / "mean/ld,lr=0.1")["policy/loss"]] == [32, 64, 96]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"total_steps": 64', '"total_steps": 32', "trained with 64"),
        ('"epochs": 2', '"epochs": 3', "trained with 2"),
        ('"total_steps": 64', '"total_steps": 6 4', "line {line}:"),
        ('"total_steps": 64', '"total_steps": "many"', "seeds=0-1: --total-steps"),
        ('"total_steps": 64', '"total_step": 64', "seeds=0-1: unknown setting"),
        ('"env_kwargs": {}', '"env_kwargs": {"a": 1}', "seeds=0-1: --env-kwargs"),
        ('"format": "', '"format": "later-', "Upgrade"),
    ],
)
def test_other_edits_are_refused(old, new, cause, study, tmp_path, capfd):
    study, line = edited(study, tmp_path, old, new)
    assert call(train, "--resume", study) == 2
    (error,) = capfd.readouterr().err.splitlines()
    assert cause.format(line=line) in error


@pytest.mark.parametrize("word", ["gres=gpu:1", "gpus=1", "gpus_per_node=a100:1", "partition=GPU"])
def test_slurm_leaves_memory_for_a_gpu_that_auto_will_find(word):
    def memory(device, *words):
        jobs = [Job("a", "a", Config(env="tmaze_2"), EnvSource("tmaze_2"), 0, ())]
        return int(sbatch_options(jobs, Runtime(device=device), Scheduling(slurm=words))["mem"][:-1])

    assert memory("auto", word) == memory("cuda") > memory("auto") == memory("cpu", word)


@pytest.mark.slow
def test_jobs_side_by_side_get_objects_and_one_that_dies_stops_no_other(tmp_path, capsys):
    parent, events = os.getpid(), []
    flags = QUICK | {"jobs": 2, "kernels": "reference", "callback": events.append}

    def dying():
        return Counter(2) if os.getpid() == parent else os._exit(7)

    with pytest.raises(ld.RunError, match="failed, as shown above: dying/ld,seeds=0"):
        ld.study([dying, lambda: Counter(5)], run_dir=tmp_path, **flags)
    assert "dying/ld,seeds=0 ended with exit code 7" in capsys.readouterr().err
    assert [job.steps(tmp_path) for job in load_jobs(tmp_path)] == [0, 64]
    assert [(each.steps, each.scalars["seed=0"]["episode/return"]) for each in events] == [(32, 5), (64, 5)]


def test_a_callback_hears_every_job_and_can_stop_the_study(tmp_path):
    flags = QUICK | {"agent": ["ld", "rnn"], "kernels": "reference", "run_dir": tmp_path}
    assert not ld.study(Counter, callback=lambda event: False, **flags).finished
    assert [job.steps(tmp_path) for job in load_jobs(tmp_path)] == [32, 0]
    with pytest.raises(ld.UsageError, match="cannot reach a callback"):
        ld.study("tmaze_1", callback=print, slurm=[], run_dir=tmp_path / "other")
    events = []
    assert ld.study(Counter, callback=events.append, **flags).finished
    heard = [(each.folder.name, each.steps, each.scalars["seed=0"]["episode/return"]) for each in events]
    assert heard == [("ld,seeds=0", 64, 3), ("rnn,seeds=0", 32, 3), ("rnn,seeds=0", 64, 3)]
