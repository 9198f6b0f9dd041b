import copy

import pytest
import torch

from tests.agent.kernels.problems import (
    assert_identical,
    assert_near,
    scan_in_float64,
    scan_problem,
    states_and_gradients,
)

# One size for the resident CUDA kernels and one for the wide ones; neither fills the CPU's vectors.
each_family = pytest.mark.parametrize("hidden", [19, 130])


def test_equals_torchs_own_cell(backend):
    problem = scan_problem(1, 6, 3, 5)
    inputs, state, weight, bias, starts = (tensor[0] for tensor in problem.values())
    expected = []
    for projected, start in zip(inputs, starts, strict=True):
        biases = torch.zeros(15), torch.cat([torch.zeros(10), bias])
        state = torch.gru_cell(projected, state * ~start[:, None], torch.eye(15), weight.T, *biases)
        expected.append(state)
    assert_near(backend.gru_scan(*problem.values()), [torch.stack(expected).double()])


@pytest.mark.parametrize(
    "sizes",
    [
        (1, 1, 1, 1),
        (3, 7, 2, 3),
        (2, 128, 1, 32),
        (2, 9, 7, 33),
        (1, 5, 13, 64),
        (2, 6, 3, 65),
        (2, 1, 4, 128),
        (1, 32, 2, 128),
        (2, 3, 5, 129),
        (1, 4, 9, 256),
        (1, 1, 4, 512),
        (2, 2, 530, 16),  # more sequences than the CPU has slots, or the GPU blocks
    ],
    ids=str,
)
def test_states_and_gradients_equal_the_reference_in_float64(compiled, sizes):
    problem = scan_problem(*sizes)
    results = states_and_gradients(compiled.gru_scan, problem)
    assert_near(results, scan_in_float64(problem))
    with torch.no_grad():
        assert_identical([compiled.gru_scan(*problem.values())], results[:1])


@each_family
@pytest.mark.parametrize("resets", [[], [0], [3], [0, 1, 2, 3]], ids=str)
def test_resets_at_the_edges(compiled, hidden, resets):
    problem = scan_problem(2, 4, 2, hidden)
    problem["starts"][:] = False
    problem["starts"][:, resets] = True
    assert_near(states_and_gradients(compiled.gru_scan, problem), scan_in_float64(problem))


@each_family
@pytest.mark.parametrize("name", ["inputs", "first", "weight", "bias"])
def test_a_nan_spreads_as_in_the_reference_and_stays_in_its_member(compiled, hidden, name):
    problem = scan_problem(2, 4, 2, hidden)
    problem["starts"][:] = False
    problem["starts"][:, 2] = True
    clean = states_and_gradients(compiled.gru_scan, problem)
    problem[name][0].view(-1)[1] = torch.nan
    results = states_and_gradients(compiled.gru_scan, problem)
    assert results[0][0].isnan().any()
    assert_near(results, scan_in_float64(problem))
    assert_identical([result[1] for result in results], [result[1] for result in clean])


@each_family
def test_a_reset_wipes_even_a_nan(backend, hidden):
    problem = scan_problem(1, 2, 2, hidden)
    problem["starts"][:, 0] = True
    clean = states_and_gradients(backend.gru_scan, problem)
    problem["first"][:] = torch.nan
    assert_identical(states_and_gradients(backend.gru_scan, problem), clean)
    assert not clean[2].any()


@each_family
def test_a_member_alone_gives_the_same_bits(compiled, hidden):
    problem = scan_problem(3, 4, 2, hidden)
    together = states_and_gradients(compiled.gru_scan, problem)
    alone = states_and_gradients(compiled.gru_scan, {name: tensor[1:2] for name, tensor in problem.items()})
    # The last two gradients come from torch's own sums, which may round by batch size.
    assert_identical(alone[:3], [result[1:2] for result in together[:3]])
    assert_near(alone[3:], [result[1:2].double() for result in together[3:]])


def test_a_network_that_holds_the_scan_can_be_copied(compiled):
    problem = scan_problem(1, 2, 2, 4)
    scan = copy.deepcopy(compiled.kernel("gru_scan"))
    states = scan(*(tensor.to(compiled.device) for tensor in problem.values()))
    assert_near([states], scan_in_float64(problem)[:1])


def test_strided_inputs_and_gradients(compiled):
    problem = scan_problem(2, 5, 3, 6)
    problem = {name: tensor.mT.contiguous().mT for name, tensor in problem.items()}
    assert_near(states_and_gradients(compiled.gru_scan, problem), scan_in_float64(problem))


def test_the_gates_are_accurate_and_saturate_exactly(compiled):
    extremes = torch.tensor([-torch.inf, -1e30, -200, 200, 1e30, torch.inf])
    x = torch.cat([torch.linspace(-20, 20, 20_000), torch.logspace(-30, 0, 474), extremes]).view(1, 1, -1, 32)
    zero, starts = torch.zeros_like(x), torch.zeros(x.shape[:3], dtype=torch.bool)
    fixed = zero[0] + 1, torch.zeros(1, 32, 96), torch.zeros(1, 32), starts
    # With the update gate shut h' = tanh(a_n); with n = 0 and h = 1, h' = σ(a_z).
    tanh = compiled.gru_scan(torch.cat([zero, zero - 200, x], -1), *fixed)
    sigmoid = compiled.gru_scan(torch.cat([zero, x, zero], -1), *fixed)
    torch.testing.assert_close(tanh.double(), x.double().tanh(), rtol=5e-7, atol=0)
    torch.testing.assert_close(sigmoid.double(), x.double().sigmoid(), rtol=0, atol=2.5e-7)
    assert tanh.abs().max() == 1
    assert tanh.flatten()[-6:].tolist() == [-1, -1, -1, 1, 1, 1]
    assert sigmoid.flatten()[-6:].tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("inputs", lambda tensor: tensor[..., 1:]),
        ("inputs", lambda tensor: tensor[:, :0]),
        ("first", torch.Tensor.double),
        ("weight", lambda tensor: tensor.mT),
        ("bias", lambda tensor: tensor[:1]),
        ("starts", torch.Tensor.long),
    ],
)
def test_a_wrong_type_or_shape_is_refused_by_name(compiled, name, spoil):
    problem = scan_problem(2, 3, 4, 5)
    problem[name] = spoil(problem[name])
    with pytest.raises(ValueError, match=f"^{name} must be"):
        compiled.gru_scan(*problem.values())
