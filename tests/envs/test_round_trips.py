"""Properties that hold for spaces of any nesting, bounds, offset and type."""

import json

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import given, settings
from hypothesis import strategies as st

from lambda_discrepancy.envs.actions import ActionDecoder
from lambda_discrepancy.envs.observations import ObservationEncoder
from lambda_discrepancy.envs.space_records import from_record, to_record
from lambda_discrepancy.envs.tensors import TensorDecoder, TensorEncoder

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
sides = st.integers(1, 4)
shapes = st.tuples(sides) | st.tuples(sides, sides)


@st.composite
def boxes(draw):
    shape, rng = draw(shapes | st.just(())), np.random.default_rng(draw(st.integers(0, 99)))
    dtype = np.dtype(draw(st.sampled_from(["float16", "float32", "float64", "uint8", "int16", "int64"])))
    low = rng.integers(0 if dtype.kind == "u" else -100, 100, shape)
    high = low + rng.integers(0, 100, shape)
    if dtype.kind == "f":
        low, high = (
            np.where(rng.random(shape) < 0.3, -np.inf, low),
            np.where(rng.random(shape) < 0.3, np.inf, high),
        )
    return spaces.Box(np.asarray(low, dtype), np.asarray(high, dtype), shape, dtype)


@st.composite
def grids(draw):
    shape, rng = draw(shapes), np.random.default_rng(draw(st.integers(0, 99)))
    dtype = draw(st.sampled_from([np.int8, np.int32, np.int64]))
    return spaces.MultiDiscrete(rng.integers(1, 6, shape), dtype, start=rng.integers(-9, 9, shape))


def nested(leaves):
    def branches(parts):
        keyed = st.dictionaries(st.sampled_from("abcd"), parts, min_size=1).map(spaces.Dict)
        return keyed | st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)

    return st.recursive(leaves, branches, max_leaves=5)


categories = st.builds(spaces.Discrete, st.integers(1, 6), start=st.integers(-(10**6), 10**6))
flat = categories | boxes() | grids() | shapes.map(spaces.MultiBinary)
images = st.lists(st.integers(3, 6), min_size=3, max_size=4).map(
    lambda shape: spaces.Box(0, 200, shape, np.uint8)
)


def stored(space):
    return from_record(json.loads(json.dumps(to_record(space))))


def encode(space, values):
    encoder = ObservationEncoder(space)
    rows = np.zeros((len(values), encoder.size), np.float32)
    for value, row in zip(values, rows, strict=True):
        encoder.write(value, row)
    return rows


@quick
@given(nested(flat))
def test_observations_are_gymnasiums_flat_vectors(space):
    space.seed(0)
    value = space.sample()
    np.testing.assert_allclose(encode(space, [value])[0], spaces.flatten(space, value), rtol=1e-6)


@quick
@given(nested(flat | images))
def test_a_record_and_a_batch_of_tensors_encode_alike(space):
    space.seed(0)
    values, copy = [space.sample() for _ in range(3)], stored(space)
    assert copy == space and ObservationEncoder(copy).description == ObservationEncoder(space).description
    expected, batch = encode(space, values), concatenate(space, values, create_empty_array(space, 3))
    np.testing.assert_array_equal(encode(copy, values), expected)
    np.testing.assert_allclose(TensorEncoder(ObservationEncoder(copy))(batch), expected, rtol=1e-6)


@quick
@given(flat)
def test_actions_lie_in_their_space_in_every_form(space):
    decoder, rng = ActionDecoder(space), np.random.default_rng(0)
    if decoder.continuous:
        chosen = rng.normal(0, 2, (4, decoder.continuous)).astype(np.float32)
    else:
        chosen = rng.integers(decoder.choices, size=(4, len(decoder.choices)))
    actions = decoder.decode(chosen)
    assert all(map(space.contains, actions))
    np.testing.assert_array_equal(ActionDecoder(stored(space)).decode(chosen), actions)
    np.testing.assert_allclose(TensorDecoder(decoder)(torch.from_numpy(chosen)), actions, rtol=1e-3)
    if not decoder.continuous:
        np.testing.assert_array_equal(np.reshape(actions, (4, -1)) - decoder.starts, chosen)
