"""Runs that a release stored act, score and go on training as they did in that release.

`expected.json` holds what the release itself gave. Add to the fixtures; never change or remove one.
"""

import json
import shutil

import numpy as np
import pytest

import lambda_discrepancy as ld
from lambda_discrepancy.agent.cli import evaluate, train
from lambda_discrepancy.envs.registry import make_env
from tests.support import ROOT, newest

STORED = ROOT / "tests/fixtures"
EXPECTED = {
    f"{file.parent.name}/{name}": expected
    for file in sorted(STORED.glob("release_*/expected.json"))
    for name, expected in json.loads(file.read_text()).items()
}


def assert_plays(run, expected):
    env, policy = make_env(newest(run).source), ld.load_policy(run)
    observation, info = env.reset(seed=3)
    for action, values in zip(expected["actions"], expected["values"], strict=True):
        chosen = policy.act(observation, info.get("action_mask"))
        np.testing.assert_allclose(chosen, action, atol=1e-3)
        assert policy.values() == pytest.approx(values, rel=2e-3, abs=1e-3)
        observation, _, terminated, truncated, info = env.step(chosen)
        if terminated or truncated:
            observation, info = env.reset()
            policy.reset()


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_run_acts_scores_and_resumes_as_it_did(name, tmp_path):
    run = shutil.copytree(STORED / name, tmp_path / "run")
    assert_plays(run, EXPECTED[name]["played"])
    members = ld.evaluate(run, episodes=6, max_steps=40, device="cpu")["members"]
    assert [member["mean_return"] for member in members] == pytest.approx(EXPECTED[name]["returns"], rel=1e-4)
    ld.resume(run, quiet=True, total_steps=736)
    assert_plays(run, EXPECTED[name]["resumed"])


def test_a_stored_sweep_grows_by_its_first_command(tmp_path, capsys):
    study = str(shutil.copytree(STORED / "release_1/study", tmp_path / "study"))
    first_command = """--env tmaze_1 --agent ld rnn --lr 1e-3 1e-2 --hidden-size 2 --num-envs 2
        --rollout-steps 8 --epochs 1 --minibatches 1 --total-steps 32 --device cpu --jobs 1"""
    train.main([*first_command.split(), "--seeds", "2", "--run-dir", study])
    capsys.readouterr()
    evaluate.main([study, "--episodes", "2", "--max-steps", "20", "--json"])
    seeds = {each["label"]: each["seeds"] for each in json.loads(capsys.readouterr().out)["settings"]}
    assert seeds == {f"{name} lr={lr}": [0, 1] for name in ("ld", "rnn") for lr in (0.001, 0.01)}


def test_a_stored_minigrid_runs_config_sees_its_images_as_that_run_did(tmp_path):
    stored = STORED / "release_2/minigrid"
    run = ld.train(config=stored / "config.json", total_steps=32, run_dir=tmp_path, kernels="reference")
    assert newest(run.folder).spaces == newest(stored).spaces
