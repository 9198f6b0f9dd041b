"""The learnt averages over the window."""

import pytest
import torch
from torch.testing import assert_close

from lambda_discrepancy.agent.models.filters import ChangeScale
from lambda_discrepancy.envs.layout import Layout
from tests.agent.models.test_history import network_for, widths_for
from tests.support import RAW, collect, trainer_for
from tests.toys import toy


def test_a_filter_averages_observations_and_actions_by_its_weights_on_the_lags():
    filters = network_for(Layout(1, choices=(2,)), window=2, filters=2).filters
    weights = torch.tensor([[0.5, 1e-9], [0.25, 1e-9], [0.25, 1.0]])
    filters.logits.data[0] = weights.log() / 5
    recent = torch.zeros(1, 1, 9)
    for seen, previous in (9.0, [1.0, 0.0]), (8.0, [0.0, 1.0]), (4.0, [1.0, 0.0]), (2.0, [1.0, 0.0]):
        recent = filters.push(recent, torch.tensor([[[seen]]]), torch.tensor([[previous]]))
    # Observations enter at half their size.
    assert_close(filters(recent).view(3, 2), torch.tensor([[(1 + 1 + 2) / 2, 8 / 2], [0.75, 0], [0.25, 1]]))


def test_the_window_crosses_rollouts_and_holds_nothing_of_an_earlier_episode():
    settings = {"env_kwargs": {"length": 5}, "previous_action": False, "num_envs": 1, "traces": (), **RAW}
    trainer = trainer_for(toy("Counter"), "reference", window=2, **settings)
    collect(trainer)
    decisions = collect(trainer).decisions
    assert decisions.history[0, :4, 0].tolist() == [[3, 2, 1], [4, 3, 2], [0, 0, 0], [1, 0, 0]]
    assert_close(decisions.inputs[0, :4, 0, -1], torch.tensor([0.5, 0.5, 0, 0.5]), atol=1e-3, rtol=0)


def test_a_small_change_is_scaled_by_its_own_deviation():
    scale, changes = ChangeScale(1, 1), torch.tensor([-0.1, 0.1]).view(1, 2, 1)
    scale.update(changes)
    assert_close(scale(changes).flatten(), torch.tensor([-0.5, 0.5]), atol=0.01, rtol=0)


def test_at_first_every_lag_has_weight_and_the_filters_reach_ever_further():
    logits = network_for(Layout(3, choices=(2,))).filters.logits[0]
    weights = (5 * logits).softmax(0)
    reach = (weights * torch.arange(128)[:, None]).sum(0)
    assert weights.min() > 1e-6 and weights[0, 0] > 0.8
    assert (reach[2:].diff() > 0).all() and reach[-1] > 64


@pytest.mark.parametrize(
    ("layout", "settings", "channels", "steps"),
    [
        (Layout(4, choices=(4,)), {}, 8, 128),
        (Layout(4, choices=(100,)), {}, 4, 128),
        (Layout(26, continuous=6), {}, 32, 64),
        (Layout(26, continuous=6), {"window": 300}, 32, 301),
        (Layout(4, choices=(4,)), {"filters": 0}, 4, 16),
        (Layout(4, choices=(4,)), {"window": 0}, 4, 0),
    ],
)
def test_the_size_of_the_window(layout, settings, channels, steps):
    widths = widths_for(layout, **settings)
    assert (widths.channels, widths.window) == (channels, steps)
