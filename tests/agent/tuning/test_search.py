"""Searches on a bandit whose second arm pays 1, so that a higher learning rate is plainly better."""

import json
import subprocess
import sys
import tomllib

import gymnasium as gym
import numpy as np
import pytest

import lambda_discrepancy as ld
from lambda_discrepancy.agent.cli import train
from lambda_discrepancy.agent.study.jobs import load_jobs
from lambda_discrepancy.agent.tuning.tuner import Tuner
from tests.agent.study.support import SLOW, call, wait_for
from tests.support import BARE, ROOT

TINY = {"hidden_size": 4, "num_envs": 4, "rollout_steps": 4, "epochs": 3, "minibatches": 1, **BARE}
TINY |= {"total_steps": 96, "eval_episodes": 20, "device": "cpu", "kernels": "reference", "jobs": 1}
RATES = {"lr": {"low": 1e-3, "high": 10.0, "scale": "log"}, "clip": [0.5, 0.9]}


class Bandit(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, prize=1):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(self.prize * action), True, False, {}


def tune(folder, trials, space, **settings):
    return ld.tune(Bandit, trials, space=space, run_dir=folder, quiet=True, **TINY | settings)


def best_toml(folder):
    return tomllib.loads((folder / "best.toml").read_text())


def checkpoints(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("checkpoint_*.pt")}


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    return tune(tmp_path_factory.mktemp("search"), 6, RATES, lr=1e-6)


def test_a_clearly_better_winner_goes_into_a_file_that_trains(search, tmp_path):
    assert search.confirmation["defaults"]["mean"] == pytest.approx(0.5, abs=0.15)
    assert search.best == search.winner.settings and search.best.items() <= best_toml(search.folder).items()
    run = ld.train(
        Bandit, config=search.folder / "best.toml", seed=100, run_dir=tmp_path, kernels="reference"
    )
    assert ld.evaluate(run.folder, env=Bandit)["mean_return"] > 0.8


def test_trials_share_a_population_and_only_the_best_get_a_full_run(search):
    short, full = (job.config for job in load_jobs(search.folder / "trials"))
    complete = [trial for trial in search.trials if trial.state == "complete"]
    pruned = [trial for trial in search.trials if trial.state == "pruned"]
    for config, trials, steps in ((short, search.trials, 32), (full, complete, 96)):
        assert [{"lr": each.lr, "clip": each.clip} for each in config.members()] == [
            t.settings for t in trials
        ]
        assert config.total_steps == steps
    assert len(complete) >= 2 and len(complete) + len(pruned) == 6
    members = ld.evaluate(search.folder / "trials", env=Bandit, episodes=20)["members"]
    shorts = [member["mean_return"] for member in members[:6]]
    assert [trial.score for trial in pruned] == [shorts[trial.number - 1] for trial in pruned]
    assert max(trial.score for trial in pruned) < min(shorts[trial.number - 1] for trial in complete)
    assert search.winner.score == max(trial.score for trial in complete)


def test_the_confirmation_has_seeds_of_its_own_and_agrees_with_evaluate(search):
    def seeds(study):
        return {member.seed for job in load_jobs(search.folder / study) for member in job.config.members()}

    assert len(seeds("confirmation") - seeds("trials")) == 8
    (compared,) = ld.evaluate(search.folder / "confirmation", env=Bandit, episodes=20)["comparisons"]
    assert compared["difference"] == pytest.approx(search.confirmation["difference"])


def test_a_repeated_search_trains_nothing_and_a_changed_one_is_refused(search):
    before = checkpoints(search.folder)
    assert tune(search.folder, 6, RATES, lr=1e-6) == search
    with pytest.raises(ld.UsageError, match=r"--lr 0\.1 contradicts 1e-06"):
        tune(search.folder, 6, RATES, lr=0.1)
    with pytest.raises(ld.UsageError, match="another space"):
        tune(search.folder, 6, {"clip": [0.1, 0.3]}, lr=1e-6)
    assert checkpoints(search.folder) == before


def test_defaults_that_are_as_good_are_kept_and_any_setting_can_be_searched(tmp_path):
    space = {
        "hidden_size": [2, 3],
        "agent": ["rnn"],
        "lambdas": [[0, 1], [0, 0.5]],
        "env_kwargs": {"prize": [0]},
    }
    result = tune(tmp_path, 5, space, total_steps=16, env_kwargs={"prize": 0})
    assert result.best == {} and best_toml(tmp_path)["hidden_size"] == 4
    widths = {job.config.hidden_size for job in load_jobs(tmp_path / "trials")}
    assert widths == {trial.settings["hidden_size"] for trial in result.trials} == {2, 3}


def test_a_diverged_trial_is_a_bad_score_and_the_search_can_grow(tmp_path):
    space = {"lr": [1e30, 1e-3]}
    result = tune(tmp_path, 4, space, anneal_lr=False, max_grad_norm=0, total_steps=16)
    states = {(trial.settings["lr"], trial.state) for trial in result.trials}
    assert states == {(1e30, "diverged"), (1e-3, "complete")}
    grown = tune(tmp_path, 5, space, anneal_lr=False, max_grad_norm=0, total_steps=16)
    assert grown.trials[:4] == result.trials and len(grown.trials) == 5


def test_a_lead_that_is_not_clear_gets_more_seeds(tmp_path, monkeypatch):
    """The winner is ahead on every seed by less than the seeds differ."""

    def scores(self, study, arms):
        return np.array([np.arange(arm.config.seeds) % 8 + 0.5 * ("trial" in arm.name) for arm in arms])

    monkeypatch.setattr(Tuner, "_scores", scores)
    monkeypatch.setattr("lambda_discrepancy.agent.tuning.tuner.load_jobs", lambda study: [])
    result = tune(tmp_path, 3, RATES)
    assert (result.confirmation["seeds"], result.confirmation["difference"], result.best) == (16, 0.5, {})


def test_if_every_trial_diverges_the_defaults_stay(tmp_path, capsys):
    result = tune(tmp_path, 1, {"lr": [1e30]}, lr=0.01, max_grad_norm=0)
    assert result.finished and result.winner is None and best_toml(tmp_path)["lr"] == 0.01
    assert "error" not in capsys.readouterr().err


def test_a_killed_search_goes_on_with_the_same_trials(tmp_path, capsys):
    brake, folder, file = tmp_path / "brake", tmp_path / "search", tmp_path / "search.json"
    brake.touch()
    file.write_text(json.dumps(TINY | {"env": SLOW, "env_kwargs": {"brake": str(brake)}, "total_steps": 48}))
    command = [sys.executable, ROOT / "train.py", "--config", file, "--tune", "2", "--run-dir", folder]
    with subprocess.Popen(command) as process:
        wait_for(lambda: checkpoints(folder) or process.poll() is not None)
        process.kill()
    drawn = json.loads((folder / "search.json").read_text())["trials"]
    assert not (folder / "best.toml").exists()
    brake.unlink()
    assert call(train, "--resume", folder, "--jobs", 1, "--kernels", "reference", "--device", "cpu") == 0
    trials = json.loads((folder / "search.json").read_text())["trials"]
    assert [each["settings"] for each in trials] == [each["settings"] for each in drawn]
    assert "fresh seeds" in capsys.readouterr().out and best_toml(folder)["total_steps"] == 48


def test_time_running_out_stops_the_search(tmp_path):
    result = tune(tmp_path, 2, RATES, max_minutes=0)
    assert not result.finished and not (tmp_path / "best.toml").exists()
