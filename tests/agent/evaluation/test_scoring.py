"""Scores on changed and batched environments, and the numbers in `info`."""

import json

import pytest

import lambda_discrepancy as ld
from lambda_discrepancy.agent.cli import evaluate
from tests.support import train
from tests.toys import toy


@pytest.mark.parametrize("mode", ["SameStep", "NextStep", "Disabled"])
def test_info_and_returns_cover_just_the_scored_episodes(tmp_path, mode):
    train(toy("Walk"), tmp_path)
    # The slots' episodes last 2, 3, 4, 2, ... steps, and only a slot's first is a success.
    batched = {"env": toy("TensorWalk"), "env_kwargs": {"mode": mode, "num_envs": 3}}
    result = ld.evaluate(tmp_path, episodes=4, **batched)
    assert result["mean_length"] == (2 + 3 + 4 + 2) / 4
    assert result["info"] == result["members"][0]["info"]
    assert result["info"].items() >= {"is_success": 1, "score/length": 2.75}.items()


def test_the_command_reports_info_and_a_capped_episode_has_none(tmp_path, capfd):
    train(toy("Walk"), tmp_path, seeds=2)
    evaluate.main([str(tmp_path), "--trust-env", "--json", "--max-steps", "2", "--episodes", "20"])
    assert json.loads(capfd.readouterr().out)["info"]["score/length"] == 2
    evaluate.main([str(tmp_path), "--trust-env", "--episodes", "2"])
    assert "mean of info['is_success']: 1\n" in capfd.readouterr().out


def test_arguments_are_updated_and_wrappers_replaced(tmp_path, capfd):
    train(toy("Counter"), tmp_path, env_kwargs={"length": 9, "reward": 2}, wrap=["limit:4"])

    def mean_return(*flags):
        evaluate.main([str(tmp_path), "--trust-env", "--json", "--episodes", "1", *flags])
        return json.loads(capfd.readouterr().out)["mean_return"]

    assert mean_return() == 2 * 4
    assert mean_return("--wrap", "limit:6") == 2 * 6
    assert mean_return("--wrap", "noise:0.1") == 2 * 4
    assert mean_return("--wrap") == 2 * 9
    assert mean_return("--wrap", "--env-kwargs", '{"length": 7}') == 2 * 7
    assert mean_return("--env-kwargs", "{}") == 1 * 3


def test_a_longer_maze(tmp_path):
    train("TMaze-v0", tmp_path, env_kwargs={"length": 1})
    longer = ld.evaluate(tmp_path, episodes=5, max_steps=20, env_kwargs={"length": 30})
    assert longer["capped_episodes"] == 5 > ld.evaluate(tmp_path, episodes=5)["capped_episodes"]
