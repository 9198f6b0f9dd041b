"""Each built-in core against its recurrence, written out for one environment and one step at a time."""

import pytest
import torch
from torch import nn
from torch.nn.functional import layer_norm, scaled_dot_product_attention
from torch.testing import assert_close

from lambda_discrepancy.agent.models import parts
from lambda_discrepancy.agent.models.members import call
from lambda_discrepancy.agent.run.resources import memory_needs
from lambda_discrepancy.agent.settings.parts import CORES
from lambda_discrepancy.envs.errors import UsageError
from tests.parts import part
from tests.support import replayed, trained, trainer_for

INPUTS, HIDDEN = 5, 64


def dense(weights, name, inputs):
    return inputs @ weights[f"{name}.weight"] + weights[f"{name}.bias"][0]


def gru(weights, features, state):
    cell = nn.GRUCell(INPUTS, HIDDEN)
    recurrent_bias = torch.cat([torch.zeros(2 * HIDDEN), weights["candidate_bias"]])
    named = {"weight_ih": weights["project.weight"].T, "weight_hh": weights["weight"].T}
    cell.load_state_dict(named | {"bias_ih": weights["project.bias"][0], "bias_hh": recurrent_bias})
    return (cell(features, state),) * 2


def lstm(weights, features, state):
    cell = nn.LSTMCell(INPUTS, HIDDEN)
    forget_bias = torch.tensor([0.0, 1, 0, 0]).repeat_interleave(HIDDEN)
    named = {"weight_ih": weights["project.weight"], "weight_hh": weights["recur.weight"]}
    cell.load_state_dict(named | {"bias_ih": weights["project.bias"], "bias_hh": forget_bias})
    hidden, memory = cell(features, state.chunk(2))
    return hidden, torch.cat([hidden, memory])


def lru(weights, features, state):
    turn = torch.complex(-weights["log_fading"].exp(), weights["angle"]).exp()
    written = torch.complex(*dense(weights, "write", features).chunk(2))
    state = turn * torch.complex(*state.chunk(2)) + (1 - turn.abs() ** 2).sqrt() * written
    state = torch.cat([state.real, state.imag])
    return layer_norm(features + dense(weights, "read", state).relu(), [INPUTS]), state


def matrix(weights, features, state):
    recalled, memories = [], []
    heads = dense(weights, "project", features).view(3, -1, 16).unbind(1)
    for (query, key, value), memory, fading in zip(
        heads, state.view(-1, 16, 16), weights["log_fading"], strict=True
    ):
        memories.append((-fading.exp()).exp() * memory + key.softmax(0).outer(value))
        recalled.append(query.softmax(0) @ memories[-1])
    outputs = features + dense(weights, "read", torch.cat(recalled)).relu()
    return layer_norm(outputs, [INPUTS]), torch.stack(memories).flatten()


def attention(weights, features, state):
    caches = []
    for index, cache in enumerate(state.view(2, -1, 32)):
        own = {name.removeprefix(f"layers.{index}."): weight for name, weight in weights.items()}
        normed = layer_norm(features, [INPUTS])
        entries = torch.cat([cache, dense(own, "key_value", normed)[None]])
        queries = dense(own, "query", normed).view(4, 16)
        recalled = scaled_dot_product_attention(queries, *entries.chunk(2, 1), 30 * own["age_bias"].flip(1))
        features = features + dense(own, "read", recalled.flatten())
        hidden = dense(own, "feed_forward.0", layer_norm(features, [INPUTS])).relu()
        features = features + dense(own, "feed_forward.1", hidden)
        caches.append(entries[1:])
    return layer_norm(features, [INPUTS]), torch.stack(caches).flatten()


def memoryless(weights, features, state):
    return dense(weights, "layers.1", dense(weights, "layers.0", features).relu()).relu(), state


STEPS = {"gru": gru, "lstm": lstm, "lru": lru, "matrix": matrix, "dense": memoryless}
STEPS |= {"attention": attention, "attention:2": attention}


@pytest.mark.parametrize("name", [*CORES, "attention:2"])
@torch.no_grad()
def test_a_core_follows_its_recurrence(name):
    streams = [torch.Generator().manual_seed(seed) for seed in (0, 1)]
    core, _ = parts.build("core", name, {"input_size": INPUTS, "hidden_size": HIDDEN}, streams)
    for weight in core.parameters():  # so that no bias is zero
        weight += 0.1 * torch.randn(weight.shape, generator=streams[0])
    features = torch.randn(2, 6, 3, INPUTS, generator=streams[0])
    first = torch.randn(2, 3, core.state_size, generator=streams[0])
    starts = torch.zeros(2, 6, 3, dtype=torch.bool)
    starts[0, 0, 0] = starts[0, 5, 1] = starts[1, 2, 0] = starts[1, 3, 0] = True
    outputs, last = call(core, features, first, starts)
    for member, env in torch.cartesian_prod(torch.arange(2), torch.arange(3)):
        weights, state = {key: each[member] for key, each in core.state_dict().items()}, first[member, env]
        for time in range(6):
            state = state * ~starts[member, time, env]
            output, state = STEPS[name](weights, features[member, time, env], state)
            assert_close(outputs[member, time, env], output, atol=1e-3, rtol=1e-3)
        assert_close(last[member, env], state, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["lstm", "lru", "matrix", "attention:5"])
def test_a_replayed_member_trains_as_it_does_alone_in_plain_torch(name):
    pair, alone = (
        trained("tmaze_2", 2, core=name, seeds=2),
        trained("tmaze_2", 2, "reference", core=name, seed=1),
    )
    assert replayed(pair) == (True, True)
    assert_close(pair.optimizer.weights[1], alone.optimizer.weights[0], atol=1e-4, rtol=0)


def test_the_span_sizes_the_cache_and_its_estimate():
    trainers = [trainer_for("tmaze_2", core=f"attention:{span}") for span in (3, 1003)]
    # Two layers, each with a key and a value of a quarter of the 8 units.
    assert [trainer.network.state_size for trainer in trainers] == [8 * 3, 8 * 1003]
    short, long = (sum(memory_needs(each.config, each.batch.layout, True).values()) for each in trainers)
    assert long - short > trainers[1].collector.rollout.decisions.memory.nbytes


@pytest.mark.parametrize("span", ["0", "2.5", "-1", "1e9"])
def test_a_span_that_counts_no_steps_is_refused(span):
    with pytest.raises(UsageError, match="whole number from 1 to 4096"):
        trainer_for("tmaze_2", core=f"attention:{span}")


def test_torchs_attention_keeps_the_replay_unless_it_drops_out(capsys):
    pair = trained("tmaze_2", 2, encoder=part("Attending"), seeds=2)
    alone = trained("tmaze_2", 2, "reference", encoder=part("Attending"), seed=1)
    assert replayed(pair) == (True, True) and not capsys.readouterr().err
    assert_close(pair.optimizer.weights[1], alone.optimizer.weights[0], atol=1e-4, rtol=0)
    assert replayed(trained("tmaze_2", 1, encoder=part("AttendingWithDropout"))) == (True, False)
    assert "draws random numbers" in capsys.readouterr().err
