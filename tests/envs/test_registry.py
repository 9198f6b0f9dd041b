import importlib.util
import sys

import pytest

from lambda_discrepancy.envs.contract import ContractError
from lambda_discrepancy.envs.errors import EnvError, UsageError
from lambda_discrepancy.envs.observations import ObservationEncoder
from lambda_discrepancy.envs.registry import make_env
from lambda_discrepancy.envs.sources import parse_kwargs, source_for
from tests.toys import Anything, toy


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    ("name", "kwargs", "cure"),
    [
        ("cartpole-v1", {}, "Did you mean CartPole-v1"),
        ("Taxi-v3", {}, "Did you mean Taxi-v4"),
        ("rocksample_11", {}, "rocksample_11_11"),
        ("CartPole-v1", {"colour": 1}, "colour.*--env-kwargs"),
        ("nowhere.py:Env", {}, "no file"),
        ("mine.py", {}, "mine.py:MyEnv"),
        ("no_such_module:Env-v0", {}, "No module named 'no_such_module'"),
        (toy("Countr"), {}, "Its environments are Counter"),
        (toy("Anything"), {}, "kind.*--env-kwargs"),
        (toy("toy"), {"name": "x"}, "gave a str"),
    ],
)
def test_mistakes_name_a_cure(name, kwargs, cure):
    with pytest.raises(UsageError, match=cure):
        make_env(source_for(name, kwargs))


def test_a_constructors_own_exception_keeps_its_traceback():
    with pytest.raises(EnvError, match=r"(?s)toys\.py.*KeyError: 'nonsense'"):
        make_env(source_for(lambda: Anything("nonsense")))


def test_a_missing_suite_gets_its_install_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match="pip install popgym"):
        make_env(source_for("popgym-RepeatFirstEasy-v0"))


@pytest.mark.parametrize("text", ["[1]", "{size: 5}", "null"])
def test_kwargs_must_be_a_json_object(text):
    with pytest.raises(UsageError, match="JSON object"):
        parse_kwargs(text)


@pytest.mark.parametrize(("fault", "wrap"), [("shape", "noise:0.1"), ("above", "flicker:0.5")])
def test_wrappers_do_not_hide_a_broken_observation(fault, wrap):
    env = make_env(source_for(toy("Faulty"), {"fault": fault, "at": 1}, (wrap,)))
    env.reset(seed=0)
    with pytest.raises(ContractError):
        env.step(0)


def test_stacked_categories_stay_categories():
    env = make_env(source_for(toy("Anything"), {"kind": "grids"}, ("stack:3",)))
    assert ObservationEncoder(env.observation_space).features == 3 * (2 + 3 + 4 + 2)
    assert env.observation_space.contains(env.reset(seed=0)[0])


def test_copies_do_not_share_their_arguments():
    source = source_for(toy("Faulty"), {"fault": []})
    make_env(source).fault.append(1)
    assert make_env(source).fault == []


@pytest.mark.parametrize(
    ("stored", "given", "wanted"),
    [
        ("limit:5 stack:2", "flicker:1", "limit:5 stack:2 flicker:1"),
        ("limit:5 stack:2", "flicker:1 stack:3", "limit:5 flicker:1 stack:3"),
        ("noise:1 delay:1 noise:2", "Noise:3", "Noise:3 delay:1 noise:2"),
        ("noise:1 delay:1", "delay:2 noise:2", "delay:2 noise:2"),
        ("hide:0 keep:1", "keep:2", "hide:0 keep:2"),
        ("positions limit:5", "velocities", "velocities limit:5"),
        ("positions limit:5", "", ""),
    ],
)
def test_a_wrapper_replaces_the_stored_one_of_its_name(stored, given, wanted):
    changed = source_for("CartPole-v1", wraps=stored.split()).changed(wraps=given.split())
    assert changed.wraps == tuple(wanted.split())
