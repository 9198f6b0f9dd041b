import json
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from lambda_discrepancy.agent.cli.analyze import main
from lambda_discrepancy.agent.exact.diagnosis import diagnose
from lambda_discrepancy.agent.exact.plot import values_figure
from lambda_discrepancy.envs.pomdp import read_pomdp
from tests.envs.pomdp.shared_files import EXAMPLES, EXPECTED, FOLDER, REGULAR, close_to, needs_files

SIGNPOST = EXAMPLES / "signpost.POMDP"


@pytest.fixture
def analyze(capsys):
    def run(*arguments):
        main([str(argument) for argument in arguments])
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else " ".join(output.split())

    return run


@pytest.mark.parametrize("name", [name for name in REGULAR if EXPECTED[name]["discount"] < 1])
def test_json_matches_the_expected_figures(analyze, name):
    result, expected = analyze(FOLDER / name, "--json"), EXPECTED[name]
    for key in ("states", "actions", "observations", "discount", "uniform_value"):
        assert result[key] == close_to(expected[key])
    if "closed_form" in expected:
        assert result["discrepancy_sq"] == close_to(expected["closed_form"]["uniform"]["discrepancy_sq"])
        zero = name in ("fully_observable_tmaze5.POMDP", "parity_check.POMDP")
        assert result["verdict"] == ("not_detected" if zero else "detected")


def test_values_are_printed_by_name(analyze):
    text = analyze("tmaze_5", "--gamma", 0.9, "--policy", "east", "east", 2, "north", "north")
    assert "cue-north 1.03631 2.12576 48.7%" in text and "junction 1.95 1.95 0.0%" in text
    assert "the given policy 0.60964" in text and "Verdict: hidden state detected" in text


@pytest.mark.parametrize("path", [SIGNPOST, pytest.param(FOLDER / "heavenhell.POMDP", marks=needs_files)])
def test_random_policies_find_what_the_uniform_one_misses(analyze, path):
    result = analyze(path, "--json")
    assert (result["discrepancy_sq"], result["verdict"]) == (0, "detected")
    assert sum(each["share"] for each in result["shown"]["observations"]) == pytest.approx(1)
    assert "uniform policy alone would miss it" in analyze(path)


def test_zero_is_not_called_a_proof(analyze):
    parity, machine = analyze("parity_check"), analyze(EXAMPLES / "machine.POMDP", "--gamma", 0.999999)
    for text in (parity, machine):
        assert "no hidden state detected" in text and "Zero does not prove an MDP" in text
    assert "this one is an MDP" in machine and "this one is an MDP" not in parity


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("tmaze_5 --gamma 0", "future does not count"),
        ("tmaze_30 --gamma 0.2", "never reach a reward"),
    ],
)
def test_a_gap_that_could_not_show_is_inconclusive(analyze, arguments, cause):
    assert analyze(*arguments.split(), "--json")["verdict"] == "inconclusive"
    assert cause in analyze(*arguments.split())


def test_too_much_memory_is_refused_before_the_diagnosis(analyze, monkeypatch):
    monkeypatch.setattr(
        "lambda_discrepancy.agent.cli.analyze_model.diagnose", lambda *_, **__: pytest.fail("diagnosed")
    )
    with pytest.raises(SystemExit, match="2"):
        analyze(SIGNPOST, "--memory-bits", 7)


@pytest.mark.parametrize("scale", ["1e-12", "1e12"])
def test_the_verdict_does_not_depend_on_the_unit_of_reward(analyze, tmp_path, scale):
    for name, verdict in (("signpost", "detected"), ("machine", "not_detected")):
        lines = (EXAMPLES / f"{name}.POMDP").read_text().splitlines()
        (path := tmp_path / name).write_text("\n".join(x + scale[1:] * x.startswith("R:") for x in lines))
        assert analyze(path, "--json")["verdict"] == verdict


def test_occupancy_and_lambdas_reach_the_values(analyze):
    policy = ("--policy", "east", "east", "east", "north", "north")
    result = analyze("tmaze_5", "--gamma", 1, "--occupancy", "visits", "--lambdas", 1, 0, *policy, "--json")
    assert result["shown"]["observations"][0]["values"] == close_to([4, 1.95])
    assert result["uniform_value"] == close_to(1.95)


def test_the_plot_draws_values_from_td_to_monte_carlo():
    diagnosis = diagnose(read_pomdp(SIGNPOST), actions=["left"] * 4)
    lines = {line.get_label(): line.get_xydata() for line in values_figure(diagnosis, "").axes[0].lines}
    assert list(lines) == ["points-left", "points-right", "fork"]
    assert lines["points-left"][[0, -1]].flatten().tolist() == close_to([0, 0.45, 1, 0.9])


def test_the_plot_is_named_after_the_file_whatever_that_is_called(analyze, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("$a^^b$.POMDP").write_text(SIGNPOST.read_text())
    assert analyze("$a^^b$.POMDP", "--json", "--plot")["plot"] == "$a^^b$-values.png"
    with Image.open("$a^^b$-values.png") as image:
        assert image.format == "PNG"


def test_memory_is_shown_with_the_value_gained(analyze, monkeypatch):
    monkeypatch.setattr("lambda_discrepancy.agent.exact.optimise.LEARNING_RATE", 0.1)
    arguments = (SIGNPOST, "--memory-bits", 1, "--seeds", 2, "--memory-steps", 50, "--seed", 3)
    memory = analyze(*arguments, "--json")["memory"]
    assert memory["seeds"] == [3, 4] and memory["memoryless_values"] == close_to([0.45] * 2)
    assert (
        memory["value_gained"] == close_to(sum(memory["values"]) / 2 - 0.45) and memory["value_gained"] > 0.1
    )
    text = analyze(*arguments)
    assert f"value gained {memory['value_gained']:.6g}" in text and "fork 1 " in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "either a model"),
        ("tmaze_5 --env tmaze_5", "either a model"),
        ("absent.POMDP", "No such file"),
        ("CartPole-v1", "--env CartPole-v1"),
        ("tmaze_5 --steps 5", "with --env"),
        ("tmaze_5 --run folder", "either a model"),
        ("--env tmaze_5 --test-memory", "with --run"),
        ("--env tmaze_5 --plot", "needs a model"),
        ("tmaze_5 --seeds 2", "with --memory-bits"),
        ("tmaze_5 --time-limit 2", "with --occupancy visits"),
        ("tmaze_5 --memory-bits 1 --lambdas 0 0.5", "default of --lambdas"),
        ("tmaze_50 --memory-bits 6", "limit is 1,024"),
        (f"tmaze_5 --memory-bits 1 --seeds {10**30}", "fewer seeds"),
        ("tmaze_5 --occupancy visits --time-limit 1000000000", "from 1 to 100,000"),
        ("tmaze_5 --gamma 1", "singular"),
        ("tmaze_5 --gamma 0.9999999999999999", "singular"),
        ("tmaze_5 --gamma nan", "between 0 and 1"),
        ("tmaze_5 --lambdas 0 2", "between 0 and 1"),
        ("tmaze_5 --lambdas 1 1", "equal"),
        ("tmaze_5 --seed -1", "negative"),
        ("tmaze_5 --policy east", "each of 5 observations"),
        ("tmaze_5 --policy up up up up up", "north, south"),
        ("tmaze_5 --plot values.txt", ".png"),
    ],
)
def test_a_mistake_exits_with_2_and_one_line(capsys, arguments, message):
    with pytest.raises(SystemExit) as exit_info:
        main(arguments.split())
    output, errors = capsys.readouterr()
    assert (exit_info.value.code, output, errors.count("\n")) == (2, "", 1) and message in errors


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", str(Path(__file__).parents[3] / "analyze.py"), "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--memory-bits" in result.stdout and "torch" not in result.stderr
