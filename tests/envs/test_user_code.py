import os
import sys
import time

import pytest

from lambda_discrepancy import UsageError
from lambda_discrepancy.envs.registry import make_env
from lambda_discrepancy.envs.sources import source_for

USER_ENV = """
import gymnasium as gym
{imports}

class Mine(gym.Env):
    action_space = gym.spaces.Discrete(2)

    def __init__(self, extra=0):
        self.observation_space = gym.spaces.Discrete(SIZE + extra)
"""
NAMES = ["envs/mine.py:Mine", "envs.mine:Mine"]


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Work in an empty project, and take back whatever names it claims."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    before = dict(sys.modules)
    yield
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("agent", "envs") or str(tmp_path) in repr(module):
            del sys.modules[name]
    sys.modules.update(before)


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    os.utime(file, (0, 0))  # as after an edit within the second, which Python's bytecode cache misses


def size(name, **kwargs):
    return make_env(source_for(name, kwargs)).observation_space.n


@pytest.mark.parametrize("package", [False, True])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("imports", ["from envs.wrappers import SIZE", "from .wrappers import SIZE"])
def test_a_users_folder_may_be_called_envs(tmp_path, package, name, imports):
    write(tmp_path / "envs/mine.py", USER_ENV.format(imports=imports))
    write(tmp_path / "envs/wrappers.py", "SIZE = 7")
    write(tmp_path / "agent.py", "raise SystemExit('nobody imports this')")
    if package:
        write(tmp_path / "envs/__init__.py", "")
    assert [size(name), size(name, extra=2)] == [7, 9]
    assert size("FrozenLake-v1") == 16
    assert make_env(source_for("CartPoleNoVel-v1")).observation_space.shape == (2,)


def test_a_users_envs_and_agent_are_theirs_alone(tmp_path):
    write(tmp_path / "envs/mine.py", USER_ENV.format(imports="from agent import SIZE"))
    write(tmp_path / "agent.py", "SIZE = 3")
    assert size("envs.mine:Mine") == 3
    with pytest.raises(UsageError, match=r"No module named 'envs\.registry'"):
        size("envs.registry:Mine")


@pytest.mark.parametrize("first_file", ["__init__.py", "other.py"])
def test_two_projects_each_have_their_own_envs(tmp_path, first_file):
    for number in (3, 4):
        write(tmp_path / f"{number}/envs/{first_file}", "")
        write(tmp_path / f"{number}/envs/mine.py", USER_ENV.format(imports="from envs.helpers import SIZE"))
        write(tmp_path / f"{number}/envs/helpers.py", f"SIZE = {number}")
    assert [size(f"{number}/envs/mine.py:Mine") for number in (3, 4, 3)] == [3, 4, 3]


def test_a_file_with_an_awkward_name_finds_its_neighbours(tmp_path):
    folder = tmp_path / "my project: v2"
    folder.mkdir()
    (folder / "random.py").write_text(USER_ENV.format(imports="from my_sizes import SIZE"))
    (folder / "my_sizes.py").write_text("SIZE = 5")
    assert size(f"{folder}/random.py:Mine") == 5
    assert not hasattr(sys.modules["random"], "Mine")


def test_a_module_may_register_an_id(tmp_path):
    source = USER_ENV.format(imports="SIZE = 4") + "\ngym.register('Registered-v0', Mine)"
    (tmp_path / "registers_it.py").write_text(source)
    assert size("registers_it:Registered-v0") == 4


@pytest.mark.parametrize("name", [*NAMES, "alone.py:Mine", "alone:Mine"])
def test_an_edit_reaches_the_next_run_but_not_this_one(tmp_path, name):
    file = tmp_path / ("envs/mine.py" if name in NAMES else "alone.py")
    source = USER_ENV.format(imports="from envs import helpers\nSIZE = helpers.SIZE + 0")
    write(file, source)
    write(tmp_path / "envs/helpers.py", "SIZE = 3")
    running = source_for(name)
    first = type(make_env(running))
    assert type(make_env(source_for(name))) is first

    write(file, source.replace("+ 0", "+ 1"))
    assert type(make_env(running)) is first
    assert size(name) == 4
    write(tmp_path / "envs/helpers.py", "SIZE = 5")
    assert size(name) == 6
    assert make_env(running).observation_space.n == 3


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_an_edit_to_what_gymnasium_imports_later_is_noticed(tmp_path):
    write(tmp_path / "late/__init__.py", "import gymnasium\ngymnasium.register('Late-v0', 'late.a:Mine')")
    write(tmp_path / "late/a.py", USER_ENV.format(imports="SIZE = 3"))
    assert size("late:Late-v0") == 3
    time.sleep(0.02)  # one tick of the file system's clock
    write(tmp_path / "late/a.py", USER_ENV.format(imports="SIZE = 4"))
    assert size("late:Late-v0") == 4


def test_a_mended_helper_is_loaded_after_a_failure(tmp_path):
    write(tmp_path / "alone.py", USER_ENV.format(imports="from my_sizes import SIZE"))
    write(tmp_path / "my_sizes.py", "SIZF = 5")
    with pytest.raises(UsageError, match="cannot import name 'SIZE'"):
        size("alone.py:Mine")
    write(tmp_path / "my_sizes.py", "SIZE = 5")
    assert size("alone.py:Mine") == 5
