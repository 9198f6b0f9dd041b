"""What users may rely on from one release to the next. Add to these lists and fixtures; never take away."""

import importlib
import inspect
import json
import re
import shutil

import gymnasium
import numpy as np
import pytest

import lambda_discrepancy as ld
from lambda_discrepancy.agent.cli import analyze, evaluate, train
from lambda_discrepancy.agent.run import storage
from lambda_discrepancy.agent.study import jobs
from tests.support import ROOT, curves

FLAGS = {
    train: """vary suite
        list-envs run-dir resume env env-kwargs wrap agent preset total-steps seed seeds num-envs
        rollout-steps epochs minibatches hidden-size encoder core heads previous-action no-previous-action
        lambdas ld-weight gae-lambda lr entropy-coef gamma clip clip-value no-clip-value value-coef
        max-grad-norm anneal-lr no-anneal-lr normalize-observations no-normalize-observations scale-rewards
        no-scale-rewards time-limit-terminal no-time-limit-terminal log-every device workers threads kernels
        checkpoint-every keep-checkpoints max-minutes jobs part-size slurm rerun-best trust-env
        anneal-entropy no-anneal-entropy aux cumulants bonus traces window
        entropy-target target-kl train-gamma shortcut no-shortcut precision
        history-gain filters lookahead advantages-from
        version overwrite init-from eval-every eval-episodes privileged-critic no-privileged-critic
        config print-config raw-history no-raw-history pool-advantages no-pool-advantages
        expected-rewards no-expected-rewards novelty-until
        level-values no-level-values
        normalize-images no-normalize-images grid no-grid tune""",
    evaluate: """episodes greedy no-greedy memory no-memory seed max-steps device env trust-env no-trust-env
        json plot csv video trace member parts env-kwargs wrap probe state-key export version
        baseline markdown latex profile""",
    analyze: """json seed plot policy lambdas gamma occupancy time-limit memory-bits seeds memory-steps
        memory-form env env-kwargs wrap steps version run member test-memory trust-env""",
}
# Each name, and the parameters with which its signature begins.
SIGNATURES = {
    "lambda_discrepancy:train": "env run_dir quiet",
    "lambda_discrepancy:resume": "run_dir quiet",
    "lambda_discrepancy:evaluate": "path",
    "lambda_discrepancy:load_policy": "path member seed",
    "lambda_discrepancy:RunResult": "folder steps finished returns diverged",
    "lambda_discrepancy:Event": "steps scalars folder",
    "lambda_discrepancy:Policy.reset": "self",
    "lambda_discrepancy:Policy.act": "self observation mask greedy",
    "lambda_discrepancy:Policy.values": "self",
    "lambda_discrepancy:Policy.module": "self",
    "lambda_discrepancy:Policy.export": "self path",
    "lambda_discrepancy:study": "env agent run_dir quiet jobs part_size slurm",
    "lambda_discrepancy:tune": "env trials",
    "lambda_discrepancy:lambda_returns": "rewards values next_values terminated truncated gamma lambdas",
    "lambda_discrepancy:discrepancy_loss": "values",
    "lambda_discrepancy.agent.exact.problem:Problem.from_pomdp": "model",
    "lambda_discrepancy.agent.exact.values:Values": "problem policy occupancy time_limit",
    "lambda_discrepancy.agent.exact.memory:with_memory": "problem memory form",
    "lambda_discrepancy.agent.exact.optimise:learn_memory": "problem bits seeds steps form",
    "lambda_discrepancy:sampled_test": "env steps seed discount labels policy memory",
    "lambda_discrepancy.envs.pomdp:read_pomdp": "path",
    "lambda_discrepancy.envs.pomdp:parse_pomdp": "text source",
    "lambda_discrepancy.envs.wrappers:apply_wraps": "env specs",
    "lambda_discrepancy.envs.wrappers:CopyObservation.__init__": "self env",
    "lambda_discrepancy.envs.wrappers:KeepEntries.__init__": "self env entries",
    "lambda_discrepancy.envs.wrappers:HideEntries.__init__": "self env entries",
    "lambda_discrepancy.envs.wrappers:PositionsOnly.__init__": "self env",
    "lambda_discrepancy.envs.wrappers:VelocitiesOnly.__init__": "self env",
    "lambda_discrepancy.envs.wrappers:GaussianNoise.__init__": "self env scale",
    "lambda_discrepancy.envs.wrappers:Flicker.__init__": "self env probability",
    "lambda_discrepancy.envs.wrappers:Delay.__init__": "self env steps",
}
IDS = """TMaze-v0 RockSample-5-5-v0 RockSample-7-8-v0 RockSample-11-11-v0 RockSample-15-15-v0 Battleship-v0
    PocMan-v0 ParityCheck-v0 CartPoleNoVel-v1 PendulumNoVel-v1 HopperNoVel-v5 HopperNoPos-v5 Walker2dNoVel-v5
    Walker2dNoPos-v5 HalfCheetahNoVel-v5 HalfCheetahNoPos-v5 AntNoVel-v5 AntNoPos-v5"""
# By format: the heads' values at the junction, when the fixture was stored.
STORED_VALUES = {1: (3.8081, 3.8021), 2: (4.0003, 4.0807), 3: (4.0562, 4.0449)}


@pytest.mark.parametrize("command", FLAGS, ids=lambda command: command.__name__)
def test_flags(command):
    offered = {flag[2:] for flag in command.build_parser()._option_string_actions} - {"", "help"}
    assert offered == set(FLAGS[command].split())


@pytest.mark.parametrize(("name", "parameters"), SIGNATURES.items())
def test_signatures(name, parameters):
    module, path = name.split(":")
    thing = importlib.import_module(module)
    for attribute in path.split("."):
        thing = getattr(thing, attribute)
    assert list(inspect.signature(thing).parameters)[: len(parameters.split())] == parameters.split()


def test_environment_ids():
    assert set(IDS.split()) <= set(gymnasium.registry)


@pytest.mark.parametrize("version", range(1, storage.VERSION + 1))
def test_a_run_of_each_format_evaluates_acts_and_resumes(version, tmp_path):
    """Each fixture is two members that have solved `tmaze_1` in 6,400 steps."""
    run = shutil.copytree(ROOT / f"tests/fixtures/format_{version}", tmp_path / "run")
    for path in (run, run / "best.pt"):
        assert ld.evaluate(path, episodes=20, greedy=True)["mean_return"] == 4
    policy, (south_cue, corridor, junction) = ld.load_policy(run, member=1), np.eye(5)[1:4]
    assert [policy.act(seen, greedy=True) for seen in (south_cue, corridor, junction)] == [2, 2, 1]
    assert policy.values() == pytest.approx(STORED_VALUES[version], abs=1e-3)
    assert min(ld.resume(run, quiet=True, total_steps=6528).returns.values()) > 3.5
    assert [step for step, _ in curves(run / "seed=0")["episode/return"]][-2:] == [6400, 6528]


@pytest.mark.parametrize("version", range(1, jobs.VERSION + 1))
def test_a_study_of_each_format_compares_continues_and_grows(version, tmp_path, capsys):
    """Each fixture has a part that has finished, one that stopped halfway and one that has not begun."""
    study = str(shutil.copytree(ROOT / f"tests/fixtures/study_{version}", tmp_path / "study"))

    def compared():
        capsys.readouterr()
        evaluate.main([study, "--episodes", "5", "--json"])
        settings = json.loads(capsys.readouterr().out)["settings"]
        return {each["label"]: (each["steps"], each["seeds"]) for each in settings}

    assert compared() == {"ld": (16, [0]), "rnn (at step 8)": (8, [0])}
    train.main(["--resume", study, "--device", "cpu"])
    assert compared() == dict.fromkeys(("ld", "rnn", "memoryless"), (16, [0]))
    first_command = """--env parity_check --total-steps 16 --hidden-size 2 --num-envs 1 --rollout-steps 8
        --epochs 1 --minibatches 1 --device cpu"""
    train.main([*first_command.split(), "--seeds", "2", "--run-dir", study])
    assert compared()["ld"] == (16, [0, 1])
    logged = curves(tmp_path / "study/parity_check/rnn,seeds=0/seed=0")["episode/return"]
    assert [step for step, _ in logged] == [8, 16]


def test_the_python_example_in_the_docs_runs(tmp_path, monkeypatch):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(example.replace("20_000", "1"), names)
    assert names["done"] and names["run"].finished
