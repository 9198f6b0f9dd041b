"""Inputs that users bring, each with its right result."""

import json
import multiprocessing
import os
import resource
import signal
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium as gym
import numba
import numpy as np
import pytest
import torch
from gymnasium import spaces

import lambda_discrepancy as ld
from lambda_discrepancy.envs import compile_cache, suites
from lambda_discrepancy.envs.actions import ActionDecoder
from lambda_discrepancy.envs.batching import make_batch, probe
from lambda_discrepancy.envs.errors import EnvError, UsageError
from lambda_discrepancy.envs.observations import ObservationEncoder
from lambda_discrepancy.envs.pomdp import parse_pomdp
from lambda_discrepancy.envs.registry import make_env
from lambda_discrepancy.envs.rendering import frame, make_rendering_env
from lambda_discrepancy.envs.sources import EnvSource, parse_kwargs, source_for
from lambda_discrepancy.envs.space_records import describe, to_record
from lambda_discrepancy.envs.tasks import tabular_task
from tests.envs.first_reading import worlds
from tests.support import CPU, batch_of
from tests.toys import Counter, Strict

ZEROS = torch.zeros(1, 1, 1, dtype=torch.int64)


def encoded(space, value, reading=3):
    encoder = ObservationEncoder(space, reading)
    out = np.zeros(encoder.size, np.float32)
    encoder.write(value, out)
    return out


@pytest.mark.parametrize("name", worlds.IDS)
def test_a_stored_run_keeps_its_reading_of_the_spaces(name):
    folder = Path(worlds.__file__).parent
    expected, path = json.loads((folder / "expected.json").read_text())[name], folder / f"{name}.pt"
    np.testing.assert_allclose(worlds.play(name, ld.load_policy(path)), expected["play"], atol=1e-5)
    score = ld.evaluate(path, episodes=4, greedy=True)["mean_return"]
    assert score == pytest.approx(expected["return"], abs=1e-4)
    old, new = probe(EnvSource(name).changed(name)).layout, probe(source_for(name)).layout
    assert (old.images, old.masked) == (((3, 5, 3),), False)
    assert (new.images, new.masked) == (((5, 3, 3),), name == "DiscreteBoard-v0")


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.int32])
def test_half_bounded_actions_start_inside_their_bound(dtype):
    sides = [(5, np.inf), (-np.inf, -700), (-np.inf, np.inf), (0, 10)]
    decoded = [
        ActionDecoder(spaces.Box(*side, (1,), dtype)).decode(np.array([[-3.0], [0], [3]])) for side in sides
    ]
    assert np.squeeze(decoded).tolist() == [[5, 6, 9], [-704, -701, -700], [-3, 0, 3], [0, 5, 10]]


class Moved(gym.Wrapper):
    """`Strict` with its mask somewhere else."""

    def __init__(self, place):
        super().__init__(Strict())
        self.place = place
        if place == "observation":
            self.observation_space = spaces.Dict(x=spaces.Discrete(1), action_mask=spaces.MultiBinary(5))
        if place == "method":
            self.action_masks = lambda: [bool(legal) for legal in self.env.legal]

    def move(self, observation, *rest):
        mask = rest[-1]["action_mask"]
        if self.place == "observation":
            observation = {"x": observation, "action_mask": mask}
        return observation, *rest[:-1], {"action_masks": mask} if self.place == "plural" else {}

    def reset(self, **options):
        return self.move(*self.env.reset(**options))

    def step(self, action):
        return self.move(*self.env.step(action))


@pytest.mark.parametrize("place", ["observation", "method", "plural"])
@pytest.mark.parametrize("form", ["plain", "delayed", "batched"])
def test_masks_are_found_in_the_usual_places(place, form):
    single = partial(Moved, place)
    env = (lambda: gym.vector.SyncVectorEnv([single])) if form == "batched" else single
    source = source_for(env, wraps=["delay:2"] * (form == "delayed"))
    with closing(make_batch(source, probe(source), 1, 1, CPU)) as batch:
        step, legal = batch.reset([[0]]), []
        for _ in range(6):
            legal.append(step.mask.sum())
            step = batch.step(step.mask.int().argmax(-1, keepdim=True))
    assert legal == [4, 3, 2, 1, 4, 3]


class Restricted(gym.Wrapper):
    """Allows the first `count` of four actions, and says so in one of the usual places."""

    def __init__(self, env, place, count):
        super().__init__(env)
        self.place, self.legal = place, (np.arange(4) < count).astype(np.int8)
        if place == "observation":
            self.observation_space = spaces.Dict(x=spaces.Discrete(1), action_masks=spaces.MultiBinary(4))
        if place == "method":
            self.action_masks = lambda: self.legal

    def mark(self, observation, *rest):
        if self.place == "observation":
            observation = observation | {"action_masks": self.legal}
        return observation, *rest[:-1], rest[-1] | ({self.place: self.legal} if "mask" in self.place else {})

    def reset(self, **options):
        return self.mark(*self.env.reset(**options))

    def step(self, action):
        return self.mark(*self.env.step(action))


class Room(gym.Env):
    observation_space, action_space, doors = spaces.Dict(x=spaces.Discrete(1)), spaces.Discrete(4), 4

    def reset(self, *, seed=None, options=None):
        return {"x": 0}, {}

    def step(self, action):
        return {"x": 0}, 0, False, False, {}


def legal_counts(env, wraps=()):
    source = source_for(env, wraps=wraps)
    with closing(make_batch(source, probe(source), 1, 1, CPU)) as batch:
        return {int(batch.reset([[0]]).mask.sum()), int(batch.step(ZEROS).mask.sum())}


PLACES = ["action_mask", "action_masks", "method", "observation"]


@pytest.mark.parametrize("inner", PLACES)
@pytest.mark.parametrize("outer", PLACES)
def test_a_wrappers_mask_overrides_the_environments(inner, outer):
    def masked():
        return Restricted(Room(), inner, 3)

    stricter = partial(Restricted, place=outer, count=2)
    assert legal_counts(masked, [stricter]) == legal_counts(masked, [stricter, "flicker:1"]) == {2}
    assert legal_counts(lambda: stricter(masked())) == {2}
    assert legal_counts(lambda: gym.vector.SyncVectorEnv([lambda: stricter(masked())])) == {2}


def test_masks_of_a_batch_and_of_its_wrapper_all_hold():
    class Stricter(gym.vector.VectorWrapper):
        def action_masks(self):
            return np.array([[0, 1, 1, 1]])

    def slot():
        return Restricted(Restricted(Room(), "action_mask", 3), "method", 2)

    assert legal_counts(lambda: gym.vector.AsyncVectorEnv([slot])) == {2}
    assert legal_counts(lambda: gym.vector.SyncVectorEnv([slot]), [Stricter]) == {1}


@pytest.mark.parametrize("mode", [None, "sync", "async"])
def test_a_helper_that_is_named_like_a_mask_is_left_alone(mode):
    env = (lambda: gym.make_vec("Taxi-v4", 1, mode)) if mode else "Taxi-v4"
    assert max(legal_counts(env)) < 6


def test_a_wrapper_reaches_the_attributes_of_what_it_wraps():
    assert legal_counts(Room, [lambda env: Restricted(env, "method", env.doors - 1)]) == {3}


@pytest.mark.parametrize("planes", [(17, 9, 9), (119, 8, 8), (2, 3, 3), (17, 6, 7), (14, 10, 9), (8, 16, 64)])
def test_boards_are_read_in_either_order(planes):
    board = np.random.default_rng(0).random(planes, np.float32)
    for order, shown in (("first", board), ("last", np.moveaxis(board, 0, -1))):
        space = spaces.Box(0, 1, shown.shape)
        assert ObservationEncoder(space).images == (planes,)
        assert f"channels {order}" in ObservationEncoder(space).notes[0]
        assert np.array_equal(encoded(space, shown), board.ravel())


def full_grid():
    wrappers = pytest.importorskip("minigrid.wrappers")
    return wrappers.ImgObsWrapper(wrappers.FullyObsWrapper(gym.make("MiniGrid-Empty-5x5-v0")))


def views_while_turning(source):
    with closing(make_batch(source, probe(source), 1, 1, CPU)) as batch:
        batch.reset([[0]])
        return torch.cat([batch.step(ZEROS).observation[0].clone() for _ in range(4)])


def test_a_grid_arrives_by_its_declared_bounds_in_every_form():
    env = full_grid()
    env.reset(seed=0)
    codes = np.stack([env.step(0)[0].transpose(2, 0, 1).ravel() for _ in range(4)])
    planes = np.hstack([codes / 255, *(codes == code for code in range(1, 12))])
    for form in (full_grid, lambda: gym.vector.SyncVectorEnv([full_grid])):
        np.testing.assert_allclose(views_while_turning(source_for(form)), planes, atol=1e-6)
    stored = views_while_turning(replace(source_for(full_grid), reading=2))
    np.testing.assert_allclose(stored, np.minimum(codes / np.repeat([10, 5, 2], 25), 1), atol=1e-6)


def test_minigrids_codes_as_categories_are_few_and_keep_the_heading():
    pytest.importorskip("minigrid")
    views = views_while_turning(source_for(full_grid, wraps=["categories"]))
    assert views.unique(dim=0).shape == (4, 25 * (11 + 6 + 4))


@pytest.mark.parametrize(("reading", "brightest"), [(1, 7), (2, 1), (3, 7)])
def test_pixels_past_their_bounds_stay_as_they_are(reading, brightest):
    assert encoded(spaces.Box(0, 1, (3, 4, 4)), np.full((3, 4, 4), 7.0), reading).max() == brightest


def test_images_of_another_scale_are_other_spaces():
    narrow, wide = (spaces.Box(0, high, (5, 5, 3), np.uint8) for high in (10, 255))
    action = to_record(spaces.Discrete(2))
    assert describe([to_record(narrow), action]) != describe([to_record(wide), action])


@pytest.mark.parametrize("method", ["__init__", "reset"])
@pytest.mark.parametrize("isolated", [False, True])
def test_an_exit_from_inside_is_a_failure(method, isolated):
    quitter = type("Quitter", (Counter,), {method: lambda *_, **__: sys.exit(0)})
    source = source_for(quitter)
    with pytest.raises(EnvError, match=r"(?s)<Quitter>.*SystemExit: 0"):
        probe(EnvSource(**vars(source) | {"isolated": isolated}))


def returning(*result):
    methods = {"reset": lambda *_, **__: ([0], None), "step": lambda *_: ([1], *result)}
    with closing(batch_of(type("Loose", (Counter,), methods))) as batch:
        batch.reset([[0]])
        return [field.item() for field in batch.step(ZEROS)[:5]]


@pytest.mark.parametrize("kind", [int, float, np.uint8, np.atleast_1d, torch.tensor])
def test_loose_returns(kind):
    assert returning(kind(2), kind(0), kind(0), None) == [1, 1, 2, False, False]
    assert returning(kind(2), kind(0), kind(1), None) == [0, 1, 2, False, True]


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ((0, 0, 0, []), "info is a list"),
        ((0, "no", 0, {}), "terminated is 'no'"),
        ((0, 0, [0, 1], {}), "truncated is"),
    ],
)
def test_returns_that_make_no_sense_name_the_field(result, cause):
    with pytest.raises(EnvError, match=cause):
        returning(*result)


@pytest.mark.parametrize(
    ("traits", "cure"),
    [
        ({"metadata": {}}, "render_mode"),
        ({"render": lambda _: None}, "returned NoneType"),
        ({"render": lambda _: 1 / 0}, "ZeroDivisionError"),
        ({"mujoco_renderer": None}, "MUJOCO_GL"),
    ],
)
def test_no_pictures(traits, cure, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    blind = type("Blind", (Counter,), {"metadata": {"render_modes": ["rgb_array"]}} | traits)
    with pytest.raises(UsageError, match=f"^<Blind> gives no picture.*{cure}"):
        frame(make_rendering_env(source_for(blind)), "<Blind>")


def test_a_grey_float_picture_needs_no_render_mode():
    traits = {"metadata": {"render_modes": ["rgb_array"]}, "render": lambda _: np.ones((2, 5))}
    picture = frame(make_rendering_env(source_for(type("Grey", (Counter,), traits))), "")
    assert picture.shape == (2, 5, 3) and (picture == 255).all()


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("FrozenLake-v1", {"map_name": "9x9"}),
        ("CartPole-v1", {"max_episode_steps": "many"}),
        ("MountainCar-v0", {"goal_velocity": 0, "size": 1}),
        ("Pendulum-v1", {"g": "earth"}),
    ],
)
def test_a_wrong_value_gets_one_line(name, kwargs):
    with (
        pytest.raises(UsageError, match=r"^[^\n]*--env-kwargs[^\n]*$"),
        closing(batch_of(name, **kwargs)) as batch,
    ):
        batch.reset([[0]])
        batch.step(ZEROS)


@pytest.mark.parametrize("depth", [600, 100_000])
def test_deep_json_gets_a_short_line(depth):
    with pytest.raises(UsageError, match=r"^--env-kwargs.{,120}$"):
        parse_kwargs('{"a":' + "[" * depth + "]" * depth + "}")


def test_an_id_without_a_prefix_is_found_once_its_suite_is_imported(tmp_path, monkeypatch):
    source = "import gymnasium\ngymnasium.register('PongNoFrameskip-v4', 'tests.toys:Counter')"
    (tmp_path / "arcade.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(suites, "_SUITES", {"ALE/": ("arcade", "")})
    assert probe(source_for("PongNoFrameskip-v4")).layout.choices == (2,)
    del gym.registry["PongNoFrameskip-v4"]


def test_vast_spaces_are_refused():
    with pytest.raises(UsageError, match=r"stack:1024.*limit"):
        make_env(source_for("CartPole-v1", wraps=["stack:1024", "stack:32", "stack:1024"]))
    for space in (spaces.Box(0, 1, (2 * 10**6,)), spaces.Discrete(10**12), spaces.MultiBinary(2 * 10**7)):
        with pytest.raises(UsageError, match="limit"):
            ActionDecoder(space)


def test_ctrl_c_while_workers_start_is_not_lost():
    armed = [True]
    os.register_at_fork(after_in_parent=lambda: armed and armed.pop() and signal.raise_signal(signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            batch_of(Counter, 1, 3, workers=3)
    finally:
        signal.signal(signal.SIGINT, before)
    assert not multiprocessing.active_children()


HEADER = "discount: 0.9 values: reward states: 2 actions: 1 observations: 1\nO: * uniform\n"


@pytest.mark.parametrize(
    "body",
    [
        "T: 0 : 0 : 1 : 1.0\nT: 0 : 1 : 0 : 1\nR: 0 : 1 : * : * : -2",
        "T: 0 : 0 :\n0.0 1.0\nT: 0 : 1 : 1.0 0\nR: 0 : 1 : * : -2.0",
        "T: 0 : uniform\nT: 0 :\n0.0 1\n1 0\nR:0:1:*:*:-2",
    ],
)
def test_a_colon_may_precede_the_values(body):
    model = parse_pomdp(HEADER + body, "model")
    assert model.transition.tolist() == [[[0, 1], [1, 0]]] and model.reward.tolist() == [[0], [-2]]


@pytest.mark.parametrize("reward", ["-1e39", "3e38", "1e300"])
def test_rewards_that_would_overflow_are_refused(reward):
    with pytest.raises(UsageError, match=r"1e\+(30|100)"):
        tabular_task(parse_pomdp(f"{HEADER}T: 0 identity R: * : * : * : * {reward}", "model"))


@pytest.fixture
def compile_again(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def build():
        def double(number):
            return 2 * number

        compiled = compile_cache.compile_cached(partial(numba.cfunc, "int64(int64)"), double)
        assert compiled.ctypes(4) == 8
        return compiled.cache_hits

    return build


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:400] + b"\xff" * 8 + data[408:]])
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_mends_itself(compile_again, tmp_path, damage, suffix):
    assert [compile_again(), compile_again()] == [0, 1]
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert [compile_again(), compile_again()] == [0, 1]


def test_each_cpu_has_its_own_cache_files(compile_again, tmp_path, monkeypatch):
    compile_again()
    monkeypatch.setattr(compile_cache, "_CPU", "another")
    assert compile_again() == 0 and len(list(tmp_path.rglob("*.nbi"))) == 2


def test_a_cache_that_cannot_be_written_is_skipped(compile_again, monkeypatch):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))  # a full disk
    try:
        hits = [compile_again(), compile_again()]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])  # no folder is writable
    assert [*hits, compile_again()] == [0, 0, 0]
