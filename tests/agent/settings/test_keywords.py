"""What `help()`, editors and messages tell someone who works in Python, or with the installed commands."""

import inspect
import pydoc
import shlex
import sys

import pytest

import lambda_discrepancy as ld
from lambda_discrepancy.agent.cli import analyze, evaluate, train
from lambda_discrepancy.agent.settings.config import Config


def test_help_shows_types_defaults_and_meanings():
    text = pydoc.render_doc(ld.train, renderer=pydoc.plaintext)
    assert f"hidden_size: int = {Config.hidden_size}" in text and "workers: int = 0" in text
    assert f"lr: Adam's learning rate; several make a grid (default: {Config.lr})" in text
    assert inspect.signature(ld.evaluate).parameters["greedy"].annotation is bool


def test_an_error_in_python_names_the_keyword():
    with pytest.raises(ld.UsageError, match="--num-envs must be") as raised:
        ld.train("tmaze_1", num_envs=0)
    assert raised.value.__notes__ == ["In Python, --num-envs is num_envs="]


@pytest.mark.parametrize("typed", ["train.py", "ld-train"])
def test_messages_name_the_command_that_was_typed(typed, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [f"somewhere/{typed}"])
    with pytest.raises(SystemExit, match="2"):
        train.main(["--env", "tmase_10"])
    assert f" {typed} --list-envs" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="0"):
        train.main(["--version"])
    assert capsys.readouterr().out == f"{typed} {ld.__version__}\n"


@pytest.mark.parametrize("command", [train, evaluate, analyze])
def test_the_examples_in_help_parse(command, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["ld-command"])
    parser = command.build_parser()
    lines = parser.format_help().partition("\nexamples:\n")[2].splitlines()
    assert lines
    for line in lines[1::2]:
        parser.parse(shlex.split(line.removeprefix("  ld-command ")))
