"""A user's own core, encoder, auxiliary loss, cumulant and setting, from training to a study."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import lambda_discrepancy as ld
from lambda_discrepancy.agent.cli import evaluate, train
from lambda_discrepancy.agent.settings.parts import CORES
from tests import parts, support
from tests.agent.study.support import call
from tests.parts import part
from tests.support import ROOT, SMALL_FLAGS, curves, newest, replayed, trained, weights

OWN = {"core": "Elman", "encoder": "Encoder", "aux": "RewardModel:0.5", "cumulants": "Ends:0.5"}
NAMED = {field: part(name) for field, name in OWN.items()}
FLAGS = ["--env", "tmaze_2", *SMALL_FLAGS, "--total-steps", 64, "--device", "cpu"]


def flags_for(named):
    return [word for field, name in named.items() for word in (f"--{field}", name)]


def test_each_seed_trains_own_parts_as_it_would_alone_in_plain_torch():
    together, untrained = (trained("tmaze_2", updates, seeds=2, lr=0.01, **NAMED) for updates in (3, 0))
    assert replayed(together) == (True, True)
    for seed in (0, 1):
        alone = trained("tmaze_2", 3, "reference", seed=seed, lr=0.01, **NAMED)
        assert_close(weights(together, seed), weights(alone, 0), atol=2e-4, rtol=0)
    first, last = untrained.network.state_dict(), together.network.state_dict()
    for name in ("core.layer.weight", "encoder.0.weight", "auxiliary.0.guess.weight"):
        assert not torch.allclose(first[name][0], first[name][1])
        assert (first[name] != last[name]).flatten(1).any(1).all()


def test_an_auxiliary_loss_counts_by_its_weight():
    def loss(**settings):
        trainer = support.trainer_for("tmaze_2", "reference", **settings)
        support.collect(trainer)
        support.targets_of(trainer)
        return trainer.loss(torch.arange(4)[None])

    (without, _), (total, scalars) = loss(), loss(aux=part("RewardModel:3"))
    assert scalars["aux/RewardModel/loss"] > 0
    assert_close(total, without + 3 * scalars["aux/RewardModel/loss"])


def test_an_intrinsic_reward_enters_the_targets_and_not_the_returns():
    # At a discount of 0, a target is the step's reward.
    settings = {"seeds": 2, "train_gamma": 0.0, "lr": 0.0}
    plain = trained("tmaze_2", 2, novelty_until=0, **settings)
    paid = trained("tmaze_2", 2, aux=part("Visits:6"), **settings)  # which takes novelty's place
    own, report = plain.update(), paid.update()
    added = 6 / 3 * (paid.collector.rollout.decisions.actions == 0)
    assert added.any() and paid.replayed_targets.recordings
    assert_close(paid.targets.returns[0].targets, plain.targets.returns[0].targets + added)
    assert_close(paid.targets.advantages, plain.targets.advantages + added[..., 0])
    assert_close(report.scalars["aux/Visits/intrinsic_reward"], added.mean((1, 2, 3)))
    assert own.episodes.any() and torch.equal(report.episodes, own.episodes)
    assert_close(paid.targets.steps.rewards, plain.targets.returns[0].targets[..., 0])


def test_an_intrinsic_reward_that_cannot_be_vectorised_still_trains_several_seeds():
    trainer = trained("tmaze_2", 1, "reference", seeds=2, aux=part("Branching"))
    assert_close(
        trainer.targets.intrinsic_rewards[part("Branching")], trainer.targets.steps.rewards.mean((1, 2)) + 1
    )


HISTORY = {"traces": [0.9], "window": 2, "shortcut": True, "aux": ["feed"], "entropy_target": (0.9, 0.5)}
RESUMED = {"replayed": NAMED, "random": {"encoder": part("Dropping")}}
RESUMED |= {core: HISTORY | {"core": core} for core in CORES}


@pytest.mark.parametrize("named", RESUMED.values(), ids=RESUMED)
def test_a_resume_changes_no_bit(named, tmp_path):
    support.train("tmaze_2", tmp_path / "whole", seeds=2, **named)
    assert not support.train("tmaze_2", tmp_path / "halves", seeds=2, max_minutes=0, **named).finished
    assert ld.resume(tmp_path / "halves", quiet=True).finished
    assert_close(newest(tmp_path / "halves").network, newest(tmp_path / "whole").network, atol=0, rtol=0)


def test_a_stored_name_is_imported_only_with_trust_and_may_move(tmp_path):
    file = shutil.copy(parts.__file__, tmp_path / "mine.py")
    run = support.train("tmaze_2", tmp_path / "run", seeds=2, core=f"{file}:Elman").folder
    for use in (ld.evaluate, ld.load_policy):
        with pytest.raises(ld.UsageError, match="--trust-env"):
            use(run)
    scores = ld.evaluate(run, episodes=4, max_steps=20, trust_env=True)
    moved = file.rename(tmp_path / "moved.py")
    with pytest.raises(ld.UsageError, match="give its present place"):
        ld.evaluate(run, trust_env=True)
    assert ld.evaluate(run, episodes=4, max_steps=20, parts=[f"{moved}:Elman"]) == scores
    assert ld.resume(run, quiet=True, total_steps=96, core=f"{moved}:Elman").steps == 96


def test_a_class_from_python_trains_as_its_name_does_and_then_acts(tmp_path):
    class Local(parts.Elman):
        pass

    support.train("tmaze_2", tmp_path / "class", core=Local, aux=[(parts.RewardModel, 0.5)])
    support.train("tmaze_2", tmp_path / "name", core=NAMED["core"], aux=NAMED["aux"])
    assert_close(newest(tmp_path / "class").network, newest(tmp_path / "name").network, atol=0, rtol=0)
    policies = [ld.load_policy(tmp_path / each, trust_env=True) for each in ("class", "name")]
    actions = [[policy.act(seen) for seen in torch.eye(5).numpy()] for policy in policies]
    assert actions[0] == actions[1] and policies[0].values() == policies[1].values()


def test_a_study_of_own_parts_trains_logs_and_is_compared(tmp_path, capsys):
    study = ["--agent", "ld", "rnn", "--seeds", 2, "--jobs", 1, "--run-dir", tmp_path]
    assert call(train, *FLAGS, *flags_for(NAMED), *study) == 0
    logged = curves(tmp_path / "tmaze_2/rnn,seeds=0-1/seed=1")
    assert {"aux/RewardModel/loss", "aux/RewardModel/reward", "value_1_Ends/head_0_loss"} <= logged.keys()
    scoring = [tmp_path, "--episodes", 2, "--max-steps", 20, "--json"]
    assert call(evaluate, *scoring) == 2
    assert "--trust-env" in capsys.readouterr().err
    assert call(evaluate, *scoring, "--trust-env") == 0
    settings = json.loads(capsys.readouterr().out)["settings"]
    assert {each["label"]: each["seeds"] for each in settings} == {"ld": [0, 1], "rnn": [0, 1]}


@pytest.mark.parametrize(
    ("field", "name", "cause"),
    [
        ("core", "NeverClears", "wherever `starts` is set"),
        ("core", "LooksAhead", "step by step"),
        ("core", "OutputsAlone", "must return (outputs, state)"),
        ("core", "Misdeclared", "[T, N, output_size] = [5, 3, 2], not [5, 3, 9]"),
        ("core", "Encoder", "must set self.state_size"),
        ("core", "Absent", "defines no class Absent"),
        ("encoder", "WrongWidth", "shapes cannot be multiplied"),
        ("aux", "Greedy", "its constructor takes `horizon`"),
        ("aux", "LossPerStep", "its loss must have the shape []"),
        ("aux", "RewardPerAction", "its intrinsic reward must have the shape [T, N]"),
        ("aux", "Detached", "must depend on batch.outputs"),
        ("aux", "Flat", "must return (loss, {name: scalar to log})"),
        ("cumulants", "Flat", "[T, N, width]"),
    ],
)
def test_a_broken_contract_gets_one_line_and_leaves_no_folder(field, name, cause, tmp_path, capsys):
    arguments = [f"--{field}", part(name), "--kernels", "reference", "--run-dir", tmp_path / "run"]
    assert call(train, *FLAGS, *arguments) == 2
    error = capsys.readouterr().err
    assert name in error.splitlines()[-1] and cause in error.splitlines()[-1] and "Traceback" not in error
    assert not (tmp_path / "run").exists()


WITH_A_NEW_SETTING = """
import inspect, pathlib
import lambda_discrepancy as ld
from lambda_discrepancy.agent.cli import train
from lambda_discrepancy.agent.run.checkpoint import Checkpoint

train.main()
assert Checkpoint.load(pathlib.Path("edited/checkpoint_000000000064.pt")).config.pull == (0, 2)
assert ld.resume("edited", pull=[0, 2], config="edited/config.json").finished
for function in ld.train, ld.resume, ld.study:
    assert inspect.signature(function).parameters["pull"].annotation is float
    assert "pull: weight of a pull" in function.__doc__
assert "weight of a pull" in train.build_parser().format_help()
"""


def test_a_setting_that_is_declared_once_is_a_flag_a_keyword_a_grid_and_part_of_the_run(tmp_path):
    for name in ("agent", "envs", "lambda_discrepancy"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True, ignore=shutil.ignore_patterns("*.nb?"))
    declaration = '    pull: float = setting(0.0, "weight of a pull", low=0, per_member=True)\n'
    for file, old, new in [
        ("settings/config.py", "    clip_value: bool", f"{declaration}    clip_value: bool"),
        ("algorithm/losses.py", "settings.value_coef *", "(settings.value_coef + settings.pull) *"),
    ]:
        path = tmp_path / "agent" / file
        path.write_text(path.read_text().replace(old, new))
    common = ["--env", "CartPole-v1", *FLAGS[2:], "--kernels", "reference"]
    command = [sys.executable, "-c", WITH_A_NEW_SETTING, *common, "--pull", 0, 2, "--run-dir", "edited"]
    subprocess.run(list(map(str, command)), cwd=tmp_path, check=True)
    assert call(train, *common, "--value-coef", 1, 3, "--run-dir", tmp_path / "plain") == 0
    assert json.loads((tmp_path / "edited/config.json").read_text())["pull"] == [0, 2]
    for edited, plain in ("pull=0.0", "value_coef=1.0"), ("pull=2.0", "value_coef=3.0"):
        ours, wanted = (
            curves(tmp_path / f"{member},seed=0")["optimizer/gradient_norm"]
            for member in (f"edited/{edited}", f"plain/{plain}")
        )
        assert ours == wanted
