"""Traces and the window, as the agent meets them in a rollout."""

import pytest
import torch
from torch.testing import assert_close

from lambda_discrepancy.agent.algorithm import rollout
from lambda_discrepancy.agent.kernels import REFERENCE
from lambda_discrepancy.agent.models import history
from lambda_discrepancy.agent.models.history import SPAN, Traces, TraceScale, Widths
from lambda_discrepancy.agent.models.network import Network
from lambda_discrepancy.agent.settings.chain import make_config
from lambda_discrepancy.envs.layout import Layout
from tests.agent.drift import drifting
from tests.support import BARE, RAW, collect, cpu_kernels, replayed, trainer_for
from tests.toys import toy


def widths_for(layout, **settings):
    return Widths.of(make_config({"env": "any", **settings}), layout)


def test_traces_by_hand():
    traces = Traces(widths_for(Layout(2, choices=(2,)), traces=[0.5, 1]), [0.5, 1.0])
    kept = torch.zeros(1, 1, 22)
    for seen, previous in ([4.0, 2.0], [1.0, 0.0]), ([1.0, 3.0], [0.0, 1.0]):
        kept = traces(kept, torch.tensor([[seen]]), torch.tensor([[previous]]))
    # What was seen, what was done, what was seen after each of the two actions and at first, and the steps.
    fading, whole = kept.view(2, 11).tolist()
    assert fading == [3, 4, 0.5, 1, 2, 1, 1, 3, 2, 1, 1.5]
    assert whole == [5, 5, 1, 1, 4, 2, 1, 3, 4, 2, 2]


def test_traces_are_squashed_and_standardised():
    scale, traces = TraceScale(1, 1), torch.tensor([1.0, 3.0]).expm1().view(1, 2, 1)
    scale.observe(traces)
    assert_close(scale(traces).flatten(), torch.tensor([-1, 1]) / 1.01**0.5, atol=1e-3, rtol=0)


def test_both_cross_rollouts_and_are_cleared_where_an_episode_starts():
    settings = {"env_kwargs": {"length": 5}, "previous_action": False, "num_envs": 1, **RAW}
    settings |= {"traces": [0.5], "window": 2, "filters": 0, "history_gain": 0.5}
    trainer = trainer_for(toy("Counter"), "reference", **settings)
    collect(trainer)
    decisions = collect(trainer).decisions
    assert decisions.inputs[0, :4, 0, 0].tolist() == [3, 4, 0, 1]
    assert decisions.history[0, :4, 0, 0].tolist() == [3 + 2 / 2 + 1 / 4, 4 + 3 / 2 + 2 / 4 + 1 / 8, 0, 1]
    assert decisions.inputs[0, :4, 0, -2:].tolist() == [[1, 0.5], [1.5, 1], [0, 0], [0, 0]]


def test_a_replayed_member_trains_as_it_does_alone_in_plain_torch():
    wide = Layout(300, choices=(5,))  # so that each member has projections of its own
    settings = {"traces": [0.5, 0.9], "window": 2, "aux": ["feed:0.5"]}
    pair, alone = (
        drifting(wide, cpu_kernels(), **settings),
        drifting(wide, REFERENCE, seed=1, seeds=1, **settings),
    )
    alone.batch.position.copy_(pair.batch.position[1:])
    alone.collector.restart([[0] * 5])
    for trainer in (pair, alone) * 2:
        trainer.update()
    assert replayed(pair) == (True, True)
    assert_close(pair.optimizer.weights[1], alone.optimizer.weights[0], atol=1e-4, rtol=0)


def test_with_a_shortcut_history_counts_for_nothing_at_first_and_then_passes_the_core():
    trainer = trainer_for("tmaze_2", "reference", traces=[1], window=2, filters=0, shortcut=True)
    network, decisions = trainer.network, collect(trainer).decisions
    assert torch.equal(decisions.outputs[..., 8:], decisions.inputs[..., 9:])

    def logits(inputs):
        outputs, _ = network.unroll(inputs, None, trainer.collector.rollout.first, inputs[..., 0] > 99)
        return network.policy(outputs.flatten(1, 2))[0]

    seen = decisions.inputs.clone()
    other = torch.cat([seen[..., :9], seen[..., 9:] + 1], -1)
    assert torch.equal(logits(seen), logits(other))
    trainer.update()
    assert not torch.allclose(logits(seen), logits(other))


def network_for(layout, **settings):
    return Network(make_config({"env": "any", "traces": [1], **settings}), layout, [0])


def traces_after(network, observations):
    """Of one episode's `[T, D]` observations."""
    carry = network.first_carry(1)
    for observation in observations:
        _, history = network.sense(observation.view(1, 1, -1), carry)
        carry = carry._replace(history=history, starts=torch.zeros_like(carry.starts))
    return history[0, 0, : network.traces.size]


def test_traces_sum_centred_numbers_and_count_binary_ones():
    network = network_for(Layout(5, choices=(2,)), previous_action=False)
    # Far from zero, of any two values, rarely 1, rarely 0, and constant.
    seen = torch.tensor([[99.0, 0, 0, 1, 7], [101, 4, 0, 1, 7]]).repeat(10, 1)
    seen[0, 2:4] = torch.tensor([1, 0])
    network.observe(seen[None])
    episode = torch.tensor([[101.0, 0, 1, 1, 7], [100, 0, 1, 0, 7], [100, 1, 0, 1, 8]])
    assert_close(traces_after(network, episode), torch.tensor([1, -2.5, 2, -1, 0, 1, -1, 1, 0, 0, 3]))


def test_a_trace_is_a_plain_sum_up_to_its_span_and_then_grows_no_more():
    network = network_for(Layout(2, choices=(2,)), previous_action=False, window=0, **RAW)
    seen = torch.tensor([[0.0, 1]]).repeat(SPAN + 100, 1)
    seen[0, 0] = 1
    assert traces_after(network, seen[:SPAN]).tolist() == [1, SPAN, 1, 1, SPAN]
    faded = (1 - 1 / SPAN) ** 100
    assert_close(traces_after(network, seen), torch.tensor([faded, SPAN, faded, faded, SPAN]))


def test_in_endless_episodes_the_environments_take_turns_to_restart_their_traces(monkeypatch):
    for module in (history, rollout):
        monkeypatch.setattr(module, "SPAN", 8)
    trainer = trainer_for(toy("Counter"), "reference", env_kwargs={"length": 999}, traces=[1], window=0)
    counts = torch.cat([collect(trainer).decisions.history[0, :, :, -1].clone() for _ in range(8)])
    # Once in two spans, and never in an episode's first two.
    restarts = [(each == 1).nonzero().flatten().tolist() for each in counts.T]
    assert restarts == [[0, 16, 32, 48]] * 2 + [[0, 24, 40, 56]] * 2
    assert counts.max() == 8


@pytest.mark.parametrize(
    "layout", [Layout(0, choices=(18,), images=((3, 84, 84),)), Layout(2000, choices=(4,))]
)
def test_the_history_of_a_wide_observation_is_small(layout):
    def megabytes(network):
        return sum(each.nbytes for each in network.state_dict().values()) / 1e6

    whole, bare = network_for(layout), network_for(layout, **BARE)
    assert 0 < whole.shortcut < 500 and whole.history_size < 1500
    assert megabytes(whole) - megabytes(bare) < 2


@pytest.mark.parametrize("shape", [(3, 84, 84), (1, 84, 84), (3, 60, 80)])
def test_the_history_looks_at_every_column_of_an_image(shape):
    network = network_for(Layout(0, choices=(2,), images=(shape,)))
    columns = torch.arange(shape[2]).expand(shape).flatten()
    assert len(columns[:: network.widths.pixel_stride].unique()) == shape[2]
