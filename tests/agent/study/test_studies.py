"""Studies through `train.py` and `evaluate.py`."""

import csv
import json
import os
import shutil
import signal
import threading

import numpy as np
import pytest
import torch
from PIL import Image

import lambda_discrepancy as ld
from lambda_discrepancy.agent.cli import evaluate, train
from lambda_discrepancy.agent.run import resources
from lambda_discrepancy.agent.settings.chain import make_config
from lambda_discrepancy.agent.settings.config import EvaluationOptions
from lambda_discrepancy.agent.study import curves, local
from lambda_discrepancy.agent.study.finding import checkpoints_in
from lambda_discrepancy.agent.study.groups import Groups
from lambda_discrepancy.agent.study.jobs import VERSION, load_jobs
from lambda_discrepancy.envs.layout import Layout
from tests import support
from tests.agent.study.support import call, slow_flags, wait_for
from tests.support import ROOT, SMALL, SMALL_FLAGS, newest
from tests.toys import toy

FLAGS = [*SMALL_FLAGS, "--total-steps", 64, "--device", "cpu", "--kernels", "reference"]
SWEEP = ["--env", "parity_check", "--lr", 0, 0.1, "--seeds", 3, *FLAGS]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    for more in (["--agent", "ld", "--part-size", 2], ["--agent", "ld", "rnn"]):
        assert call(train, *SWEEP, *more, "--run-dir", folder) == 0
    return folder


def scored(capsys, *arguments):
    capsys.readouterr()
    assert call(evaluate, *arguments, "--episodes", 20, "--json") == 0
    return json.loads(capsys.readouterr().out)


def test_jobs_train_as_the_whole_population_would(sweep, tmp_path):
    support.train("parity_check", tmp_path, lr=[0, 0.1], seeds=3)
    pieces = [newest(sweep / job.name).network for job in load_jobs(sweep) if job.config.agent == "ld"]
    assert len(pieces) == 4
    for name, whole in newest(tmp_path).network.items():
        # Adam magnifies rounding, here to a hundredth of one step of 0.1.
        torch.testing.assert_close(torch.cat([piece[name] for piece in pieces]), whole, atol=3e-3, rtol=1e-4)


def test_a_grid_of_discounts_clips_and_lambdas_is_split_across_jobs(tmp_path, capsys):
    grid = ["--gamma", 0.5, 0.9, "--clip", 0.001, 0.3, "--lambdas", "0,1", "0.3,0.6"]
    assert (
        call(train, "--env", "parity_check", *grid, *FLAGS, "--part-size", 2, "--run-dir", tmp_path / "a")
        == 0
    )
    support.train(
        "parity_check", tmp_path / "b", gamma=[0.5, 0.9], clip=[0.001, 0.3], lambdas=[(0, 1), (0.3, 0.6)]
    )
    whole, pieces = (
        newest(tmp_path / "b"),
        [newest(tmp_path / "a" / job.name) for job in load_jobs(tmp_path / "a")],
    )
    assert len(pieces) == 4
    assert [member for piece in pieces for member in piece.config.members()] == whole.config.members()
    for name, tensor in whole.network.items():
        torch.testing.assert_close(
            torch.cat([piece.network[name] for piece in pieces]), tensor, atol=1e-4, rtol=1e-4
        )
    assert len({setting["label"] for setting in scored(capsys, tmp_path / "a")["settings"]}) == 8


def test_a_rerun_resumes_skips_and_grows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ["--env", "tmaze_2", "parity_check", *FLAGS]
    assert call(train, *flags, "--max-minutes", 0) == 0
    (study,) = (tmp_path / "runs").iterdir()
    assert [job.steps(study) for job in load_jobs(study)] == [32, 0]
    assert call(train, "--resume", study) == 0
    written = {path: path.stat().st_mtime_ns for path in study.glob("*/*/**/*") if path.is_file()}
    assert call(train, *flags, "--seeds", 3) == 0
    assert written and written == {path: path.stat().st_mtime_ns for path in written}
    assert [(job.name, job.steps(study)) for job in load_jobs(study)] == [
        (f"{env}/ld,seeds={seeds}", 64) for seeds in ("0", "1-2") for env in ("tmaze_2", "parity_check")
    ]


def test_a_study_goes_on_after_its_environments_file_has_moved(tmp_path, capsys):
    old, new, study = tmp_path / "old.py", tmp_path / "new.py", tmp_path / "study"
    old.write_text("import gymnasium\ndef make(): return gymnasium.make('CartPole-v1')")
    flags = ["--env", f"{old}:make", *FLAGS, "--part-size", 1, "--run-dir", study]
    assert call(train, *flags) == call(train, *flags, "--seeds", 3, "--max-minutes", 0) == 0
    assert [job.steps(study) for job in load_jobs(study)] == [64, 32, 0]
    old.rename(new)
    for env, status in ((f"{old}:make", 2), (f"{new}:other", 2), ("tmaze_2", 2), (f"{new}:make", 0)):
        assert call(train, "--resume", study, "--env", env) == status
    assert call(evaluate, study) == 2  # it still asks for trust
    (setting,) = scored(capsys, study, "--trust-env")["settings"]
    assert (setting["seeds"], setting["steps"]) == ([0, 1, 2], 64)


def test_a_run_that_does_not_fit_is_split(tmp_path, monkeypatch, capsys):
    needs = resources.memory_needs(make_config({"env": "tmaze_2", **SMALL}), Layout(5, (4,)), True)
    for module in (resources, local):
        monkeypatch.setattr(module, "available_memory", lambda device: 3 * sum(needs.values()))
    assert call(train, "--env", "tmaze_2", "--seeds", 4, *FLAGS, "--run-dir", tmp_path / "a") == 0
    assert [job.config.seeds for job in load_jobs(tmp_path / "a")] == [2, 2]
    assert call(train, "--env", "tmaze_2", "--seeds", 4, "--run-dir", tmp_path / "b") == 2
    assert "--hidden-size" in capsys.readouterr().err and not (tmp_path / "b").exists()


def test_a_failing_job_leaves_the_others_and_trust_is_still_asked(tmp_path, capsys):
    flags = ["--env", toy("Faulty"), "--env-kwargs", '{"fault": "nan"}', "--agent", "ld", "rnn", *FLAGS]
    assert call(train, *flags, "--run-dir", tmp_path) == 1
    assert capsys.readouterr().out.count("failed at step 32") == 2
    assert call(train, "--resume", tmp_path) == 0
    capsys.readouterr()
    assert (call(evaluate, tmp_path), call(train, "--rerun-best", tmp_path)) == (2, 2)
    assert capsys.readouterr().err.count("--trust-env") == 2


def test_a_signal_saves_the_jobs_that_run_side_by_side_and_starts_no_more(tmp_path, capsys):
    study = tmp_path / "study"

    def interrupt():
        wait_for(lambda: len(list(study.glob("*/*/seed=*"))) == 2)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    flags = [*slow_flags(tmp_path / "brake"), "--agent", "ld", "rnn", "memoryless", *SMALL_FLAGS]
    assert call(train, *flags, "--kernels", "reference", "--jobs", 2, "--run-dir", study) == 130
    assert [0 < job.steps(study) < 6400 for job in load_jobs(study)] == [True, True, False]
    output = capsys.readouterr()
    assert "/rnn,seeds=0: device: " in output.err and f"--resume {study}" in output.out


def test_settings_are_never_pooled_and_seeds_count_once(sweep, capsys):
    job = sweep / load_jobs(sweep)[0].name
    result = scored(capsys, sweep, job, job / "best.pt")
    settings = {setting["label"]: setting for setting in result["settings"]}
    assert settings.pop("ld lr=0.0 (best.pt)")["seeds"] == [0, 1]
    assert settings.keys() == {"ld lr=0.0", "ld lr=0.1", "rnn lr=0.0", "rnn lr=0.1"}
    own = [each for each in result["members"] if "/rnn," in each["checkpoint"] and each["lr"] == 0.1]
    assert settings["rnn lr=0.1"]["returns"] == [member["mean_return"] for member in own]
    assert all(setting["seeds"] == [0, 1, 2] for setting in settings.values())
    assert {each["verdict"] for each in result["comparisons"]} == {"too_few_seeds"}
    assert result["return_interval"] is None and "repeat a seed of their setting: 2" in str(result["notes"])


def test_a_job_that_diverged_stays_in_its_setting(tmp_path, capsys):
    flags = ["--env", "parity_check", "--lr", 1e30, "--part-size", 1, *FLAGS, "--run-dir", tmp_path]
    assert call(train, *flags) == 1
    assert "Finished 0 of 1" in capsys.readouterr().out and load_jobs(tmp_path)[0].steps(tmp_path) == 32
    (setting,) = scored(capsys, tmp_path)["settings"]
    assert (setting["label"], setting["steps"], setting["diverged"]) == ("ld", 64, 1)


def test_the_best_is_rerun_on_fresh_seeds(sweep, tmp_path, capsys):
    assert call(evaluate, sweep, "--json") == 0
    ranked = sorted(json.loads(capsys.readouterr().out)["settings"], key=lambda each: -each["mean"])
    best = {each["config"]["agent"]: each["config"]["lr"] for each in reversed(ranked)}  # a tie's first wins
    assert call(train, "--rerun-best", sweep, "--run-dir", tmp_path) == 0
    configs = [newest(tmp_path / job.name).config for job in load_jobs(tmp_path)]
    assert {config.agent: config.lr for config in configs} == best
    assert [(config.seed, config.population) for config in configs] == [(1000, 3)] * 2
    labels = {each["label"] for each in ld.evaluate(tmp_path, episodes=1)["settings"]}
    assert labels == {f"{agent} lr={lr}" for agent, lr in best.items()}
    assert all((tmp_path / "mean" / label.replace(" ", ",")).is_dir() for label in labels)


def test_curves_are_the_means_of_the_logs(sweep):
    groups = Groups(EvaluationOptions(episodes=1))
    for path, checkpoint in checkpoints_in([sweep]):
        groups.add(path, checkpoint)
    returns, gaps = curves.draw(groups.by_env()).axes
    assert (len(returns.lines), len(returns.collections), len(gaps.lines)) == (4, 4, 2)
    logs = [support.curves(run) for run in sweep.glob("*/ld,lr=0.1,*/seed=*")]
    for panel, tag in ((returns, "episode/return"), (gaps, "discrepancy/mean_squared")):
        line = next(line for line in panel.lines if line.get_label() == "ld lr=0.1, 3 seeds")
        np.testing.assert_allclose(line.get_xydata(), np.mean([log[tag] for log in logs], 0))


def test_csv_before_the_paths_does_not_write_over_a_checkpoint(sweep, tmp_path, capsys):
    original = sweep / load_jobs(sweep)[0].name / "best.pt"
    copy = shutil.copy(original, tmp_path / "best.pt")
    assert call(evaluate, "--csv", copy, original) == 2 and "before the flags" in capsys.readouterr().err
    assert copy.read_bytes() == original.read_bytes()


def test_a_job_with_no_whole_checkpoint_says_how_to_start_it_afresh(sweep, tmp_path, capsys):
    study = shutil.copytree(sweep, tmp_path / "study")
    job = load_jobs(study)[0].name
    for path in (study / job).glob("*.pt"):
        path.write_bytes(path.read_bytes()[:100])
    assert call(train, "--resume", study) == 1 and f"delete {study / job}." in capsys.readouterr().err
    shutil.rmtree(study / job)
    assert call(train, "--resume", study) == 0
    torch.testing.assert_close(newest(study / job).network, newest(sweep / job).network)


def test_a_name_stays_text_in_the_table_the_csv_and_the_picture(tmp_path, capsys):
    name, study = r"=1+$\λ{$,x.POMDP", tmp_path / "study"
    shutil.copy(ROOT / "envs/pomdp/examples/signpost.POMDP", tmp_path / name)
    flags = ["--env", tmp_path / name, "--env-kwargs", '{"max_steps": 4}', "--agent", "ld", "rnn", *FLAGS]
    assert call(train, *flags, "--run-dir", study, "--max-minutes", 0) == 0
    (tmp_path / name).unlink()  # the study has its text
    assert call(train, "--resume", study) == 0
    assert call(evaluate, study, "--plot", "--csv") == 0
    assert "Too few seeds to conclude" in capsys.readouterr().out
    with (study / "comparison.csv").open(encoding="utf-8-sig", newline="") as file:
        leader, other = csv.DictReader(file)
    assert leader["env"].startswith(f"'{name}")
    assert float(other["leader_difference"]) == float(leader["mean"]) - float(other["mean"])
    with Image.open(study / "curves.png") as picture:
        assert picture.format == "PNG"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--env tmaze_2 CartPol-v1", "Did you mean CartPole-v1"),
        ("--env tmaze_2 --agent ld ld", "different values"),
        ("--env tmaze_2 --agent ld rnn --seeds 1e12", "100,000 members"),
        ("--env tmaze_2 --jobs 0", "--jobs"),
        ("--env tmaze_2 --slurm array=1-9", "decides array itself"),
        ("--env tmaze_2 --slurm time=4:00", "time=5 or more"),
        ("--env tmaze_2 --slurm 4:00", "partition=short"),
        ("--env parity_check --hidden-size 9 --run-dir SWEEP", "contradicts"),
        ("--resume SWEEP --seeds 9", "repeat its first command"),
        ("--rerun-best SWEEP --lr 1", "drop --lr"),
        ("--rerun-best SWEEP --run-dir SWEEP", "stay apart"),
        ("--rerun-best SWEEP --seed 2", "3 or above"),
    ],
)
def test_a_mistake_is_refused_before_any_work(arguments, cause, sweep, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert call(train, *(sweep if word == "SWEEP" else word for word in arguments.split())) == 2
    error = capsys.readouterr().err
    assert cause in error and error.count("\n") == 1 and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (f'"version": {VERSION}', f'"version": {VERSION + 1}', "Upgrade"),
        ('"name": "parity_check/', '"name": "../', "damaged"),
        ('"seeds": 2', '"seeds": "two"', "--seeds must be"),
        ("}", "", "damaged"),
        ('"name": "parity_check"', '"name": 3', "damaged"),
        ('"kwargs": {}', '"kwargs": [1]', "damaged"),
        ('"memory": ', '"memory": -', "damaged"),
        ("lr=0.1,", "lr=0.0,", "damaged"),
    ],
)
def test_a_newer_or_damaged_list_of_jobs_is_refused(old, new, cause, sweep, tmp_path, capsys):
    (tmp_path / "study.json").write_text((sweep / "study.json").read_text().replace(old, new))
    assert call(evaluate, tmp_path) == 2 and cause in capsys.readouterr().err
