import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env, data_equivalence

from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.wrappers import WRAP_HELP, Delay, KeepEntries, apply_wraps
from tests.envs.wrappers.scripted import SPACES, ReusingCounter, Sampler, watch

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # check_env's advice on wrapped environments

WITHOUT_INDICES = ("discrete", "dict")
EVERY_KIND = ["keep:0,2", "hide:1", "positions", "velocities", "noise:0.1", "flicker:0.5", "delay:2"]
EVERY_KIND += ["stack:4", "limit:200"]
CASES = [(name, spec) for name in SPACES for spec in ["flicker:0.5", "delay:2", "stack:3"]]
CASES += [(name, "noise:3") for name in ["box", "integers", "image", "tuple", "dict"]]
CASES += [(name, spec) for name in SPACES for spec in ["keep:1,0", "hide:0"] if name not in WITHOUT_INDICES]
CASES += [("dict", "keep:c,b"), ("dict", "hide:c")]


def test_categories_change_the_space_alone():
    codes = spaces.Box(np.array([-1, 2]), np.array([1, 3]), dtype=np.int8)
    space = spaces.Dict(codes=codes, level=spaces.Box(0, 1))
    env = apply_wraps(Sampler(space), ["categories"])
    assert env.observation_space["codes"] == spaces.MultiDiscrete([3, 2], start=[-1, 2])
    assert data_equivalence(watch(env, 5), watch(Sampler(space), 5))
    for refused in spaces.Box(0, 1), spaces.Box(0, 2**40, dtype=np.int64):
        with pytest.raises(UsageError, match="categories"):
            apply_wraps(Sampler(refused), ["categories"])


@pytest.mark.parametrize(("name", "spec"), CASES)
def test_spaces_are_right(name, spec):
    env = apply_wraps(Sampler(SPACES[name]), [spec])
    check_env(env, skip_render_check=True)
    assert all(observation in env.observation_space for observation in watch(env, 12))


@pytest.mark.parametrize("spec", EVERY_KIND)
def test_rebuilds_from_its_recorded_arguments_and_from_a_pickle(spec):
    env = apply_wraps(gymnasium.make("CartPole-v1"), [spec])
    check_env(env, skip_render_check=True)
    for twin in gymnasium.make(EnvSpec.from_json(env.spec.to_json())), pickle.loads(pickle.dumps(env)):
        assert data_equivalence(watch(twin, 5), watch(env, 5))
    assert spec.partition(":")[0] in WRAP_HELP


@pytest.mark.parametrize(
    ("specs", "expected"),
    [
        (["keep:1,0"], [[10, 1], [20, 2], [30, 3]]),
        (["hide:0"], [[10], [20], [30]]),
        ([" Keep : 0-1 "], [[1, 10], [2, 20], [3, 30]]),
        (["noise:0"], [[1, 10], [2, 20], [3, 30]]),
        (["flicker:0"], [[1, 10], [2, 20], [3, 30]]),
        (["flicker:1"], [[0, 0], [0, 0], [0, 0]]),
        (["delay:1"], [[0, 0], [1, 10], [2, 20]]),
        (["stack:2"], [[[1, 10], [1, 10]], [[1, 10], [2, 20]], [[2, 20], [3, 30]]]),
        (["stack:2", "keep:0,2"], [[1, 1], [1, 2], [2, 3]]),
    ],
)
def test_values_on_an_environment_that_reuses_its_array(specs, expected):
    env = apply_wraps(ReusingCounter(), specs)
    for _ in range(2):  # Nothing is left over from the episode before.
        assert np.array(watch(env, 2)).tolist() == expected


def test_the_mask_and_the_reward_are_never_delayed():
    env = apply_wraps(ReusingCounter(), ["delay:1", "flicker:0.5", "noise:1", "stack:2", "keep:0", "limit:3"])
    assert env.reset(seed=0)[1]["action_mask"].tolist() == [0, 1]
    steps = [env.step(0) for _ in range(3)]
    assert [step[4]["action_mask"].tolist() for step in steps] == [[1, 0], [0, 1], [1, 0]]
    assert [step[1:4] for step in steps] == [(1, False, False), (1, False, False), (1, False, True)]


def test_chosen_parts_keep_their_bounds_and_order():
    def space_after(name, spec):
        return apply_wraps(Sampler(SPACES[name]), [spec]).observation_space

    assert space_after("box", "keep:2,0").high.tolist() == [4, 2]
    assert space_after("multi_discrete", "hide:1") == spaces.MultiDiscrete([2, 4], start=[5, -1])
    assert space_after("tuple", "hide:1") == spaces.Tuple([spaces.Discrete(4)])
    assert list(space_after("dict", "hide:c").spaces) == ["b", "a"]
    assert list(space_after("dict", "flicker:0.5").spaces) == ["b", "a", "c"]


def test_a_blank_category_is_a_new_one():
    assert watch(apply_wraps(Sampler(SPACES["discrete"]), ["flicker:1"]), 1) == [2, 2]
    assert watch(apply_wraps(Sampler(SPACES["multi_discrete"]), ["delay:1"]), 0)[0].tolist() == [7, 3, 3]
    assert watch(apply_wraps(Sampler(SPACES["narrow"]), ["delay:1"]), 0)[0].tolist() == [255, 3]


def test_stacked_wrappers_draw_independently_at_the_stated_rates():
    truth = np.array(watch(apply_wraps(ReusingCounter(), ["keep:0"]), 4000))
    noise = np.array(watch(apply_wraps(ReusingCounter(), ["keep:0", "noise:3", "noise:4"]), 4000)) - truth
    assert noise.mean() == pytest.approx(0, abs=0.3)
    assert noise.std() == pytest.approx(5, abs=0.2)  # One stream for both would give 7.
    frames = np.array(watch(apply_wraps(ReusingCounter(), ["flicker:0.2", "flicker:0.5"]), 4000))
    assert (frames[:, 0] == 0).mean() == pytest.approx(1 - 0.8 * 0.5, abs=0.03)


def test_noise_leaves_categories_alone_and_images_do_not_wrap_around():
    env = apply_wraps(Sampler(SPACES["tuple"]), ["noise:1"])
    category, numbers = env.reset(seed=0)[0]
    assert category == env.unwrapped.shown[0]
    assert (numbers != env.unwrapped.shown[1]).all()
    image = watch(apply_wraps(Sampler(spaces.Box(255, 255, (20, 20), np.uint8)), ["noise:5"]), 0)[0]
    assert 225 < image.min() < 255


@pytest.mark.parametrize("spec", ["noise:1", "flicker:0.5"])
def test_the_stream_follows_the_seed_and_spares_the_environments(spec):
    env = apply_wraps(ReusingCounter(), [spec])
    first = watch(env, 30, seed=1)
    assert not np.array_equal(first, watch(env, 30, seed=None))
    assert not np.array_equal(first, watch(env, 30, seed=2))
    assert np.array_equal(first, watch(env, 30, seed=1))
    wrapped = apply_wraps(Sampler(SPACES["box"]), [spec])
    watch(wrapped, 9)
    assert np.array_equal(wrapped.unwrapped.shown, watch(Sampler(SPACES["box"]), 9)[-1])


def test_the_stream_is_not_a_copy_of_the_environments():
    env = apply_wraps(Sampler(spaces.Box(0, 0, (8,), np.float64)), ["noise:1"])
    assert not np.isin(env.reset(seed=3)[0], np.random.default_rng(3).normal(size=100)).any()


@pytest.mark.parametrize(
    ("name", "specs", "message"),
    [
        ("CartPole-v1", ["fliker:0.5"], "did you mean flicker:0.5"),
        ("CartPole-v1", ["noise=0.1"], "did you mean noise:0.1"),
        ("CartPole-v1", ["my_module:MyWrapper"], "no such wrapper"),
        ("CartPole-v1", [""], "the choices are"),
        ("CartPole-v1", ["noise"], "needs a value; write it like noise:0.1"),
        ("CartPole-v1", ["positions:1"], "takes no value"),
        ("CartPole-v1", ["noise:much"], "not a number"),
        ("CartPole-v1", ["noise:nan"], "finite"),
        ("CartPole-v1", ["noise:-1"], "at least 0"),
        ("CartPole-v1", ["flicker:50"], "from 0 to 1"),
        ("CartPole-v1", ["delay:1.5"], "whole number"),
        ("CartPole-v1", ["stack:0"], "from 1 to 1,024"),
        ("CartPole-v1", ["stack:1000000000"], "from 1 to 1,024"),
        ("CartPole-v1", ["limit:501"], "already end after 500"),
        ("CartPole-v1", ["keep:4"], "no entry 4; choose from 0 to 3"),
        ("CartPole-v1", ["keep:0-99999999999999"], "choose from 0 to 3"),
        ("CartPole-v1", ["keep:-1"], "index from 0"),
        ("CartPole-v1", ["keep:2-1"], "nor a range"),
        ("CartPole-v1", ["hide:1,1"], "twice"),
        ("CartPole-v1", ["hide:0-3"], "no entry would be left"),
        ("CartPole-v1", ["stack:2", "positions"], "put this wrapper before it"),
        ("FrozenLake-v1", ["keep:0"], "no entries to choose from"),
        ("FrozenLake-v1", ["positions"], "not for FrozenLake-v1"),
        ("Blackjack-v1", ["noise:1"], "flicker:P works on categories"),
    ],
)
def test_a_bad_spec_gets_its_cause_and_cure(name, specs, message):
    with pytest.raises(UsageError, match=message) as refusal:
        apply_wraps(gymnasium.make(name), specs)
    assert repr(specs[-1]) in str(refusal.value)


@pytest.mark.parametrize("spec", ["flicker:0.5", "delay:1", "stack:2"])
def test_text_must_be_removed_first(spec):
    space = spaces.Dict(view=spaces.Discrete(3), mission=spaces.Text(5))
    with pytest.raises(UsageError, match="remove it first"):
        apply_wraps(Sampler(space), [spec])
    with pytest.raises(UsageError, match="choose from view, mission"):
        apply_wraps(Sampler(space), ["hide:mision"])
    assert list(apply_wraps(Sampler(space), ["hide:mission", spec]).reset(seed=0)[0]) == ["view"]


def test_the_classes_check_their_own_arguments():
    assert watch(KeepEntries(ReusingCounter(), np.array([1])), 0)[0].tolist() == [10]
    with pytest.raises(UsageError, match="no entry"):
        KeepEntries(ReusingCounter(), [False, True])
    with pytest.raises(UsageError, match="whole number"):
        Delay(ReusingCounter(), -1)
