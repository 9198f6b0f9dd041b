import os
import shutil
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.tasks import TASK_NAMES, is_task, make_task, register_tasks, task_batch
from lambda_discrepancy.envs.tasks.gym_env import TaskEnv
from lambda_discrepancy.envs.tasks.rules import uniform
from tests.envs.tasks.support import CPU, ROOT, assert_same, random_actions, record, started


@pytest.mark.parametrize(
    ("name", "gym_id", "features", "actions", "discount"),
    [
        ("tmaze_10", "TMaze-v0", 5, 4, 0.99),
        ("rocksample_5_5", "RockSample-5-5-v0", 15, 10, 0.99),
        ("rocksample_7_8", "RockSample-7-8-v0", 22, 13, 0.99),
        ("rocksample_11_11", "RockSample-11-11-v0", 33, 16, 0.99),
        ("rocksample_15_15", "RockSample-15-15-v0", 45, 20, 0.99),
        ("battleship_10", "Battleship-v0", 1, 100, 1),
        ("pocman", "PocMan-v0", 11, 4, 0.95),
        ("parity_check", "ParityCheck-v0", 7, 2, 0.9),
    ],
)
@pytest.mark.filterwarnings("error")
def test_names_ids_and_sizes(name, gym_id, features, actions, discount):
    register_tasks()
    task, env = make_task(name), gymnasium.make(gym_id)
    assert name in TASK_NAMES and is_task(name)
    assert (task.layout.features, task.layout.choices, task.discount) == (features, (actions,), discount)
    assert (env.observation_space.shape, env.action_space.n, task.max_steps) == ((features,), actions, 1000)
    check_env(env.unwrapped)  # With a spec, this also builds and checks each render mode.


def test_options_pass_through_gymnasium():
    register_tasks()
    env = gymnasium.make("TMaze-v0", length=2, privileged=True, max_steps=1, render_mode="ansi_list")
    assert env.reset(seed=0)[0].shape == (4,)
    assert env.step(2)[3]
    assert env.render()[-1].startswith("T-maze(2): step 1")


@pytest.mark.parametrize("name", ["tmaze", "tmaze_", "tmaze_5\n", "tmaze_x", "rocksample_5_6", "CartPole-v1"])
def test_other_names_are_not_tasks(name):
    assert not is_task(name)
    with pytest.raises(UsageError, match="Choose from tmaze_5"):
        make_task(name)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("tmaze_100001", {}, "from 0 to 100,000"),
        ("tmaze_-1", {}, "from 0 to 100,000"),
        ("tmaze_5", {"length": 3}, "no option 'length'. Its options are privileged, max_steps"),
        ("pocman", {"name": "x"}, "no option 'name'"),
        ("pocman", {"as_published": "false"}, "true or false"),
        *((name, {"privileged": 1}, "true or false") for name in TASK_NAMES),
        *(("pocman", {"max_steps": steps}, "whole number") for steps in (0, 2.5, True, None, 10**30)),
        ("rocksample_5_5", {"readings": ["once"]}, "'persistent' or 'one_step'"),
        ("rocksample_5_5", {"rocks": 5}, "5 different"),
        ("rocksample_5_5", {"rocks": [[0, 0, 0]]}, "5 different"),
        ("rocksample_5_5", {"rocks": [[0, 0]] * 5}, "of which 1 differ"),
        ("rocksample_5_5", {"rocks": [[row, 4] for row in range(5)]}, "column must be .* 0 to 3"),
    ],
)
def test_bad_options_are_refused(name, options, message):
    with pytest.raises(UsageError, match=message):
        make_task(name, **options)


def test_misuse_of_an_environment_is_refused():
    task = make_task("parity_check", max_steps=1)
    with pytest.raises(UsageError, match="'ansi' or 'rgb_array'"):
        TaskEnv(task, "human")
    env = TaskEnv(task, "ansi")
    for too_early in (lambda: env.step(0), env.render):
        with pytest.raises(gymnasium.error.ResetNeeded):
            too_early()
    env.reset()
    for action in (-1, 2, 0.5):
        with pytest.raises(gymnasium.error.InvalidAction):
            env.step(action)
    env.step(0)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


def test_misuse_of_a_batch_is_refused():
    batch = task_batch(make_task("tmaze_5"), 2, 3, CPU)
    with pytest.raises(ValueError, match="seeds of shape"):
        batch.reset([[0, 1]] * 3)
    with pytest.raises(ValueError, match="actions of shape"):
        batch.step(torch.zeros(3, 1, dtype=torch.int64))
    with pytest.raises(UsageError, match="another task"):
        batch.load_state_dict(task_batch(make_task("parity_check"), 2, 3, CPU).state_dict())


def test_strided_and_narrow_actions_are_read_correctly():
    task = make_task("rocksample_5_5")
    script = random_actions(task, 30, 3, 2).transpose(1, 2)
    results = []
    for actions in (script, script.contiguous().int()):
        batch = task_batch(task, 2, 3, CPU)
        batch.reset([[0, 1, 2], [3, 4, 5]])
        results.append(record(batch, actions))
    assert_same(*results)


def test_unseeded_environments_differ():
    boards = []
    for _ in range(2):
        env = TaskEnv(make_task("battleship_10"), "ansi")
        env.reset()
        boards.append(env.render())
    assert boards[0] != boards[1]


def test_the_stream_is_splitmix64():
    outputs = [
        6457827717110365317,
        3203168211198807973,
        9817491932198370423,
    ]  # the reference's, for this seed
    state = np.array([1234567])
    with np.errstate(over="ignore"):
        assert [uniform(state) for _ in outputs] == [(output >> 11) / 2**53 for output in outputs]
    # Compiled, the same three draws place RockSample's agent and choose the good rocks.
    _, state = started("rocksample_15_15", seed=1234567)
    assert state[2:5].tolist() == [
        count * bits >> 64 for count, bits in zip((15, 14, 2**15), outputs, strict=True)
    ]


WARM_START = """
import sys
from lambda_discrepancy.envs.tasks import make_task
task = make_task(sys.argv[1])
assert not {"numba", "torch"} & set(sys.modules)
from lambda_discrepancy.envs.tasks.cpu import cpu_kernel
from lambda_discrepancy.envs.tasks.gym_env import TaskEnv
env = TaskEnv(task)
env.reset(seed=0)
rewards = [env.step(action)[1] for action in [2] * (int(task.settings[1]) + 1) + [1]]
print(cpu_kernel(task.rules).cache_hits, rewards[-1])
"""


def test_one_cached_compilation_serves_all_sizes_until_a_rule_changes(tmp_path):
    shutil.copytree(ROOT / "envs", tmp_path / "envs", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "lambda_discrepancy", tmp_path / "lambda_discrepancy", symlinks=True)
    variables = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}
    variables["NUMBA_OPT"] = "0"  # compiles sooner

    def run(name):
        command = [sys.executable, "-c", WARM_START, name]
        return subprocess.check_output(command, cwd=tmp_path, env=variables, text=True).split()

    assert run("tmaze_5") == ["0", "4.0"]
    assert run("tmaze_9") == ["1", "4.0"]
    rules = tmp_path / "envs/tasks/tmaze.py"
    rules.write_text(rules.read_text().replace("return 4.0", "return 16.0"))
    assert run("tmaze_5") == ["0", "16.0"]
