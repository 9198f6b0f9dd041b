"""Memory, episode ends and targets, from the environment through to what the loss sees."""

import pytest
import torch
from torch.testing import assert_close

from lambda_discrepancy.agent.algorithm import losses
from lambda_discrepancy.agent.algorithm.bootstrap import bootstrap_times
from lambda_discrepancy.agent.kernels import using
from lambda_discrepancy.agent.kernels.replay.indexing import take
from tests.support import BARE, RAW, collect, targets_of, trainer_for
from tests.toys import toy


@pytest.mark.parametrize("kernels", ["compiled", "reference"])
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (toy("Counter"), {"env_kwargs": {"length": [3, 5]}}),
        (toy("Counter"), {"env_kwargs": {"length": 20}}),
        (toy("Counter"), {"env_kwargs": {"length": 5}, "agent": "memoryless"}),
        (toy("Strict"), {"encoder": "skip"}),
        (toy("Anything"), {"env_kwargs": {"kind": "grids"}}),
        (toy("Anything"), {"env_kwargs": {"kind": "nested"}}),
        ("Pendulum-v1", {}),
        (toy("Counter"), {"env_kwargs": {"length": [3, 5]}, "core": "lstm"}),
    ],
)
def test_the_loss_sees_what_acting_gave(env, settings, kernels, monkeypatch):
    trainer = trainer_for(env, kernels, seeds=2, lr=0.03, **settings)
    trainer.update()  # so that the policy is not nearly uniform
    shuffled = torch.tensor([[2, 0, 3], [1, 3, 0]])
    calls, ppo_loss = [], losses.ppo_loss
    monkeypatch.setattr(losses, "ppo_loss", lambda *given: calls.append(given) or ppo_loss(*given))
    for _ in range(3):
        collect(trainer)
        targets = targets_of(trainer)
        with using(trainer.kernels):
            trainer.loss(shuffled)
        log_probs, _, _, _, critics, *_ = calls.pop()
        wanted = [
            take(each, shuffled, axis=2).flatten(1, 2)
            for each in (targets.log_probs, targets.returns[0].values)
        ]
        assert_close([log_probs, critics["value"].values], wanted, atol=1e-5, rtol=1e-5)


def test_take_picks_each_members_own_environments():
    tensor = torch.arange(12).view(2, 2, 3)
    assert take(tensor, torch.tensor([[2], [0]]), axis=2).tolist() == [[[2], [5]], [[6], [9]]]


def test_memory_is_cleared_only_where_an_episode_starts():
    trainer = trainer_for(toy("Counter"), env_kwargs={"length": 5}, previous_action=False, **RAW)
    first = collect(trainer).decisions.memory.clone()
    states = torch.cat([first, collect(trainer).decisions.memory], 1)
    assert_close(states[:, 5:15], states[:, :10])  # also across the rollouts' border at 8
    assert not torch.allclose(states[:, 0], states[:, 1])


def test_previous_action_is_one_hot_and_zero_at_a_start():
    rollout = collect(trainer_for(toy("Counter"), **RAW))
    expected = torch.eye(2)[rollout.decisions.actions[..., 0]].roll(1, 1)
    expected[:, [0, 3, 6]] = 0
    assert torch.equal(rollout.decisions.inputs[..., 1:3], expected)


def test_memoryless_has_no_previous_action_and_no_memory():
    rollout = collect(trainer_for(toy("Constant"), agent="memoryless", **RAW))
    assert rollout.decisions.inputs.shape[-1] == 1
    assert_close(
        rollout.decisions.outputs, rollout.decisions.outputs[:, :1, :1].expand_as(rollout.decisions.outputs)
    )


def fresh_values(network, actions):
    """Both heads after seeing 0, 1, ..., len(actions), with each previous action."""
    previous = torch.cat([torch.zeros(1, 2), torch.eye(2)[actions]])
    inputs = torch.cat([torch.arange(len(previous))[:, None], previous], 1)[None, :, None]
    starts = torch.zeros(1, len(previous), 1, dtype=torch.bool)
    return network.heads(network.unroll(inputs, None, torch.zeros(1, 1, 8), starts)[0])[0, -1, 0].detach()


def test_bootstrap_is_a_fresh_unroll_over_the_true_final_observation():
    trainer = trainer_for(
        toy("Counter"), "reference", env_kwargs={"end": "truncated"}, num_envs=1, **RAW, **BARE
    )
    rollout = collect(trainer)
    live = {name: tensor.clone() for name, tensor in trainer.collector.state_dict().items()}
    targets, actions = targets_of(trainer).returns[0].targets[0, :, 0], rollout.decisions.actions[0, :, 0, 0]
    # Two truncations, and the end of the rollout in the middle of an episode.
    for begin, end in ((0, 3), (3, 6), (6, 8)):
        assert_close(targets[end - 1], 1 + 0.9 * fresh_values(trainer.network, actions[begin:end]))
    assert_close(dict(trainer.collector.state_dict()), live, atol=0, rtol=0)


@pytest.mark.parametrize("source", ["mean", "first"])
def test_each_head_bootstraps_from_itself_with_its_own_lambda(source):
    settings = {"num_envs": 1, "gae_lambda": 0.5, "advantages_from": source, **RAW}
    trainer = trainer_for(toy("Counter"), "reference", **settings)
    collect(trainer)
    targets = targets_of(trainer)
    v0 = targets.returns[0].values[0, :3, 0, 0]
    assert_close(
        targets.returns[0].targets[0, :3, 0, 0],
        torch.stack([1 + 0.9 * v0[1], 1 + 0.9 * v0[2], torch.tensor(1.0)]),
    )
    assert_close(targets.returns[0].targets[0, :3, 0, 1], torch.tensor([2.71, 1.9, 1.0]))
    v = v0 if source == "first" else targets.returns[0].values[0, :3, 0].mean(-1)
    errors = [1 + 0.9 * v[1] - v[0], 1 + 0.9 * v[2] - v[1], 1 - v[2]]
    assert_close(targets.advantages[0, 0, 0], errors[0] + 0.45 * errors[1] + 0.45**2 * errors[2])


@pytest.mark.parametrize(("end", "terminal"), [("both", False), ("truncated", True)])
def test_last_target_is_the_last_reward(end, terminal):
    trainer = trainer_for(
        toy("Counter"), env_kwargs={"length": 2, "end": end}, time_limit_terminal=terminal, **RAW
    )
    collect(trainer)
    assert_close(targets_of(trainer).returns[0].targets[:, 1::2], torch.ones(1, 4, 4, 2))


@pytest.mark.parametrize(
    ("end", "expected", "scale_rewards"), [("truncated", 10.0, True), ("terminated", 4.095, False)]
)
def test_heads_learn_the_closed_form_value(end, expected, scale_rewards):
    trainer = trainer_for(
        toy("Constant"),
        env_kwargs={"length": 5, "end": end},
        rollout_steps=5,
        minibatches=1,
        epochs=3,
        total_steps=20 * 150,
        lr=0.02,
        ld_weight=0,
        previous_action=False,
        normalize_observations=False,  # which would turn the constant into zero
        scale_rewards=scale_rewards,
    )
    for _ in range(trainer.config.updates):
        trainer.update()
    collect(trainer)
    values = targets_of(trainer).returns[0].values * trainer.network.reward_scale.unit()
    assert_close(values[0, 0, 0], torch.full((2,), expected), atol=0, rtol=0.04)


def test_each_of_three_heads_has_its_own_lambda_and_counts_in_the_discrepancy():
    trainer = trainer_for(toy("Counter"), "reference", num_envs=1, lambdas=(0, 0.5, 1), **RAW)
    logged = trainer.update().scalars["discrepancy/mean_squared"]
    values, targets = trainer.targets.returns[0].values[0, :, 0], trainer.targets.returns[0].targets[0, :, 0]
    mixing = torch.tensor([0, 0.5, 1])
    second = 1 + 0.9 * ((1 - mixing) * values[2] + mixing)
    assert_close(targets[:2], torch.stack([1 + 0.9 * ((1 - mixing) * values[1] + mixing * second), second]))
    a, b, c = values.T
    assert_close(logged[0], ((a - b) ** 2 + (a - c) ** 2 + (b - c) ** 2).mean() / 3)


def test_a_cumulants_heads_sum_it_at_their_own_discount():
    settings = {"cumulants": ["observation:0.5", "reward"], "env_kwargs": {"reward": 2.0}, **RAW}
    trainer = trainer_for(toy("Counter"), "reference", num_envs=1, **settings)
    scalars = trainer.update().scalars
    _, observation, reward = trainer.targets.returns
    values, seen, paid = (each[0, :3, 0, 0] for each in (*observation, reward.targets))
    # The successors show 1, 2 and 3, and each term is weighted by 1 − discount.
    assert_close(seen[:, 0], torch.tensor([0.5 + 0.5 * values[1, 0], 1 + 0.5 * values[2, 0], 1.5]))
    assert_close(seen[:, 1], torch.tensor([1.375, 1.75, 1.5]))
    assert_close(paid[:, 1], 0.2 * torch.tensor([2.71, 1.9, 1]))
    assert {"value_1_observation/discrepancy", "value_2_reward/head_1_loss"} <= scalars.keys()


@pytest.mark.parametrize("terminal", [False, True])
@pytest.mark.parametrize("lengths", [[99], [7, 99], [2, 3, 11], [1]])
def test_bootstrapping_only_where_needed_gives_the_targets_of_doing_so_everywhere(lengths, terminal):
    settings = {"env_kwargs": {"length": lengths, "end": "truncated"}, "time_limit_terminal": terminal}
    settings |= {"level_values": False, "novelty_until": 0}  # or the two calls would differ in these
    trainer = trainer_for(
        toy("Counter"), "reference", seeds=3, num_envs=2, cumulants="reward", **settings, **RAW
    )
    for _ in range(3):
        rollout = collect(trainer)
        times = bootstrap_times(rollout, trainer.config)
        assert (times.shape[1] == 1) == (terminal or not rollout.truncated[:, :-1].any())
        assert_close(trainer.compute_targets(times)[:3], targets_of(trainer)[:3])


@pytest.mark.parametrize(
    ("end", "level"), [("truncated", 1 / (1 - 0.9)), ("terminated", 1 / (1 - 0.9 * 6 / 8))]
)
def test_the_heads_level_moves_a_fifth_of_the_way_to_no_mean_td_error(end, level):
    # Every reward is 1, and two of the rollout's eight steps end an episode.
    trainer = trainer_for(toy("Counter"), "reference", env_kwargs={"end": end}, num_envs=1, lr=2e-3, **RAW)
    trainer.network.heads.weight.data.zero_()
    collect(trainer)
    values = targets_of(trainer).returns[0].values
    assert_close(values, torch.full_like(values, level / 5))
    assert_close(trainer.network.heads.bias, torch.full((1, 1, 2), level / 5))
