import json

import numpy as np
import pytest
import torch
from scipy import stats

import lambda_discrepancy as ld
from benchmarks import suite, suite_report, suite_runs
from benchmarks.suite_tasks import GROUPS, PUBLISHED, VARIANTS

TASKS = {task.name: task for group in GROUPS.values() for task in group.tasks}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)

    def run(*words):
        suite.main([*map(str, words), "--results", str(tmp_path)])
        return capsys.readouterr().out

    return run


@pytest.fixture
def trained(monkeypatch):
    """In place of training: a run returns a hundredth of its seed, and `rnn` 0.1 less."""
    runs = []

    def measure(arm, seed):
        runs.append((arm.task.name, seed))
        score = seed / 100 - 0.1 * (arm.variant == "rnn")
        return {"return": score, "steps_per_cpu_second": 1, "diverged": False}

    monkeypatch.setattr(suite_runs.Arm, "measure", measure)
    return runs


def test_the_published_means_and_the_share_for_tuning():
    assert np.mean(list(PUBLISHED.values()), 0) == pytest.approx([0.368, 0.455], abs=5e-4)
    assert [sum(task.tuning for task in group.tasks) for group in GROUPS.values()] == [12, 4, 3, 6, 1, 1]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_task_with_a_recipe_gets_the_settings_of_one_without(variant):
    battleship, cartpole = (
        vars(suite_runs.make_arm(TASKS[name], variant, VARIANTS[variant], 1000).config) | {"env": ""}
        for name in ("battleship_10", "CartPole")
    )
    assert battleship == cartpole


def test_a_task_with_no_end_is_trained_and_scored_on_its_scale(command, tmp_path, monkeypatch):
    task = TASKS["Servers"]._replace(episodes=1)
    monkeypatch.setitem(GROUPS, "practical", GROUPS["practical"]._replace(tasks=[task]))
    (tmp_path / "tiny.toml").write_text("hidden_size = 8\nnum_envs = 4\nrollout_steps = 8\nepochs = 1")
    text = command("Servers", "--config", tmp_path / "tiny.toml", "--steps", 32, "--seeds", 1)
    references, run = map(json.loads, (tmp_path / "suite.jsonl").read_text().splitlines())
    score = (run["return"] - references["random"]) / (references["hand_written"] - references["random"])
    assert f"| Servers | tuning | tiny | 1 | {score:.3f} |" in text
    assert -21_000 <= run["return"] <= -1000  # a step costs from 1 to 21


def test_seeds_go_first_and_only_what_is_missing_is_trained(command, trained):
    command("minigrid", "--seeds", 2)
    assert "| 3 of 3 reach 0.9 | 1.010 [" in command("minigrid", "--seeds", 3)
    assert trained == [(name, seed) for seed in (100, 101, 102) for name in ("MemoryS7", "DoorKey-5x5")]


def test_results_of_other_settings_or_of_tuning_seeds_do_not_count(command, trained, monkeypatch):
    command("pocman", "--first-seed", 0)
    assert "Nothing is stored" in command("pocman", "--show")
    monkeypatch.setitem(VARIANTS, "ld", {"lr": 0.123})
    assert "Nothing is stored" in command("pocman", "--first-seed", 0, "--show")
    command("pocman", "--first-seed", 0)
    assert len(trained) == 6


def test_variants_are_paired_on_the_tasks_and_seeds_that_both_have(command, trained, tmp_path):
    command("AutoencodeEasy", "CountRecallEasy", "RepeatFirstEasy", "--seeds", 3)
    command("AutoencodeEasy", "CountRecallEasy", "--seeds", 1, "--variant", "rnn")
    text = command("popgym", "--show", "--plot", tmp_path / "plot.svg")
    assert (
        "| tuning | rnn | 2 of 12 | 2 | 0.900 | GRU -0.053, best of 13 0.113 | -0.100 [-0.100, -0.100] |"
        in text
    )
    assert "| held-out | ld | 1 of 19 | 3 | 1.010 [0.985, 1.035] |" in text
    assert "CountRecallEasy (tuning)" in (tmp_path / "plot.svg").read_text()


def test_differences_from_any_variant_are_pooled_over_the_groups(command, trained):
    names = ("AutoencodeEasy", "CountRecallEasy", "MemoryS7", "--seeds", 1)
    assert "All groups" not in command(*names)
    text = command(*names, "--variant", "rnn", "ld", "--against", "rnn")
    assert text.endswith(
        "| Less `rnn` | Paired tasks |\n| --- | --- | --- |\n| ld | +0.100 [+0.100, +0.100] | 3 |\n"
    )


def test_differences_may_be_taken_from_a_files_variant(command, trained, tmp_path):
    (tmp_path / "mine.toml").write_text("lr = 0.01")
    words = ("pocman", "--seeds", 1, "--variant", "rnn", "--against", "mine")
    with pytest.raises(ld.UsageError, match="--against must be one of"):
        command(*words)
    assert "| Less `mine` |" in command(*words, "--config", tmp_path / "mine.toml")


def test_a_groups_interval_is_welchs():
    first, second = np.array([1.0, 2, 6]), np.array([0.0, 1, 1, 3, 9])
    of_sum = stats.ttest_ind(first, -second, equal_var=False).confidence_interval()
    assert suite_report.group_interval([first, second]) == pytest.approx(np.array(of_sum) / 2)


def test_a_run_under_way_is_left_alone_and_an_interrupted_one_is_taken_up(tmp_path):
    first, second, key = suite_runs.Store(tmp_path), suite_runs.Store(tmp_path), {"task": "a"}

    def interrupted():
        assert second.fill(key, lambda: {"return": 1}) is None
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        first.fill(key, interrupted)
    second.fill(key, lambda: {"return": 2})
    assert first.read() == [{"task": "a", "return": 2}]


@pytest.mark.parametrize(("text", "message"), [("seeds = 2", "sets seeds"), ("lr = [0.1, 0.2]", "a grid")])
def test_a_file_must_hold_one_agent(command, tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(ld.UsageError, match=message):
        command("--config", tmp_path / "mine.toml")
