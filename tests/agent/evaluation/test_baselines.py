"""`--baseline`."""

import csv
import json

import gymnasium as gym
import numpy as np
import pytest

import lambda_discrepancy as ld
from lambda_discrepancy.agent.cli import evaluate
from lambda_discrepancy.agent.evaluation.baselines import Baseline
from lambda_discrepancy.agent.settings.config import EvaluationOptions
from lambda_discrepancy.agent.study import curves
from lambda_discrepancy.agent.study.evaluation import Evaluation
from lambda_discrepancy.agent.study.options import Outputs
from lambda_discrepancy.envs.actions import ActionDecoder
from tests import support
from tests.agent.study.support import call


class Lottery(gym.Env):
    """One step, which pays a draw of its own and `stake` times the action. Action 1 is never allowed."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(3)

    def __init__(self, stake=0):
        self.stake = stake

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {"action_mask": np.array([1, 0, 1], np.int8)}

    def step(self, action):
        assert action != 1
        return 0, self.np_random.random() + self.stake * action, True, False, {}


class Highest:
    def reset(self):
        pass

    def act(self, observation, mask):
        return np.flatnonzero(mask)[-1]


class Forbidden(Highest):
    def act(self, observation):
        return 1


class Outside(Highest):
    def act(self, observation):
        return 0.5


class Replay:
    """A trained member, as a baseline."""

    def __init__(self, policy):
        self.policy, self.reset = policy, policy.reset

    def act(self, observation):
        return self.policy.act(observation, greedy=True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lottery")
    return support.train(f"{__file__}:Lottery", folder, seeds=2, total_steps=32, kernels="reference").folder


def test_baselines_play_each_seeds_own_episodes_within_the_mask(run):
    options = {"trust_env": True, "episodes": 51, "seed": 3, "baseline": ["random", Highest]}
    plain = ld.evaluate(run, **options)
    draws = [member["mean_return"] for member in plain["members"]]
    assert draws[0] != draws[1]
    assert [each["returns"] for each in plain["baselines"]] == [pytest.approx(draws)] * 2
    random, highest = ld.evaluate(run, env_kwargs={"stake": 1}, **options)["baselines"]
    assert highest["mean_return"] == pytest.approx(np.mean(draws) + 2)
    assert random["mean_return"] == pytest.approx(np.mean(draws) + 1, abs=0.3)  # three deviations


def test_equal_play_ties_and_the_callers_random_streams_are_left_alone(run):
    np.random.seed(0)
    result = ld.evaluate([run, run], trust_env=True, episodes=7, baseline="random")
    assert np.random.random() == np.random.RandomState(0).random()
    assert result["comparisons"][0]["probability_of_improvement"] == 0.5


def test_a_baseline_counts_in_the_scale_across_tasks(tmp_path):
    settings = support.SMALL | {"total_steps": 32, "kernels": "reference", "jobs": 1, "run_dir": tmp_path}
    ld.study(Lottery, vary={"env_kwargs.stake": [10, 20]}, **settings)
    result = ld.evaluate(tmp_path, env=Lottery, episodes=20, baseline=Highest)
    assert (result["aggregates"][0]["mean"], result["reference_means"]) == (0, {"Highest": 1})


def test_a_member_scores_the_same_as_a_baseline_on_a_compiled_task(tmp_path):
    support.train("parity_check", tmp_path, total_steps=32, kernels="reference")
    result = ld.evaluate(tmp_path, episodes=40, greedy=True, baseline=Replay(ld.load_policy(tmp_path)))
    for name in ("mean_return", "mean_discounted_return", "mean_length", "return_interval"):
        assert result["baselines"][0][name] == pytest.approx(result[name])


def test_a_baseline_is_in_the_table_the_csv_and_the_plot(run, capsys):
    flags = [run, "--trust-env", "--episodes", 2, "--baseline", f"{__file__}:Highest"]
    assert call(evaluate, *flags, "--json") == 0
    (baseline,) = json.loads(capsys.readouterr().out)["baselines"]
    assert call(evaluate, *flags, "--csv") == 0
    assert capsys.readouterr().out.splitlines()[-1].split()[:2] == [
        "Highest",
        f"{baseline['mean_return']:.4g}",
    ]
    with (run / "comparison.csv").open(encoding="utf-8-sig") as file:
        _, row = csv.DictReader(file)
    assert (row["label"], float(row["mean"])) == ("Highest", pytest.approx(baseline["mean_return"]))
    evaluation = Evaluation([run], EvaluationOptions(episodes=2, trust_env=True), Outputs({}), Highest)
    baselines = evaluation.score()["baselines"]
    line = curves.draw(evaluation.groups.by_env(), baselines).axes[0].lines[-1]
    assert (line.get_label(), line.get_ydata()[0]) == ("baseline Highest", baseline["mean_return"])


@pytest.mark.parametrize(("action", "legal"), [(0.25, True), ([1], True), ([1.5], False), ([np.nan], False)])
def test_a_continuous_action_may_have_any_type_but_stays_in_its_bounds(action, legal):
    class Steady(Highest):
        def act(self, observation):
            return action

    decoder = ActionDecoder(gym.spaces.Box(0, 1, (1,)))
    if legal:
        assert Baseline(Steady)._act(0, None, decoder).tolist() == np.ravel(action).tolist()
    else:
        with pytest.raises(ld.UsageError, match="not in Box"):
            Baseline(Steady)._act(0, None, decoder)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("randm", "random or FILE.py:Name"),
        ("absent.py:Rule", "no file absent.py"),
        (f"{__file__}:Absent", "Absent is no class"),
        (f"{__file__}:Lottery", "reset() and act(observation)"),
        (f"{__file__}:Replay", "cannot build"),
        (f"{__file__}:Forbidden", "action 1, which the action mask forbids"),
        (f"{__file__}:Outside", "action 0.5, which is not in Discrete(3)"),
    ],
)
def test_a_faulty_baseline_gets_one_line(name, cause, run, capsys):
    assert call(evaluate, run, "--trust-env", "--baseline", name) == 2
    (error,) = capsys.readouterr().err.splitlines()
    assert cause in error
