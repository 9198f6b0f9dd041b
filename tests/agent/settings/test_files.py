"""`--config`, `config=` and `--print-config`."""

import json
import shlex
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from torch.testing import assert_close

import lambda_discrepancy as ld
from lambda_discrepancy.agent.cli import train
from lambda_discrepancy.agent.run.launch import resolve
from lambda_discrepancy.agent.settings.chain import make_config, overlay
from lambda_discrepancy.agent.settings.config import Config
from lambda_discrepancy.agent.settings.files import as_toml, read_settings
from lambda_discrepancy.agent.study.jobs import load_jobs
from lambda_discrepancy.agent.study.plan import make_arms
from tests import support
from tests.support import ROOT, SMALL, newest

FIXTURES = ROOT / "tests/fixtures"
TINY = (
    "".join(f"{name} = {value}\n" for name, value in SMALL.items())
    + 'total_steps = 32\nkernels = "reference"\n'
)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(text, name="my.toml"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


@pytest.fixture
def printed(capsys):
    def call(flags):
        capsys.readouterr()
        train.main([*shlex.split(flags), "--print-config"])
        return capsys.readouterr().out

    return call


def test_flags_and_keywords_beat_the_file_which_beats_the_recipe():
    written(TINY + 'env = "tmaze_2"\nlr = [0.1, 0.2]\nclip = 0.3\nanneal_lr = false\nrun_dir = "flags"\n')
    train.main(["--config", "my.toml", "--clip", "0.4", "--anneal-lr"])
    ld.train(config=Path("my.toml"), clip=0.4, anneal_lr=True, run_dir="keywords")
    wanted = make_config({"env": "tmaze_2", "lr": (0.1, 0.2), "clip": 0.4, "total_steps": 32, **SMALL})
    for folder in ("flags", "keywords"):
        assert replace(newest(Path(folder)).config, gamma=None) == wanted


def test_a_runs_own_file_reproduces_it_and_does_not_contradict_it():
    settings = {"seed": 3, "lr": [0.01, 0.02], "wrap": "flicker:0.5", "kernels": "reference"}
    first = support.train("CartPole-v1", "first", **settings).folder
    train.main(["--config", "first/config.json", "--kernels", "reference", "--run-dir", "second"])
    assert_close(newest(Path("second")).network, newest(first).network, atol=0, rtol=0)
    assert ld.resume("second", config="first/config.json", total_steps=96, quiet=True).steps == 96


@pytest.mark.parametrize(
    "file", sorted(FIXTURES.rglob("config.json")), ids=lambda file: str(file.parent.relative_to(FIXTURES))
)
def test_the_file_of_a_stored_run_gives_the_settings_of_its_checkpoint(file):
    assert make_config(read_settings(file)) == newest(file.parent).config


@pytest.mark.parametrize("before", ["ld", "rnn", "memoryless"])
@pytest.mark.parametrize("now", ["ld", "rnn", "memoryless"])
def test_another_agent_over_a_runs_file_is_that_agent_with_the_runs_other_settings(before, now):
    first, wanted = (make_config({"env": "tmaze_2", "lr": 0.123, "agent": each}) for each in (before, now))
    file = read_settings(written(json.dumps(vars(first)), "config.json"))
    assert make_config(overlay(file, {"agent": now})) == wanted


@pytest.mark.parametrize(("agent", "heads"), [("ld", 3), ("rnn", 1)])
def test_more_lambdas_over_a_runs_file_are_more_heads(agent, heads):
    file = read_settings(written(json.dumps(vars(make_config({"env": "x", "agent": agent}))), "config.json"))
    assert make_config(overlay(file, {"lambdas": (0, 0.5, 1)})).heads == heads


def test_lists_in_a_file_make_a_study_from_the_shell_and_from_python():
    written(TINY + 'env = ["tmaze_1", "tmaze_2"]\nagent = ["ld", "rnn"]\njobs = 1\nrun_dir = "study"\n')
    train.main(["--config", "my.toml"])
    jobs = load_jobs(Path("study"))
    assert [(job.config.env, job.config.heads, job.steps(Path("study"))) for job in jobs] == [
        (env, heads, 32) for env in ("tmaze_1", "tmaze_2") for heads in (2, 1)
    ]
    assert ld.study(config="my.toml").jobs == jobs
    with pytest.raises(ld.UsageError, match=r"study\(\)"):
        ld.train(config="my.toml", run_dir="run")


def test_a_list_of_one_is_a_single_run_as_it_is_in_flags():
    written(TINY + 'env = ["tmaze_1"]\nagent = ["rnn"]\n')
    assert newest(ld.train(config="my.toml").folder).config.heads == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("hiden_size = 8", ["'hiden_size'", "'hidden_size'?"]),
        ("total-steps = 8", ["'total-steps'", "'total_steps'?"]),
        ("learning_rate = 0.1", ["'learning_rate'", "'lr'?"]),
        ('{"Seeds": 2}', ["'Seeds'", "'seeds'?"]),
        ("defaults = 1", ["unknown setting 'defaults'"]),
        ('lr = "0.1"', [" lr must be a number", "'0.1'"]),
        ("epochs = 2.5", [" epochs must be a whole number"]),
        ("epochs = true", [" epochs must be a whole number"]),
        ("hidden_size = [8, 16]", [" hidden_size must be a whole number"]),
        ('shortcut = "no"', [" shortcut must be true or false"]),
        ('agent = ["ld", "rn"]', [" agent must be", "'rnn'?"]),
        ('core = "gur"', [" core must be gru"]),
        ("env = 5", [" env must be text"]),
        ("env_kwargs = {day = 2024-01-01}", [" env_kwargs must be a JSON object"]),
        ('env_kwargs = "size=5"', [" env_kwargs must be a JSON object"]),
        ("seeds = 2\nlr: 0.1", ["TOML", "line 2"]),
        ("seeds = 2\nseeds = 3\n", ["TOML", "line 2"]),
        ('{"seeds": 2,\n}', ["JSON", "line 2"]),
        ("seeds = 2".encode("utf-16"), ["UTF-8"]),
        (None, ["No such file"]),
    ],
)
def test_a_mistake_gets_one_line_with_the_file_and_the_key(text, words, capsys):
    if text:
        written(text)
    with pytest.raises(SystemExit, match="2"):
        train.main(["--env", "tmaze_2", "--config", "my.toml"])
    (line,) = capsys.readouterr().err.splitlines()
    assert [word for word in ["my.toml", *words] if word not in line] == [], line
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "text", ['# λ\r\nenv = "é.py:A"\r\nseeds = 2\r\n', '{"env": "é.py:A",\r\n"seeds": 2}']
)
def test_a_file_saved_on_windows(text):
    assert read_settings(written(text.encode("utf-8-sig"))) == {"env": "é.py:A", "seeds": 2}


@pytest.mark.parametrize(
    ("flags", "given"),
    [
        ("--env tmaze_2", {}),
        ("--env tmaze_2 --preset paper --agent rnn", {"preset": "paper", "agent": "rnn"}),
        ("--env tmaze_2 --lr 1e-5 1 --lambdas 0,1 .1,.9", {"lr": (1e-5, 1), "lambdas": [(0, 1), (0.1, 0.9)]}),
        ("--env battleship_10 --aux --traces", {"aux": (), "traces": ()}),
        ("--env CartPole-v1 --wrap positions flicker:0.2", {"wrap": ["positions", "flicker:0.2"]}),
        ("""--env CartPole-v1 --env-kwargs '{"render_mode": null}'""", {"env_kwargs": {"render_mode": None}}),
        (
            """--env rocksample_11_11 --env-kwargs '{"readings": "one_step"}' --traces""",
            {"env_kwargs": {"readings": "one_step"}, "traces": ()},
        ),
    ],
)
def test_what_is_printed_is_what_would_run_and_reads_back(flags, given, printed):
    text = printed(flags + " --run-dir run --threads 1")
    assert list(Path().iterdir()) == []
    wanted = resolve({"env": flags.split()[1], **given})[0]
    assert tomllib.loads(text)["hidden_size"] == wanted.hidden_size
    config, runtime, *_ = resolve(read_settings(written(text)))
    assert (config, runtime.threads) == (wanted, 1)
    assert printed("--config my.toml") == text


@pytest.mark.parametrize(
    "value",
    [
        'a "b" \\ #c\n\t\0\x7f λ 😀',
        "",
        1e-300,
        1e22,
        float("inf"),
        2**70,
        [1, "a", [None]],
        {"a.b": {"": True}},
    ],
)
def test_any_argument_of_an_environment_reads_back(value):
    settings = {"env_kwargs": {"some key": value}}
    assert repr(read_settings(written(as_toml(settings)))) == repr(settings)


@pytest.mark.parametrize(
    ("file", "flags"),
    [
        ("", "--env tmaze_2 pocman rocksample_5_5 --agent ld rnn memoryless --ld-weight 0.1 0.2"),
        ('env = "tmaze_2"\npreset = "paper"', "--agent ld rnn --lambdas 0.3 0.4"),
        (as_toml(vars(make_config({"env": "tmaze_2", "lr": 0.123}))), "--agent ld rnn memoryless"),
    ],
    ids=["recipes", "preset", "a run's settings"],
)
def test_a_printed_study_has_the_same_agents(file, flags, printed):
    given = vars(train.build_parser().parse(flags.split()))
    wanted = make_arms(
        read_settings(written(file)), {name: given[name] for name in given.keys() & vars(Config(env="x"))}
    )
    text = printed(f"--config my.toml {flags} --jobs 2")
    assert tomllib.loads(text)["jobs"] == 2 and list(Path().iterdir()) == [Path("my.toml")]
    again = make_arms(read_settings(written(text)), {})
    assert [arm.config for arm in again] == [arm.config for arm in wanted]


def test_a_study_that_no_one_file_describes_is_not_printed_as_another(printed, capsys):
    written('env = "tmaze_2"\nagent = "ld"\nwindow = 3')
    with pytest.raises(SystemExit, match="2"):
        printed("--config my.toml --agent ld memoryless")
    assert "one --agent" in capsys.readouterr().err
