"""The manual's links lead somewhere, and each example of extending.md has the effect that it claims."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import lambda_discrepancy as ld
from lambda_discrepancy.agent.algorithm import losses
from lambda_discrepancy.agent.cli import train
from lambda_discrepancy.agent.run.checkpoint import Checkpoint
from lambda_discrepancy.agent.run.folders import checkpoints
from tests.support import ROOT, SMALL_FLAGS, curves, newest

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHORT = [*SMALL_FLAGS, "--total-steps", "96", "--device", "cpu", "--keep-checkpoints", "9"]
# On the T-maze, the traces of observations, actions, their products, the first observation and the steps;
# the observation and its change; and eight filters of observations and actions.
HISTORY = (5 + 4 + 5 * 4 + 5 + 1) + 2 * 5 + 8 * (5 + 4)
# Large steps on one rollout, so that some ratios pass the dual clip.
RASH = ["--lr", "0.2", "--epochs", "8", "--entropy-coef", "0"]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_pages_that_the_source_names_exist():
    sources = [ROOT / "gpu.mk", *ROOT.glob("*.py")]
    sources += [path for folder in ("agent", "envs", "benchmarks") for path in (ROOT / folder).rglob("*.py")]
    named = {name for path in sources for name in re.findall(r"docs/[\w-]+\.md", path.read_text())}
    assert named and not [name for name in named if not (ROOT / name).is_file()]


def blocks(language, heading=""):
    text = (ROOT / "docs/extending.md").read_text()
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def flags(heading, index=0):
    python, script, *rest = shlex.split(blocks("sh", heading)[index])
    assert (python, script) == ("python", "train.py")
    return rest


def edited(heading):
    """Each file that the section's diff names, with the added lines after their line of context."""
    sources = {}
    for name, hunk in re.findall(r"^--- (\S+)\n((?:[ +].*\n)+)", blocks("diff", heading)[0], re.MULTILINE):
        lines = [line[1:] for line in hunk.splitlines(keepends=True)]
        source = (ROOT / name).read_text()
        assert source.count(lines[0]) == 1, f"{name} no longer has the line that the page shows"
        sources[name] = source.replace(lines[0], "".join(lines))
    return sources


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "parts.py").write_text("\n\n".join(blocks("python")))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def trained(name, *arguments):
        train.main([*SHORT, *arguments, "--run-dir", name])
        assert "without replay" not in capsys.readouterr().err
        return Path(name)

    return trained


def learnt(folder, prefix):
    """The last weights under this prefix, all of which training has changed."""
    first, last = Checkpoint.load(checkpoints(folder)[-1]).network, newest(folder).network
    names = [name for name in last if name.startswith(prefix)]
    assert names and not any(torch.equal(first[name], last[name]) for name in names)
    return {name.removeprefix(prefix): last[name] for name in names}


def core_differs(first, second):
    return not torch.allclose(*(newest(each).network["core.weight"] for each in (first, second)), atol=1e-5)


def test_the_core_trains_remembers_and_needs_trust(run):
    folder = run("run", *flags("A core"))
    assert learnt(folder, "core.cell.")["weight_hh"].shape == (2, 8, 8)
    with pytest.raises(ld.UsageError, match="--trust-env"):
        ld.load_policy(folder)
    policy = ld.load_policy(folder, member=1, parts=["parts.py:Elman"])

    def in_the_corridor(cue):
        policy.reset()
        for observation in np.eye(5, dtype=np.float32)[[cue, 2]]:
            policy.act(observation, greedy=True)
        return policy.values()

    assert in_the_corridor(0) != in_the_corridor(1)
    assert in_the_corridor(0) == in_the_corridor(0)
    assert len(ld.evaluate(folder, trust_env=True, episodes=1, max_steps=3)["members"]) == 2


def test_the_encoder_trains(run):
    weights = learnt(run("run", *flags("An encoder")), "encoder.")
    # Five observations, four previous actions and the history, then the layer norm's gain.
    assert (weights["0.weight"].shape, weights["1.weight"].shape) == ((1, 8, 9 + HISTORY), (1, 8))


def test_the_auxiliary_loss_trains_the_core_by_its_weight(run):
    example = flags("An auxiliary loss")
    folder, plain = run("run", *example), run("plain", *example[:2])
    muted = run("muted", *(word.replace(":0.5", ":0") for word in example))
    assert core_differs(folder, plain) and not core_differs(muted, plain)
    assert learnt(folder, "auxiliary.0.guess.")["weight"].shape == (1, 1, 8 + HISTORY + 4)
    logged = curves(folder / "seed=0")
    (_, loss), (_, worst) = (logged[f"aux/GuessReward/{name}"][0] for name in ("loss", "worst"))
    assert 0 < loss < worst**2


def test_the_exploration_bonus_fades_as_its_predictor_learns(run):
    folder = run("run", *flags("An exploration bonus"), "--lr", "0.01")
    assert learnt(folder, "auxiliary.0.predictor.")["2.weight"].shape == (1, 16, 64)
    first, last = Checkpoint.load(checkpoints(folder)[-1]), newest(folder)
    assert torch.equal(*(each.network["auxiliary.0.target.0.weight"] for each in (first, last)))
    bonus = curves(folder / "seed=0")["aux/Novelty/intrinsic_reward"]
    assert 0 < bonus[-1][1] < bonus[0][1]


def test_the_third_head_learns_its_own_lambda(run):
    example = flags("More value heads")
    folder = run("run", *example)
    assert learnt(folder, "heads.")["bias"].shape == (1, 1, 3)
    assert core_differs(folder, run("other", *(word.replace("0.5", "0.9") for word in example)))


def test_the_cumulant_trains_the_core_at_its_discount(run):
    example = flags("More value heads", 1)
    folder = run("run", *example)
    assert core_differs(folder, run("other", *(word.replace(":0.8", ":0.1") for word in example)))
    assert curves(folder / "seed=0")["value_1_Change/discrepancy"][-1][1] > 0


def test_the_changed_loss_is_the_one_that_runs(run, monkeypatch):
    plain = run("plain", "--env", "tmaze_10", *RASH)
    source = edited("A changed PPO loss")["agent/algorithm/losses.py"]
    names = {"__name__": losses.__name__, "__package__": losses.__package__}
    exec(source.replace("3 * advantages", "1.01 * advantages"), names)  # a cap that a short run passes
    monkeypatch.setattr(losses, "policy_loss", names["policy_loss"])
    assert core_differs(run("edited", "--env", "tmaze_10", *RASH), plain)


def test_the_new_setting_makes_a_grid(tmp_path):
    clone = tmp_path / "clone"
    for name in ("agent", "envs", "lambda_discrepancy"):
        shutil.copytree(ROOT / name, clone / name, symlinks=True)
    shutil.copy(ROOT / "train.py", clone)
    for name, source in edited("A new setting").items():
        (clone / name).write_text(source)
    # With nothing to compile, as a copy has no cache.
    example = [word.replace("tmaze_10", "CartPole-v1") for word in flags("A new setting")]
    command = ["train.py", *example, *SHORT, *RASH, "--kernels", "reference", "--run-dir", "run"]
    subprocess.run([sys.executable, *command], cwd=clone, check=True, timeout=200)
    tight, loose = (curves(clone / f"run/dual_clip={cap},seed=0")["policy/loss"] for cap in (1.5, 3.0))
    assert tight != loose
