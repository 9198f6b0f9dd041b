"""The module and the ONNX graph act as the policy does, whatever the spaces."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import lambda_discrepancy as ld
from lambda_discrepancy.agent.cli import evaluate
from lambda_discrepancy.agent.evaluation import policy
from lambda_discrepancy.agent.settings.parts import CORES
from lambda_discrepancy.envs.space_records import from_record
from tests.envs.test_round_trips import flat, images, nested
from tests.support import BARE, ROOT, newest, train
from tests.toys import SPACES

EVERYTHING = {"traces": [0.5, 0.9], "window": 2}
SENSORS = spaces.Dict(
    camera=spaces.Box(0, 255, (5, 6, 3), np.uint8),
    ranges=spaces.Box(2000, 4000, (70,), np.uint16),
    pressure=spaces.Box(1e5, 1e5 + 1, (2,)),
    switches=spaces.MultiBinary(2),
    gear=spaces.Discrete(3, start=1),
)
# It gets the graph and each step's inputs, and passes the state on itself.
RUNTIME = """
import json, sys, numpy, onnxruntime
session = onnxruntime.InferenceSession("policy.onnx")
steps = numpy.load("inputs.npz")
state = numpy.zeros((steps["starts"].shape[1], session.get_outputs()[1].shape[1]), numpy.float32)
chosen = []
for step in range(len(steps["starts"])):
    inputs = {name: steps[name][step] for name in steps} | {"state": state}
    actions, state = session.run(["actions", "next_state"], inputs)
    chosen.append(actions.tolist())
assert not {"torch", "lambda_discrepancy"} & set(sys.modules)
print(json.dumps(chosen))
"""


class Sampler(gym.Env):
    """Random observations and masks, in episodes of random length."""

    def __init__(self, seen, done, masked):
        self.observation_space, self.action_space = seen, done
        self.masked = masked and not isinstance(done, spaces.Box)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(99)))
        return self.observation_space.sample(), self.info()

    def step(self, action):
        reward, ended = float(np.sum(action)), self.np_random.random() < 0.25
        return self.observation_space.sample(), reward, ended, False, self.info()

    def info(self):
        done = self.action_space
        if not self.masked:
            return {}
        if isinstance(done, spaces.MultiBinary):
            return {"action_mask": self.np_random.integers(3, size=done.shape)}
        counts = np.ravel(done.n if isinstance(done, spaces.Discrete) else done.nvec)
        return {"action_mask": np.concatenate([self.np_random.permutation(int(n)) % 2 == 0 for n in counts])}


def played(folder, seen, done, masked, **settings):
    """Train, and play three environments. Gives each step's batched inputs and `Policy.act`'s actions."""
    train(lambda: Sampler(seen, done, masked), folder, kernels="reference", epochs=1, lr=0.03, **settings)
    columns = []
    for seed in range(3):
        loaded, env, start = ld.load_policy(folder), Sampler(seen, done, masked), True
        columns.append([])
        for step in range(10):
            if start:
                observation, info = env.reset(seed=10 * seed + step)
                loaded.reset()
            action = loaded.act(observation, info.get("action_mask"), greedy=True)
            columns[-1].append((observation, start, info.get("action_mask"), action))
            observation, _, start, _, info = env.step(action)
    for row in zip(*columns, strict=True):
        observations, starts, masks, actions = zip(*row, strict=True)
        batch = concatenate(seen, observations, create_empty_array(seen, 3))
        yield batch, np.array(starts), np.array(masks) if env.masked else None, np.array(actions)


@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(nested(flat | images), flat, st.booleans(), st.sampled_from(list(CORES)), st.booleans())
def test_the_module_acts_as_the_policy_does(seen, done, masked, core, more):
    with tempfile.TemporaryDirectory() as folder:
        steps = list(played(folder, seen, done, masked, core=core, **(EVERYTHING if more else BARE)))
        module = ld.load_policy(folder).module(greedy=True)
    assert not module.initial_state(3).any()
    state = torch.rand_like(module.initial_state(3))  # which a start must clear
    for observations, starts, mask, wanted in steps:
        actions, state = module(observations, state, starts, mask)
        assert actions.numpy().dtype == done.dtype and not state.requires_grad
        np.testing.assert_allclose(actions, wanted, rtol=2e-3, atol=1e-4)


def leaves(value, name="observations"):
    if isinstance(value, np.ndarray):
        return {name: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        key: leaf
        for at, part in parts
        if at != "mission"
        for key, leaf in leaves(part, f"{name}.{at}").items()
    }


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def assert_runtime_agrees(folder, steps):
    inputs = [
        leaves(seen) | {"starts": starts} | ({} if mask is None else {"mask": legal(mask)})
        for seen, starts, mask, _ in steps
    ]
    np.savez(folder / "inputs", **{name: np.stack([each[name] for each in inputs]) for name in inputs[0]})
    result = subprocess.run([sys.executable, "-I", "-c", RUNTIME], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    np.testing.assert_allclose(json.loads(result.stdout), [step[-1] for step in steps], rtol=2e-3, atol=1e-4)


def assert_float32(file):
    import onnx

    graph = onnx.shape_inference.infer_shapes(onnx.load(file)).graph
    types = {each.type.tensor_type.elem_type for each in (*graph.input, *graph.value_info)}
    types |= {each.data_type for each in graph.initializer}
    assert onnx.TensorProto.FLOAT in types and onnx.TensorProto.DOUBLE not in types


def legal(mask):
    """The graph takes a flag for each choice, where a bit's mask is 0, 1 or 2 for free."""
    return mask if mask.dtype == bool else np.stack([mask != 1, mask != 0], -1).reshape(len(mask), -1)


@pytest.mark.parametrize(
    ("seen", "done", "masked", "given"),
    [
        (SENSORS, SPACES["grids"][1], True, {}),
        slow(SPACES["nested"][0], SPACES["grids"][1], True, EVERYTHING),
        # Constant, and too wide for the exporter to work out its deviation beforehand.
        slow(spaces.Box(7, 7, (9000,)), SPACES["boxes"][1], False, {"agent": "memoryless"}),
        *(slow(*SPACES["boxes"], False, {"core": core, "aux": ["feed"]}) for core in CORES),
    ],
)
def test_onnxruntime_acts_as_the_policy_does(seen, done, masked, given, tmp_path):
    pytest.importorskip("onnxruntime")
    steps = list(played(tmp_path, seen, done, masked, **given))
    evaluate.main(
        [str(tmp_path), "--export", "--greedy"]
    )  # with no need of the environment, which was an object
    assert str(Path(ld.__file__).parents[1]).encode() not in (tmp_path / "policy.onnx").read_bytes()
    assert_runtime_agrees(tmp_path, steps)
    if seen is SENSORS:
        assert_float32(tmp_path / "policy.onnx")
        steps[0][0]["gear"][1] = 0
        with pytest.raises(AssertionError, match="out of data bounds"):
            assert_runtime_agrees(tmp_path, steps)


@pytest.mark.slow
@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(nested(flat | images), flat, st.booleans())
def test_any_spaces_are_exported(seen, done, masked):
    pytest.importorskip("onnxruntime")
    with tempfile.TemporaryDirectory() as folder:
        steps = list(played(folder, seen, done, masked))
        ld.load_policy(folder).export(Path(folder, "policy.onnx"), greedy=True)
        assert_runtime_agrees(Path(folder), steps)


def test_the_module_says_what_it_lacks(tmp_path):
    observations, starts, mask, _ = next(played(tmp_path, *SPACES["offsets"], masked=True))
    module = ld.load_policy(tmp_path).module()
    state = module.initial_state(3)
    for arguments, cause in (
        ((observations, state, starts), "pass mask"),
        ((observations, state, starts, mask[:, :2]), "2 entries"),
        ((observations, state[:2], starts, mask), rf"need state \[3, {module.state_size}\]"),
        ((observations[:, None], state, starts, mask), "not a batch of"),
        ((observations + 99, state, starts, mask), "row 0 of the batch, an observation is outside"),
        ((observations, state, starts, mask & [[True], [False], [True]]), "row 1 .* mask is empty"),
        ((observations[0], state, starts, mask), "not a batch of"),
    ):
        with pytest.raises(ld.UsageError, match=cause):
            module(*arguments)


class Coin(gym.Env):
    """Pays for action 1, which an untrained policy takes by chance alone."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(action == 1), True, False, {}


def test_an_export_samples_and_reports_its_own_score(tmp_path, capsys):
    onnxruntime = pytest.importorskip("onnxruntime")
    train(f"{__file__}:Coin", tmp_path, kernels="reference", agent="memoryless", seeds=2, lr=0.01)
    evaluate.main([str(tmp_path), "--export", "--member", "1", "--trust-env", "--episodes", "2000"])
    name, _, printed = capsys.readouterr().out.splitlines()[-1].partition(" samples its actions, and scores ")
    session = onnxruntime.InferenceSession(name)
    inputs = {
        "observations": np.zeros(9999, int),
        "state": np.zeros((9999, 1), "f"),
        "starts": np.ones(9999, bool),
    }
    first, second = (session.run(["actions"], inputs)[0] for _ in range(2))
    assert (first != second).any() and 0.1 < (first == 1).mean() < 0.9
    assert (first == 1).mean() == pytest.approx(float(printed.split()[0]), abs=0.05)


def test_the_score_of_an_export_is_of_the_form_that_was_written(tmp_path, monkeypatch):
    monkeypatch.setattr(policy, "to_onnx", lambda module: bytes([module.greedy]))
    run, options = ROOT / "tests/fixtures/format_1", {"episodes": 9, "greedy": True, "max_steps": 9}
    whole = ld.evaluate(run, **options)["members"][1]["mean_return"]
    wiped = ld.evaluate(run, **options, memory=False, member=1, export=tmp_path / "a.onnx")
    assert wiped["exports"][0]["mean_return"] == whole != wiped["members"][1]["mean_return"]
    assert (tmp_path / "a.onnx").read_bytes() == bytes([True])


@pytest.mark.parametrize("done", [spaces.MultiDiscrete([2, 3]), spaces.Box(0, 9, (2,))])
def test_the_module_samples_as_the_policy_does(done, tmp_path):
    seen = spaces.Discrete(1)
    train(lambda: Sampler(seen, done, False), tmp_path, kernels="reference", lr=0.02)
    loaded, wanted = ld.load_policy(tmp_path), []
    for _ in range(400):
        loaded.reset()
        wanted.append(loaded.act(0))
    module = loaded.module()
    torch.manual_seed(0)
    actions, _ = module(np.zeros(4000, int), module.initial_state(4000), np.ones(4000, bool))
    assert stats.ks_2samp(actions, wanted).pvalue.min() > 0.001 and np.std(wanted, 0).min() > 0.1


@pytest.mark.parametrize("name", ["release_1/pendulum_rnn", "release_2/pendulum", "release_2/minigrid"])
def test_the_module_of_a_stored_run_acts_as_its_policy_does(name):
    loaded, space = (
        ld.load_policy(ROOT / "tests/fixtures" / name),
        from_record(newest(ROOT / "tests/fixtures" / name).spaces[0]),
    )
    module = loaded.module(greedy=True)
    state = module.initial_state(1)
    space.seed(0)
    for step in range(5):
        observation = space.sample()
        batch = concatenate(space, [observation], create_empty_array(space, 1))
        actions, state = module(batch, state, [step == 0])
        np.testing.assert_allclose(actions[0], loaded.act(observation, greedy=True), atol=1e-5)


def test_keys_that_would_name_one_input_are_refused(tmp_path):
    pytest.importorskip("onnxscript")
    seen = spaces.Dict({"arm.pos": spaces.Discrete(2), "arm": spaces.Dict(pos=spaces.Discrete(2))})
    train(lambda: Sampler(seen, spaces.Discrete(2), False), tmp_path, kernels="reference", total_steps=1)
    with pytest.raises(ld.UsageError, match=r"both be the input 'observations\.arm\.pos'"):
        ld.load_policy(tmp_path).export(tmp_path / "a.onnx")
