"""What a search draws, and what it refuses."""

import re
import sys
import tomllib

import numpy as np
import pytest

from lambda_discrepancy.agent.cli import train
from lambda_discrepancy.agent.tuning.space import checked_space, propose
from tests.agent.study.support import call
from tests.support import ROOT


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(text, flags):
        (tmp_path / "file.toml").write_text(text)
        return call(train, "--config", "file.toml", *flags.split()), capsys.readouterr()

    return run


def test_the_default_space_lies_around_the_settings_and_leaves_out_flags(command):
    file = "lr = 0.01\nentropy_coef = 0.2\ngamma = 0.8\nld_weight = 0.3"
    _, output = command(file, "--env tmaze_1 --tune 4 --gae-lambda 0.5 --print-config")
    assert tomllib.loads(output.out)["space"] == {
        "lr": {"low": 0.002, "high": 0.05, "scale": "log"},
        "entropy_coef": {"low": 0.02, "high": 2.0, "scale": "log"},
        "train_gamma": {"low": 0.0, "high": 0.98, "scale": "horizon"},
        "ld_weight": {"low": 0.0, "high": 0.6, "scale": "linear"},
    }


def test_the_file_in_the_docs_is_read_as_written_and_prints_as_one_that_is_read(command):
    text = re.search(r"```toml\n(.*?)```", (ROOT / "docs/tuning.md").read_text(), re.DOTALL)[1]
    printed = command(text + 'target_kl = ["none", 0.02]', "--print-config")[1].out
    assert tomllib.loads(printed)["space"]["traces"] == [[], [1.0], [0.9, 1.0]]
    assert command(printed, "--print-config")[1].out == printed


def test_each_scale_has_its_own_median():
    space = {
        "clip": {"low": 0.1, "high": 0.9},
        "lr": {"low": 1e-5, "high": 1e-1, "scale": "log"},
        "train_gamma": {"low": 0.9, "high": 0.999, "scale": "horizon"},
        "epochs": {"low": 2, "high": 4},
    }
    trials = propose(checked_space(space), [], 200, seed=0)
    drawn = {name: np.array([trial.settings[name] for trial in trials]) for name in space}
    for name, median in {"clip": 0.5, "lr": 1e-3, "train_gamma": 0.99}.items():
        assert (drawn[name] < median).mean() == pytest.approx(0.5, abs=0.12)
    assert set(drawn["epochs"]) == {2, 3, 4}


def test_later_rounds_move_towards_good_scores_and_away_from_divergence():
    space = checked_space({"ld_weight": {"low": 0, "high": 1}})
    earlier = propose(space, [], 30, seed=0)
    for trial in earlier:
        trial.score = weight = trial.settings["ld_weight"]
        trial.state = "diverged" if weight > 0.4 else "complete" if weight > 0.2 else "pruned"
    later = np.array([trial.settings["ld_weight"] for trial in propose(space, earlier, 12, seed=0)])
    assert np.median(abs(later - 0.35)) < 0.15


@pytest.mark.parametrize(
    ("space", "flags", "message"),
    [
        ("learning_rate = [0.1]", "", "unknown setting 'learning_rate'. Did you mean 'lr'?"),
        ("lr = 0.1", "", "lr needs a list of choices, or a range"),
        ("lr = {low = 0.1, high = 0.01}", "", "low below high"),
        ("lr = {low = 0, high = 1, scale = 'log'}", "", "above 0"),
        ("lr = {low = 0, high = 1, scale = 'lin'}", "", "not 'lin'"),
        ("gamma = {low = 0, high = 1, scale = 'horizon'}", "", "below 1"),
        ("gamma = {low = 0, high = 2}", "", "from 0 to 1, not 2"),
        ("core = {low = 'gru', high = 'lstm'}", "", "core needs a list of choices"),
        ("core = ['gru', 'lsmt']", "", "not 'lsmt'"),
        ("core = ['gru', 'gone.py:Core']", "", "gone.py"),
        ("heads = [2, 7]", "", "--heads 7 needs as many --lambdas"),
        ("total_steps = [1, 2]", "", "the same for all trials"),
        ("", "", "one or more settings"),
        (None, "--tune 0", "--tune must be a whole number"),
        (None, "--agent ld rnn", "one environment, agent and value"),
        (None, "--lr 0.1 0.2", "one environment, agent and value"),
        (None, "--vary core=gru,lstm", "no --vary"),
        (None, "--suite paper", "--suite or"),
        (None, "--slurm", "--slurm. It is one job"),
        (None, "--overwrite", "--overwrite"),
    ],
)
def test_bad_input_gets_one_line_and_no_folder(command, tmp_path, space, flags, message):
    status, output = command("" if space is None else f"[space]\n{space}", f"--env tmaze_1 --tune 2 {flags}")
    assert status == 2 and message in output.err and output.err.count("\n") == 1
    assert not (tmp_path / "runs").exists()


def test_a_space_needs_trials_and_trials_need_the_extra(command, monkeypatch):
    assert "as in --tune 24" in command("[space]\nlr = [0.1]", "--env tmaze_1")[1].err
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert (
        command("", "--env tmaze_1 --tune 2")[1].err
        == "error: --tune needs the `tune` extra: pip install optuna\n"
    )
