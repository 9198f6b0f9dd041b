import gc
import math

import pytest
import torch
from torch.testing import assert_close

from lambda_discrepancy.agent.kernels import REFERENCE
from lambda_discrepancy.agent.models.members import call
from lambda_discrepancy.envs.layout import Layout
from tests.agent.drift import drifting
from tests.support import BARE, collect, replayed, targets_of, trained, trainer_for, weights
from tests.toys import toy


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", {}),
        ("Pendulum-v1", {}),
        ("battleship_10", {}),
        ("battleship_10", {"bonus": "barrier"}),
        ("tmaze_2", {"agent": "memoryless", "heads": 2}),
    ],
)
def test_a_member_trains_as_it_does_alone(env, settings):
    grid = {"lr": (1e-3, 3e-3), "ld_weight": (0.1, 0.6), "gae_lambda": (0.9, 0.3), "entropy_coef": (0.0, 0.1)}
    together = trained(env, seed=4, seeds=2, **grid, **settings)
    for index in (0, 11, 31):
        alone = trained(env, **vars(together.members[index]), **settings)
        assert_close(weights(together, index), weights(alone, 0), atol=1e-4, rtol=1e-4)
    assert len(together.optimizer.weights.unique(dim=0)) == 32  # every setting has an effect


NORMAL = math.log(2 * math.pi * math.e) / 2 - 0.5  # at the first deviation of a bounded action, exp(−0.5)


@pytest.mark.parametrize(
    ("layout", "settings", "bonus", "entropy"),
    [
        (Layout(3, choices=(4,)), {}, math.log(4), math.log(4)),
        (Layout(3, choices=(4,)), {"bonus": "barrier"}, -math.log(4), math.log(4)),
        (Layout(3, choices=(4,)), {"bonus": "barrier:3"}, -3 * math.log(4), math.log(4)),
        (Layout(3, choices=(2, 8)), {}, math.log(4), math.log(16)),
        (Layout(3, choices=(2, 8)), {"bonus": "entropy"}, math.log(16), math.log(16)),
        (Layout(3, continuous=17), {}, NORMAL - math.exp(-1) / 2, 17 * NORMAL),
        (Layout(3, continuous=17), {"bonus": "entropy:0.5"}, 17 * NORMAL / 2, 17 * NORMAL),
    ],
)
def test_the_bonus_of_an_untrained_policy(layout, settings, bonus, entropy):
    trainer = drifting(layout, REFERENCE, seeds=1, entropy_coef=1, **settings)
    collect(trainer)
    targets_of(trainer)
    paid, scalars = trainer.loss(torch.tensor([[0, 1]]))
    trainer.settings.entropy_coef.zero_()
    unpaid, _ = trainer.loss(torch.tensor([[0, 1]]))
    assert [(unpaid - paid).item(), scalars["policy/entropy"].item()] == pytest.approx(
        [bonus, entropy], abs=0.01
    )


def test_members_have_their_own_convolutions():
    settings = {"env_kwargs": {"kind": "nested"}, "filters": 0}
    pair, alone = (
        trainer_for(toy("Anything"), **seeds, **settings).network for seeds in ({"seeds": 2}, {"seed": 1})
    )
    inputs = torch.rand(2, 3, 2, pair.input_size, generator=torch.Generator().manual_seed(0))
    assert_close(call(pair.encoder, inputs.flatten(1, 2))[1:], call(alone.encoder, inputs[1:].flatten(1, 2)))


def test_one_seed_gives_one_result_and_neighbours_share_no_stream():
    first, second = (trained("CartPole-v1") for _ in range(2))
    assert torch.equal(first.optimizer.weights, second.optimizer.weights)
    observations = trainer_for("CartPole-v1", seeds=2).collector.observation
    assert len(observations.flatten(0, 1).unique(dim=0)) == 8


def moved_by_the_discrepancy_alone(**settings):
    trainer = trainer_for(
        toy("Cue"), ld_weight=1.0, entropy_coef=0.0, lookahead=0, level_values=False, **settings
    )
    collect(trainer)
    before = {name: tensor.clone() for name, tensor in weights(trainer, 0).items()}
    # With no advantage and β = 1, only the discrepancy is left of the loss.
    targets_of(trainer).advantages.zero_()
    trainer.gradient_step(torch.arange(4)[None])
    return {name: tensor != before[name] for name, tensor in weights(trainer, 0).items()}


def test_discrepancy_alone_sends_gradient_through_both_heads_into_the_gru():
    changes = moved_by_the_discrepancy_alone(value_coef=0.5)
    assert changes["core.weight"].any() and changes["encoder.dense.weight"].any()
    assert changes["heads.weight"][0].any(-1).tolist() == [True, True]
    assert not any(change.any() for name, change in changes.items() if name.startswith("actor"))
    assert not any(change.any() for change in moved_by_the_discrepancy_alone(value_coef=0.0).values())


def test_members_may_differ_in_the_discount_the_clip_the_lambdas_and_the_losss_weights():
    grid = {"gamma": (0.5, 0.9), "clip": (0.001, 0.3), "lambdas": [(0, 1), (0.3, 0.6)]}
    grid |= {"value_coef": (0.1, 1.0), "max_grad_norm": (0.0, 0.01)}
    together = trained("CartPole-v1", 2, lr=0.01, **grid)
    for index in (0, 11, 31):
        alone = trained("CartPole-v1", 2, **vars(together.members[index]))
        assert_close(weights(together, index), weights(alone, 0), atol=1e-4, rtol=1e-4)
        assert_close(together.episodes.so_far[index], alone.episodes.so_far[0])
    assert len(together.optimizer.weights.unique(dim=0)) == 32


@pytest.mark.parametrize(("num_envs", "minibatches"), [(1, 4), (5, 4), (4, 1)])
def test_every_sequence_is_used_once_per_epoch(num_envs, minibatches, monkeypatch):
    trainer = trainer_for(toy("Counter"), "reference", num_envs=num_envs, minibatches=minibatches, epochs=3)
    used, step = [], trainer.gradient_step

    def spy(envs):
        used.append(envs[0].tolist())
        return step(envs)

    monkeypatch.setattr(trainer.replayed_step, "averaged", spy)
    trainer.update()
    assert len(used) == 3 * min(num_envs, minibatches) and all(used)
    epochs = torch.tensor([env for envs in used for env in envs]).view(3, num_envs)
    assert epochs.sort().values.tolist() == [list(range(num_envs))] * 3


@pytest.mark.parametrize("reward", [0.0, 1.0])
def test_one_sample_leaves_the_weights_finite(reward):
    trainer = trained(toy("Counter"), 10, env_kwargs={"reward": reward}, num_envs=1, rollout_steps=1)
    assert trainer.optimizer.weights.isfinite().all()
    assert not trainer.optimizer.frozen.any()


@pytest.mark.parametrize("env", [toy("Strict"), "Pendulum-v1"])
def test_a_diverged_member_is_frozen_and_harms_no_other(env):
    pair, alone = trained(env, lr=(1e30, 1e-3)), trained(env, lr=1e-3)
    assert pair.optimizer.frozen.tolist() == [True, False]
    assert_close(weights(pair, 1), weights(alone, 0), atol=1e-4, rtol=1e-4)
    stuck = pair.optimizer.weights[0].clone()
    pair.update()
    assert stuck.isfinite().all() and torch.equal(stuck, pair.optimizer.weights[0])


def test_initialisation_follows_the_design():
    state = weights(trainer_for("CartPole-v1", hidden_size=64, **BARE), 0)

    def gain(matrix):
        singular = torch.linalg.svdvals(matrix)
        assert_close(singular.min(), singular.max())
        return pytest.approx(singular[0].item(), rel=1e-4)

    assert gain(state["encoder.dense.weight"]) == 2**0.5
    assert [gain(gate) for gate in state["core.weight"].chunk(3, 1)] == [1, 1, 1]
    assert [gain(state[f"actor.{layer}.weight"]) for layer in (0, 1)] == [2, 0.01]
    assert [gain(head) for head in state["heads.hidden.weight"].chunk(2, 1)] == [2, 2]
    assert_close(state["heads.weight"].norm(dim=-1), torch.ones(1, 2))
    assert state["core.project.weight"].std().item() == pytest.approx(1 / 8, rel=0.03)
    assert not any(tensor.any() for name, tensor in state.items() if name.endswith("bias"))


def test_updates_leave_nothing_behind():
    def tensors():
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    trainer = trained(toy("Counter"), env_kwargs={"length": 1})
    report, before = trainer.update(), tensors()
    for _ in range(30):
        report = trainer.update()
    assert tensors() < before + 10
    rollout = trainer.collector.rollout
    stored = (*vars(rollout).values(), *rollout.decisions, report.episodes, *report.scalars.values())
    assert not any(getattr(tensor, "requires_grad", False) for tensor in stored)


def test_the_entropy_bonus_falls_linearly_in_a_replayed_update():
    annealed = trainer_for("tmaze_2", total_steps=96, entropy_coef=3.0, anneal_entropy=True, lr=0.05)
    by_hand = trainer_for("tmaze_2", "reference", total_steps=96, anneal_entropy=False, lr=0.05)
    for coefficient in (3, 2, 1):
        by_hand.settings.entropy_coef.fill_(coefficient)
        assert_close(annealed.update().scalars, by_hand.update().scalars, atol=1e-3, rtol=1e-3)
    assert replayed(annealed) == (True, True)


def test_bfloat16_rounds_the_products_and_little_else():
    exact, rounded = (trained("tmaze_2", 1, precision=each) for each in ("float32", "bfloat16"))
    values = [each.targets.returns[0].values for each in (exact, rounded)]
    assert 1e-4 < (values[0] - values[1]).abs().max() < 0.05
    assert replayed(rounded) == (True, True)


def test_pooled_advantages_keep_the_size_of_a_rare_large_cost():
    scale = trainer_for(toy("Counter"), "reference").advantage_scale
    for variance in [1.0] * 200 + [381.0]:
        scale.observe(torch.tensor([variance]))
    assert_close(scale.unit(), torch.tensor([[20**0.5]]), atol=1e-3, rtol=0)
