"""A study never mixes members from before and after an edit of the user's code."""

import itertools
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest

import lambda_discrepancy as ld
from lambda_discrepancy.agent.settings.config import Runtime
from lambda_discrepancy.agent.study import plan
from lambda_discrepancy.agent.study.jobs import load_jobs
from tests.support import SMALL

QUICK = {**SMALL, "total_steps": 32, "kernels": "reference", "device": "cpu", "quiet": True, "jobs": 1}
ARM = """
import gymnasium as gym
PAY, STEPS = [1.0], []
class Arm(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)
    def __init__(self, scale=1):
        self.scale = scale
    def reset(self, *, seed=None, options=None):
        return 0, {}
    def step(self, action):
        STEPS.append(action)
        return 0, PAY[0] * (action == 0), True, False, {}  # a remark
def make(size):
    return lambda: Arm(size)
if __name__ == "__main__":
    seeds = 2
"""
FILES = {
    "arm.py": ARM + "def later():\n    import arm_rules\n    from arm_kit.tools import wrench",
    "arm_rules.py": "gym_id = dict(entry_point='arm_entry:Arm')",
    "arm_entry.py": "",
    "arm_kit/__init__.py": "",
    "arm_kit/tools.py": "from . import sizes",
    "arm_kit/sizes.py": "",
    "arm_core.py": "",
    "arm_notes.py": "",
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text + "\n")


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def fingerprint(env, **settings):
    return plan.fingerprint(plan.make_arms({}, {"env": env, **settings}))


def defined(old="", new=""):
    """As a notebook's cell would."""
    names = {"__name__": "notebook"}
    exec(ARM.replace(old, new), names)
    return names


@pytest.mark.parametrize("env", ["arm.py:Arm", "arm:Arm"])
def test_the_files_that_count_are_those_that_the_code_names(env):
    before = fingerprint(env, core="arm_core.py:Core")
    edit("arm.py", "a remark", "another\n")
    edit("arm.py", "seeds = 2", "seeds = 4")
    for name in FILES:
        assert fingerprint(env, core="arm_core.py:Core") == before
        Path(name).write_text(FILES[name] + "\nadded = 1")
        after = fingerprint(env, core="arm_core.py:Core")
        assert (after == before) == (name == "arm_notes.py"), name
        before = after


def test_objects_count_by_their_code_and_the_values_that_it_reads(monkeypatch):
    def registered(**options):
        monkeypatch.setitem(gym.registry, "Arm-v0", gym.envs.registration.EnvSpec("Arm-v0", **options))
        return fingerprint("Arm-v0")

    def prints():
        edits = [("", ""), ("[1.0]", "[2.0]"), ("== 0)", "== 1)"), ("Discrete(2)", "Discrete(3)")]
        arms = [defined(*each)["Arm"] for each in edits]
        yield from map(fingerprint, arms)
        yield from (registered(entry_point=each) for each in arms[:2])
        for each in arms[:2]:
            monkeypatch.setattr(sys.modules["__main__"], "Arm", each, raising=False)
            yield registered(entry_point="__main__:Arm", kwargs={"scale": 5})
            yield fingerprint(lambda: gym.make("Arm-v0"))
        for size in (2, 3):
            yield fingerprint(defined()["make"](size))
            yield fingerprint(partial(arms[0], scale=size))
            yield fingerprint("CartPole-v1", wrap=[partial(gym.wrappers.TimeLimit, max_episode_steps=size)])
            yield registered(entry_point=arms[0], max_episode_steps=size)

    first = list(prints())
    assert first == list(prints()) and first[0] == fingerprint(defined("import", "\n\nimport")["Arm"])
    for one, other in itertools.combinations(first, 2):
        assert one != other


def test_an_edited_file_starts_another_study_or_is_refused():
    first = ld.study("arm.py:Arm", seeds=2, part_size=1, max_minutes=0, **QUICK).folder
    edit("arm.py", "== 0)", "== 1)")
    assert plan.place(None, {}, {"env": "arm.py:Arm", **QUICK})[0] != first
    with pytest.raises(ld.UsageError, match="the file of Arm has changed"):
        ld.study("arm.py:Arm", agent="rnn", run_dir=first, **QUICK)
    with pytest.raises(ld.UsageError, match="the file of Arm has changed"):  # as when it waits in a queue
        load_jobs(first)[1].train(first, Runtime())
    assert [job.steps(first) for job in load_jobs(first)] == [32, 0]
    edit("arm.py", "== 1)", "== 0)")
    assert plan.place(None, {}, {"env": "arm.py:Arm", **QUICK})[0] == first
    edit("arm.py", "== 0)", "== 1)")
    (first / "fingerprints.json").unlink()  # as in a study of an earlier release
    assert ld.study("arm.py:Arm", seeds=2, run_dir=first, **QUICK).finished


def test_an_objects_own_state_is_no_edit():
    names = defined()
    for _ in range(2):
        assert ld.study(names["Arm"], run_dir="study", **QUICK).finished and len(names["STEPS"]) >= 32
    names["PAY"][0] = 2.0
    with pytest.raises(ld.UsageError, match="PAY has changed"):
        ld.study(names["Arm"], run_dir="study", seeds=2, **QUICK)
