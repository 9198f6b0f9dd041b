import json
import re
import shlex

import pytest

import lambda_discrepancy as ld
from lambda_discrepancy.agent.cli import train
from lambda_discrepancy.agent.cli.analyze import main
from lambda_discrepancy.agent.detection.sampled import SampledResult
from lambda_discrepancy.agent.settings.chain import make_config, split
from lambda_discrepancy.agent.settings.config import Config, Runtime
from lambda_discrepancy.agent.settings.files import read_settings
from tests.support import ROOT

CUE = """
discount: 0.8
values: reward
states: blue red good bad end
actions: go
observations: sky rose junction over
start include: blue red
T: go : blue : good 1
T: go : red : bad 1
T: go : good : end 1
T: go : bad : end 1
T: go : end : end 1
O: * : blue : sky 1
O: * : red : rose 1
O: * : good : junction 1
O: * : bad : junction 1
O: * : end : over 1
R: go : good : * : * 1
R: go : bad : * : * -1
"""


@pytest.fixture
def output(capfd, monkeypatch):
    monkeypatch.setattr("lambda_discrepancy.agent.detection.sampled.FEWEST_TRAINING_STEPS", 0)

    def analyze(env, *flags, steps=3000, as_json=False):
        words = ["--env", env] * bool(env) + ["--steps", steps, *flags] + ["--json"] * as_json
        main(list(map(str, words)))
        text = capfd.readouterr().out
        return json.loads(text, parse_constant=pytest.fail) if as_json else text

    return analyze


def advised(command):
    """The settings that the command would train with."""
    words = shlex.split(command)
    start = next(index for index, word in enumerate(words) if word.startswith("--"))
    flags = vars(train.build_parser().parse(words[start:]))
    given = {name: flags[name] for name in ("wrap", "window", "traces", "total_steps") if name in flags}
    stored = split(read_settings(flags.get("config")), Config, Runtime)[0]
    return make_config(stored | given | {"env": flags["env"][0], "agent": flags["agent"][0]})


def test_a_file_gives_its_discount_and_its_names(output, tmp_path):
    (file := tmp_path / "cue.POMDP").write_text(CUE)
    result = output(file, as_json=True)
    assert (result["verdict"], result["discount"]) == ("detected", 0.8)
    assert result["p_value"] < 0.01
    assert result["discrepancy_sq"] == pytest.approx(2 * 0.8**2 / 3, rel=0.02)
    text = output(file)
    assert re.search(r"junction +whether (sky|rose) was seen, 1 step back", text)
    assert "Verdict: hidden state detected." in text
    assert "--agent ld" in text and "truncated" not in text
    assert (
        output(file, "--env-kwargs", '{"privileged": true}', steps=1500, as_json=True)["discrepancy_sq"] == 0
    )


def test_a_wrapper_turns_an_mdp_into_a_pomdp(output):
    text = output("CliffWalking-v1", "--wrap", "limit:20")
    assert "Verdict: no hidden state detected." in text
    assert "steps of a memoryless agent in training" in text and "does not prove an MDP" in text
    assert advised(text.splitlines()[-1]) == Config(env="CliffWalking-v1", wrap=("limit:20",))
    assert output("CliffWalking-v1", "--wrap", "flicker:0.5", as_json=True)["verdict"] == "detected"


def test_the_seed_decides_the_run(output):
    runs = [output("CliffWalkingSlippery-v1", "--seed", seed, steps=1000, as_json=True) for seed in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


def test_too_few_steps(output):
    assert "Verdict: inconclusive.\n5 steps are too few. Try --steps" in output("FrozenLake-v1", steps=5)
    result = output("FrozenLake-v1", steps=5, as_json=True)
    assert (result["verdict"], result["p_value"], result["discrepancy_sq"]) == ("inconclusive", 1, 0)


def test_an_environments_printing_stays_out_of_the_json(output, tmp_path):
    (file := tmp_path / "chatty_corridor.py").write_text(
        "from tests.agent.detection.small_envs import Corridor\n"
        "import os\n"
        "def make():\n    print('hello')\n    os.write(1, b'as from C')\n    return Corridor()\n"
    )
    assert output(f"{file}:make", as_json=True)["verdict"] == "detected"


def test_a_failure_to_close_does_not_lose_the_result(output, monkeypatch):
    monkeypatch.setattr("gymnasium.Env.close", lambda env: 1 / 0)
    assert output("FrozenLake-v1", steps=5, as_json=True)["steps"] == 5


def test_a_time_limit_that_terminates_is_pointed_out(output):
    clock = output("tests.agent.detection.small_envs:Clock", "--env-kwargs", '{"length": 5}', as_json=True)
    assert "sets truncated, not terminated" in clock["advice"]


def test_the_report_on_continuous_observations_ends_with_a_command_that_parses(output):
    text = output("CartPole-v1", "--wrap", "positions")
    assert "2 frames, with their actions and rewards, are enough." in text
    assert advised(text.splitlines()[-1]) == Config(env="CartPole-v1", wrap=("positions",))


@pytest.mark.parametrize(
    ("settings", "frames", "changes"),
    [
        ({"window": 20, "hidden_size": 8}, 4, {"window": 20, "hidden_size": 8, "total_steps": 32}),
        ({"traces": [0.5]}, None, {"traces": (0.5, 0.9, 1.0), "total_steps": 16}),
        ({"window": 2}, 4, {"window": 16, "total_steps": 16}),
        ({"agent": "memoryless"}, 4, {}),
    ],
)
def test_advice_adds_to_a_run_and_is_never_less_than_the_default(
    output, tmp_path, monkeypatch, settings, frames, changes
):
    tiny = {"num_envs": 4, "rollout_steps": 4}
    ld.train("CartPole-v1", run_dir=tmp_path, quiet=True, total_steps=16, **tiny, **settings)
    result = SampledResult("detected", None, 1, 1, 1, 0.99, frames=frames)
    monkeypatch.setattr("lambda_discrepancy.agent.cli.analyze_env.examine", lambda *_, **__: result)
    config = advised(output(None, "--run", tmp_path, "--test-memory", as_json=True)["command"])
    for name in ("agent", "core", "traces", "window", "shortcut", "hidden_size", "total_steps"):
        assert getattr(config, name) == changes.get(name, getattr(Config, name))


def test_a_run_plays_in_its_own_environment_and_a_solved_maze_leaves_nothing_hidden(output):
    run = ["--run", ROOT / "tests/fixtures/format_1", "--member", 1]
    assert output("tmaze_1", *run, steps=1000, as_json=True)["verdict"] == "detected"
    memory = output(None, *run, "--test-memory", steps=3100, as_json=True)
    assert (memory["verdict"], memory["command"]) == ("not_detected", "")
    assert memory["episodes"] > 900  # The shortest way takes 3 steps.


def test_a_run_is_refused_in_an_environment_with_other_spaces(output, capfd):
    with pytest.raises(SystemExit, match="2"):
        output("CartPole-v1", "--run", ROOT / "tests/fixtures/format_1")
    assert "Gone:" in capfd.readouterr().err
