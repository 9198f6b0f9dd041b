"""Traces and the window, as the agent meets them in a rollout."""

import torch
from torch.testing import assert_close

from lambda_discrepancy.agent.kernels import REFERENCE
from lambda_discrepancy.agent.models.history import Traces, TraceScale, Widths
from lambda_discrepancy.envs.layout import Layout
from tests.agent.drift import drifting
from tests.support import RAW, collect, cpu_kernels, replayed, trainer_for
from tests.toys import toy


def test_traces_by_hand():
    traces, kept = Traces(Widths(1, 2, 2, 2, 2, 2, raw=False), [0.5, 1.0]), torch.zeros(1, 1, 18)
    for seen, previous in ([4.0, 2.0], [1.0, 0.0]), ([1.0, 3.0], [0.0, 1.0]):
        kept = traces(kept, torch.tensor([[seen]]), torch.tensor([[previous]]))
    # What was seen, what was done, what was seen after each of the two actions, and the steps.
    assert kept.view(2, 9).tolist() == [[3, 4, 0.5, 1, 2, 1, 1, 3, 1.5], [5, 5, 1, 1, 4, 2, 1, 3, 2]]


def test_traces_are_squashed_and_standardised():
    scale, traces = TraceScale(1, 1), torch.tensor([1.0, 3.0]).expm1().view(1, 2, 1)
    scale.observe(traces)
    assert_close(scale(traces).flatten(), torch.tensor([-1, 1]) / 1.01**0.5, atol=1e-3, rtol=0)


def test_both_cross_rollouts_and_are_cleared_where_an_episode_starts():
    settings = {"env_kwargs": {"length": 5}, "previous_action": False, "num_envs": 1, **RAW}
    trainer = trainer_for(toy("Counter"), "reference", traces=[0.5], window=2, **settings)
    collect(trainer)
    decisions = collect(trainer).decisions
    assert decisions.inputs[0, :4, 0, 0].tolist() == [3, 4, 0, 1]
    assert decisions.history[0, :4, 0, 0].tolist() == [3 + 2 / 2 + 1 / 4, 4 + 3 / 2 + 2 / 4 + 1 / 8, 0, 1]
    assert decisions.inputs[0, :4, 0, -2:].tolist() == [[2, 1], [3, 2], [0, 0], [0, 0]]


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
    trainer = trainer_for("tmaze_2", "reference", traces=[1], window=2, shortcut=True)
    network, decisions = trainer.network, collect(trainer).decisions
    assert torch.equal(decisions.outputs[..., 8:], decisions.inputs[..., 9:])

    def logits(inputs):
        outputs, _ = network.unroll(inputs, trainer.collector.rollout.first, inputs[..., 0] > 99)
        return network.logits(outputs.flatten(1, 2))

    seen = decisions.inputs.clone()
    other = torch.cat([seen[..., :9], seen[..., 9:] + 1], -1)
    assert torch.equal(logits(seen), logits(other))
    trainer.update()
    assert not torch.allclose(logits(seen), logits(other))
