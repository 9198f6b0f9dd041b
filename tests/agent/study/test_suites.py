"""Suites, scores across tasks, and the tables that show them."""

import csv
import io

import numpy as np
import pytest

from lambda_discrepancy.agent.cli import tables, train
from lambda_discrepancy.agent.settings.config import EvaluationOptions
from lambda_discrepancy.agent.settings.suites import SCALES, SUITES
from lambda_discrepancy.agent.study import curves, plan, statistics
from lambda_discrepancy.agent.study.compare import compare
from lambda_discrepancy.agent.study.groups import Group, Groups, Seed
from lambda_discrepancy.agent.study.spreadsheet import to_csv
from lambda_discrepancy.agent.study.typesetting import to_latex, to_markdown
from lambda_discrepancy.envs.batching import probe
from lambda_discrepancy.envs.suites import known_names
from tests.agent.study.support import call


def compared(returns, **flags):
    """`returns` has each seed's, by task and agent."""
    groups = Groups(EvaluationOptions())
    for env, agents in returns.items():
        for arm in plan.make_arms({}, {"env": env, "agent": list(agents)} | flags):
            records = [{"mean_return": each, "diverged": False} for each in agents[arm.config.agent]]
            seeds = {seed: Seed(record, None) for seed, record in enumerate(records)}
            group = Group(arm.config, arm.source, 10**9, arm.source, seeds)
            groups._by_env.setdefault(env, {})[arm.name] = group
    return compare(groups) | {"members": [{"episodes": 7}]}


@pytest.fixture(scope="module")
def summary():
    """Normalised, ld has 0.2, 0.6 and 1, 0.5; rnn has 0, 0.4 and 0, 0.5."""
    battleship = {"ld": [7, 21], "rnn": [0, 14], "memoryless": [0, 0]}
    return compared({"battleship_10": battleship, "tmaze_3": {"ld": [6, 4], "rnn": [2, 4]}}, preset="paper")


def test_each_suite_is_listed_and_its_tasks_are_known_and_scaled(capsys):
    assert call(train, "--list-envs") == 0
    listed = capsys.readouterr().out
    for suite, count in {"popgym": 31, "popgym-easy": 13, "paper": 4, "mujoco-masked": 4}.items():
        envs = [arm.config.env for arm in plan.make_arms({"env": "tmaze_1"}, {"suite": suite})]
        assert len(envs) == count and f"--suite {suite}: {' '.join(envs)}\n" in listed
        assert set(envs) <= SCALES.keys() & set(known_names())
    masked = {arm.config.env: arm for arm in plan.make_arms({}, {"suite": "mujoco-masked"})}
    assert probe(masked["PendulumNoVel-v1"].source).layout.features == 2


@pytest.mark.parametrize(
    ("words", "cause"), [("popgim", ", ".join(SUITES)), ("paper --env pocman", "in place")]
)
def test_a_wrong_suite_gets_one_line(words, cause, capsys):
    assert call(train, "--suite", *words.split()) == 2
    (error,) = capsys.readouterr().err.splitlines()
    assert cause in error


def test_aggregates_by_hand(summary):
    first, second = summary["aggregates"]
    assert (first["label"], first["mean"], first["iqm"]) == ("ld", pytest.approx(0.575), pytest.approx(0.55))
    assert (second["label"], second["mean"], second["iqm"]) == ("rnn", pytest.approx(0.225), 0.2)
    # Stratified: no resample can fall below the mean of each task's worst seed.
    assert first["mean_interval"] == pytest.approx([0.35, 0.8])
    (pair,) = summary["aggregate_comparisons"]
    assert pair["probability_of_improvement"] == (3 / 4 + 3.5 / 4) / 2
    line = curves.draw_profile(summary).axes[0].lines[0]
    assert np.interp([0.1, 0.3, 0.55, 0.9], *line.get_data()).tolist() == [1, 0.75, 0.5, 0.25]
    text = tables.report(summary, False)
    assert "0 and 35 on battleship_10" in text and "2 and 6 on tmaze_3" in text
    assert "lacks them: memoryless" in text and "0.575 [0.35, 0.8]" in text


def test_scores_that_differ_by_rounding_alone_tie():
    sums = [0.1 + 0.2 + 0.3, 0.3 + 0.2 + 0.1]
    tasks = {env: {"ld": sums[:1] * 6, "rnn": sums[1:] * 6} for env in ("tmaze_2", "tmaze_3")}
    result = compared(tasks)
    assert sums[0] != sums[1] and [each["mean"] for each in result["aggregates"]] == [0.5, 0.5]
    assert [each["verdict"] for each in result["comparisons"]] == ["no_clear_difference"] * 2


def test_the_interval_across_many_tasks_is_near_the_normal_one():
    tasks = np.random.default_rng(0).normal(size=(30, 3)) + np.arange(30)[:, None]
    radius = 2.02 * np.sqrt(tasks.var(1, ddof=1).sum() / 3) / 30
    interval = statistics.describe_tasks(list(tasks), np.zeros(1))["mean_interval"]
    assert np.array(interval) - tasks.mean() == pytest.approx([-radius, radius], rel=0.08)


def test_published_scores_and_fixed_scales_are_only_for_the_task_as_it_was():
    returns = {f"popgym-{name}-v0": {"ld": [0.5]} for name in ("CountRecallEasy", "RepeatFirstEasy")}
    assert compared(returns)["reference_means"]["published GRU"] == (0.177 + 1) / 2
    for flags, by in (({"wrap": "flicker:0.5"}, "fixed"), ({"wrap": "limit:5"}, "seeds")):
        changed = compared(returns, **flags)
        assert "published" not in changed and changed["normalization"][0]["by"] == by
        assert changed["aggregates"][0]["mean"] == 0.5
    assert "published" not in compared({"pocman": {"ld": [1]}})
    assert len(compared({"pocman": {"ld": [1]}}, env_kwargs={"as_published": True})["published"]) == 3


def test_the_three_tables_agree(summary):
    markdown, latex = (write(summary).decode().splitlines() for write in (to_markdown, to_latex))
    assert markdown[0].startswith("|  | ld | rnn | memoryless")
    assert markdown[2].startswith("| battleship_10 | 14.0 [7.0, 21.0] | 7.0 [0.0, 14.0] |")
    assert markdown[2].endswith("| 14.0 | 11.0 | 7.0 |")
    assert r"Normalised mean & $0.575\;[0.350, 0.800]$ & $0.225\;[0.000, 0.450]$ &  &  &  &  \\" in latex
    assert "Too few seeds" in markdown[-1] and "--seeds" not in markdown[-1]
    rows = list(csv.DictReader(io.StringIO(to_csv(summary).decode("utf-8-sig"))))
    assert (rows[-1]["env"], rows[-1]["label"]) == ("2 tasks, normalised", "rnn")
    assert (float(rows[-1]["mean"]), float(rows[-1]["leader_improvement"])) == (pytest.approx(0.225), 0.8125)


def test_a_users_text_stays_text():
    summary = compared({r"[a]|<b>_*\input{c}%$&_": {"ld": [1]}})
    assert r"|  | \[a\]\|\<b\>\_\*\\input{c}%\$\&\_ |" in to_markdown(summary).decode()
    escaped = r"{[}a{]}\textbar{}\textless{}b\textgreater{}\_{*}\textbackslash{}input\{c\}\%\$\&\_"
    assert escaped in to_latex(summary).decode()
