import json

import numpy as np
import pytest
import torch

from benchmarks import learning, learning_tables, paper, stored, tables
from tests import support
from tests.agent.study.support import call
from tests.toys import toy


def test_a_table_of_the_paper_reports_what_has_really_run(tmp_path):
    flags = ["--seeds", 1, "--total-steps", 1024, "--runs", tmp_path, "--results", tmp_path]
    assert call(paper, "rocksample_11_11", *flags, "--max-minutes", 0, "--device", "cpu", "--jobs", 1) == 0
    rows = list(json.loads((tmp_path / "paper_rocksample_11_11_1024.json").read_text())["rows"].values())
    assert [(row["steps"], row["budget"]) for row in rows] == [(512, 1024), (0, 1024), (0, 1024)]
    logged = support.curves(tmp_path / "paper_1024/rocksample_11_11/ld,seeds=0/seed=0")["episode/return"]
    assert rows[0]["returns"] == pytest.approx([logged[-1][1]], rel=1e-4)


def test_a_stretch_with_no_episode_takes_the_nearest_points():
    curve = np.array([[10, 20, 25, 70], [1, 2, 6, 9]])
    assert tables.stretches(curve, 100, 4) == [3, 4.5, 9, 9]


def test_seeds_that_leave_the_plateau_are_counted():
    returns = {"ld": [10, 10.2, 24], "rnn": [10, 10, 10]}
    measured = {
        f"rocksample_11_11/{agent}": {"steps": steps, "budget": 9, "returns": each, "curves": np.c_[each]}
        for (agent, each), steps in zip(returns.items(), (10, 12), strict=True)
    }
    ld, rnn = tables.summarize(paper.TABLES["controls"], measured).values()
    assert (ld["left_plateau"], rnn["left_plateau"]) == (1, 0)
    assert rnn["ld_against_it"]["difference"] == pytest.approx(14.2 / 3)


def test_a_search_picks_the_setting_that_learns_and_reports_on_other_seeds(tmp_path, monkeypatch):
    settings = {"env": toy("Cue"), "total_steps": 4000, **support.SMALL, "num_envs": 16}
    row = learning_tables.Row(settings, 2, search={"lr": (0, 0.02)})
    monkeypatch.setitem(learning_tables.TABLES, "verdict", {"cue": row})
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    learning.main(["verdict", "--results", str(tmp_path)])
    result = stored.load(tmp_path / "verdict.jsonl")["cue"]
    assert (result["chosen"], result["seeds"]) == ({"lr": 0.02}, [100, 101])
