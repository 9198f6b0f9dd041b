"""`train.py` and `evaluate.py`, as typed."""

import json
import shlex
import signal
import subprocess
import sys

import pytest
from PIL import Image

from lambda_discrepancy.agent.cli import evaluate, train
from lambda_discrepancy.agent.models.streams import Purpose, derive_seeds
from lambda_discrepancy.agent.settings.config import Config
from tests import support
from tests.support import SMALL_FLAGS, curves, newest, run_script
from tests.toys import toy


def test_the_printed_command_evaluates_and_json_stands_alone(tmp_path):
    folder, kwargs = tmp_path / "it's a $(run)", '{"fault": "print", "at": 2}'
    flags = ["--env", toy("Faulty"), "--env-kwargs", kwargs, "--total-steps", "1e2", *SMALL_FLAGS]
    trained = run_script("train.py", *flags, "--kernels", "reference", "--run-dir", folder)
    assert trained.returncode == 0, trained.stderr
    assert "step 128 of 128: return 0, discrepancy" in trained.stderr and "plain torch" in trained.stderr
    commands = dict(line.split(":  ", 1) for line in trained.stdout.splitlines() if ":  " in line)
    assert shlex.split(commands["Curves"])[1:] == ["--logdir", str(folder)]
    scored = subprocess.run(
        commands["Evaluate"] + " --json", shell=True, capture_output=True, text=True, check=True
    )
    assert json.loads(scored.stdout)["members"][0]["episodes"] == 100
    assert "chatter from C" in scored.stderr


@pytest.fixture
def hearing_hangups():
    """Under nohup, a run would inherit an ignored SIGHUP and rightly go on."""
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_to_the_whole_group_finishes_the_update_and_saves(tmp_path, name, hearing_hangups):
    kwargs = json.dumps(
        {"fault": name, "at": 19, "only": derive_seeds(0, Purpose.ENVIRONMENTS, 1, 0)[0] % 2**31}
    )
    flags = ["--env", toy("Faulty"), "--env-kwargs", kwargs, "--workers", 2, "--log-every", 1, *SMALL_FLAGS]
    result = run_script("train.py", *flags, "--kernels", "reference", "--run-dir", tmp_path)
    assert result.returncode == 128 + getattr(signal, name)
    assert f"--resume {tmp_path}" in result.stdout and "Traceback" not in result.stderr
    assert newest(tmp_path).steps == [96]
    assert curves(tmp_path / "seed=0")["policy/loss"][-1][0] == 96


@pytest.mark.parametrize(("fault", "status"), [("SIGINT twice", 130), ("kill the run", -signal.SIGKILL)])
def test_a_second_interrupt_or_a_kill_leaves_not_even_a_stuck_worker(tmp_path, fault, status):
    flags = [
        "--env",
        toy("Faulty"),
        "--env-kwargs",
        json.dumps({"fault": fault}),
        "--workers",
        1,
        *SMALL_FLAGS,
    ]
    assert (
        run_script("train.py", *flags, "--kernels", "reference", "--run-dir", tmp_path).returncode == status
    )
    assert newest(tmp_path).steps == [0]


@pytest.mark.parametrize(
    ("command", "arguments", "cause"),
    [
        (train, "", "--env"),
        (train, "--env CartPol-v1", "Did you mean CartPole-v1"),
        (train, "--env tmaze_2 --total_steps 5", "did you mean --total-steps"),
        (train, "--env tmaze_2 --epochs many", "--epochs"),
        (train, "--env tmaze_2 --agent lstm", "memoryless"),
        (train, "--env tmaze_2 --device cuda:99", "--device cpu"),
        (train, "--env tmaze_2 --env-kwargs {", "JSON"),
        (train, "--env CartPole-v1 --wrap flickr:0.5", "flicker"),
        (train, "--env missing.POMDP", "missing.POMDP"),
        (train, "--resume .", "not a run folder"),
        (evaluate, ".", "holds no checkpoint"),
        (evaluate, "x.pt --episodes 0", "--episodes"),
    ],
)
def test_a_mistake_exits_with_2_and_one_line(command, arguments, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as caught:
        command.main(arguments.split())
    output = capsys.readouterr()
    assert caught.value.code == 2 and cause in output.err
    assert (output.out, output.err.count("\n"), list(tmp_path.iterdir())) == ("", 1, [])


def test_help_needs_no_torch_and_shows_defaults():
    script = "import sys, lambda_discrepancy.agent.cli.train as t;"
    script += "print(t.build_parser().format_help(), 'torch' in sys.modules)"
    shown = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=support.ROOT)
    assert f"passes over each rollout (default: {Config.epochs})" in " ".join(shown.split())
    assert shown.endswith("False\n")


def test_list_envs(capsys):
    train.main(["--list-envs"])
    assert {"tmaze_10", "CartPole-v1", "CartPoleNoVel-v1"} <= set(capsys.readouterr().out.splitlines())


def test_video_trace_and_table(tmp_path, capsys):
    support.train("tmaze_2", tmp_path, seeds=2)
    evaluate.main([str(tmp_path), "--video", "--trace", str(tmp_path / "heads.png"), "--max-steps", "3"])
    output = capsys.readouterr()
    assert "200 episodes were capped" in output.err  # the maze takes four
    assert output.out.splitlines()[-1].split()[:6] == ["overall", "0", "[0,", "0]", "0", "3.0"]
    with Image.open(tmp_path / "video.gif") as video, Image.open(tmp_path / "heads.png") as trace:
        assert (video.format, trace.size) == ("GIF", (960, 600))
