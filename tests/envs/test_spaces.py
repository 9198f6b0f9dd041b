"""Observations in, actions and masks out, and spaces as stored data."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from lambda_discrepancy.envs.actions import ActionDecoder
from lambda_discrepancy.envs.contract import ContractError
from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.observations import ObservationEncoder
from lambda_discrepancy.envs.readings import LATEST, SECOND
from lambda_discrepancy.envs.space_records import from_record, to_record
from tests.toys import SPACES


def encode(space, observation):
    encoder = ObservationEncoder(space)
    out = np.full(encoder.size, np.nan, np.float32)
    encoder.write(observation, out)
    return out


@pytest.mark.parametrize("kind", ["offsets", "grids", "bits", "boxes", "scalars", "integers"])
def test_encoding_equals_gymnasiums_flatten(kind):
    space = spaces.Tuple([SPACES[kind][0], spaces.Discrete(2)], seed=0)
    for _ in range(20):
        observation = space.sample()
        np.testing.assert_allclose(encode(space, observation), spaces.flatten(space, observation), atol=1e-6)


def test_many_categories_equal_gymnasiums_flatten():
    space = spaces.MultiDiscrete([3] * 40, start=[-1] * 40, seed=0)
    observation = space.sample()
    np.testing.assert_array_equal(encode(space, observation), spaces.flatten(space, observation))


def test_blackjack_has_45_features():
    assert ObservationEncoder(gym.make("Blackjack-v1").observation_space).features == 45


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (spaces.Discrete(3, start=5), 4),
        (spaces.Discrete(3, start=5), 8),
        (spaces.Discrete(3), 1.5),
        (spaces.Discrete(3), np.nan),
        (spaces.MultiDiscrete([2, 2]), np.array([2, 0])),
        (spaces.MultiDiscrete([2, 2]), np.array([0, -1])),
        (spaces.MultiDiscrete([2] * 40), np.array([0] * 39 + [2])),
        (spaces.MultiBinary(2), np.array([0, 2])),
    ],
)
def test_values_outside_a_discrete_space_are_refused(space, value):
    with pytest.raises(ContractError, match="outside"):
        encode(space, value)


@pytest.mark.parametrize(
    ("shape", "planes"),
    [
        ((20, 30), (1, 20, 30)),
        ((20, 30, 3), (3, 20, 30)),
        ((4, 20, 30), (4, 20, 30)),
        ((2, 20, 30, 3), (6, 20, 30)),
    ],
)
def test_images_are_recognised(shape, planes):
    encoder = ObservationEncoder(spaces.Box(0, 255, shape, np.uint8))
    assert (encoder.features, encoder.images) == (0, (planes,))


def test_images_go_last_rescaled_and_channels_first_and_text_is_dropped():
    space = spaces.Dict(a=spaces.Box(0, 255, (5, 6, 3), np.uint8), b=spaces.Discrete(2), c=spaces.Text(4))
    image = np.zeros((5, 6, 3), np.uint8)
    image[1, 4, 2] = 51
    out = encode(space, {"a": image, "b": 1, "c": "hi"})
    assert out.nonzero()[0].tolist() == [1, 2 + 2 * 30 + 1 * 6 + 4]
    assert out.sum() == pytest.approx(1.2)
    assert ObservationEncoder(space).dropped == ["observation['c']"]


def test_a_small_grid_gets_a_plane_for_each_code():
    grid = np.full((3, 3, 2), -1, np.int8)
    grid[0, 1, 0], grid[2, 2, 1] = 0, 2
    planes = encode(spaces.Box(-1, 2, grid.shape, np.int8), grid).reshape(4, 2, 3, 3)
    assert planes[0][planes[0] > 0].tolist() == pytest.approx([1 / 3, 1])
    assert np.argwhere(planes[1:]).tolist() == [[0, 0, 0, 1], [2, 1, 2, 2]]


@pytest.mark.parametrize(
    ("space", "reading", "channels"),
    [
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), LATEST, 36),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), SECOND, 3),
        (spaces.Box(0, 1, (7, 7, 3), np.uint8), LATEST, 3),
        (spaces.Box(0, 255, (7, 7, 3), np.float32), LATEST, 3),
        (spaces.Box(0, 255, (17, 17, 3), np.uint8), LATEST, 3),
    ],
)
def test_pictures_binary_boards_and_stored_runs_get_none(space, reading, channels):
    assert ObservationEncoder(space, reading).images[0][0] == channels


def test_unusable_spaces_are_refused_by_name():
    with pytest.raises(UsageError, match=r"observation\[1\] is a Sequence"):
        ObservationEncoder(spaces.Tuple([spaces.Discrete(2), spaces.Sequence(spaces.Discrete(2))]))
    with pytest.raises(UsageError, match="1,000,000,000 numbers"):
        ObservationEncoder(spaces.Discrete(10**9))
    with pytest.raises(UsageError, match="action space is a Dict"):
        ActionDecoder(spaces.Dict(a=spaces.Discrete(2)))


@pytest.mark.parametrize(
    ("space", "flat", "wanted"),
    [
        (spaces.Discrete(3, start=-1), [0], -1),
        (SPACES["grids"][1], [1, 2, 0, 1], [[2, 2], [-2, 6]]),
        (spaces.Box(2, 6, (3,)), [-0.5, 1.0, 7.0], [3, 6, 6]),
        (spaces.Box(0, np.inf, (2,)), [-3.0, 30.0], [0, 31]),
        (spaces.Box(0, 4, (2,), np.int64), [0.3, -0.2], [3, 2]),
    ],
)
def test_actions_by_hand(space, flat, wanted):
    (action,) = ActionDecoder(space).decode(np.array([flat]))
    assert np.array_equal(action, wanted) and space.contains(action)


@pytest.mark.parametrize(
    ("space", "mask", "wanted"),
    [
        (spaces.Discrete(3), [True, False, True], [1, 0, 1]),
        (spaces.MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 1, 0])), [0, 1, 1, 1, 0]),
        (spaces.MultiDiscrete([2, 3]), np.array([0.0, 1, 1, 1, 0]), [0, 1, 1, 1, 0]),
        (spaces.MultiBinary(3), np.int8([0, 1, 2]), [1, 0, 0, 1, 1, 1]),
    ],
)
def test_masks_in_each_usual_form(space, mask, wanted):
    out = np.zeros(len(wanted), bool)
    ActionDecoder(space).write_mask(mask, out)
    assert out.tolist() == wanted


@pytest.mark.parametrize(
    ("mask", "cause"), [([1, 1, 0, 0, 0], "empty"), ([1, 1], "2 entries"), ([0, -np.inf, 0, 0, 0], "0 and 1")]
)
def test_bad_masks(mask, cause):
    with pytest.raises(ContractError, match=cause):
        ActionDecoder(spaces.MultiDiscrete([2, 3])).write_mask(mask, np.zeros(5, bool))


@pytest.mark.parametrize("kind", [kind for kind in SPACES if kind != "nested"])
def test_records_give_the_space_back(kind):
    space = spaces.Dict(both=spaces.Tuple(SPACES[kind]), cart=gym.make("CartPole-v1").observation_space)
    assert from_record(to_record(space)) == space
