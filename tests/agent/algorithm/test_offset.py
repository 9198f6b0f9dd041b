"""A constant in every reward changes the values by a known sum, and what is learnt not at all."""

import gymnasium as gym
import pytest
import torch
from torch.testing import assert_close

import lambda_discrepancy as ld
from lambda_discrepancy.agent.algorithm.targets import observe_rewards, without_offset
from tests.support import SMALL, collect, trained, trainer_for
from tests.toys import Counter


class Paid(Counter):
    """Pays `reward`, and 1 more for action 1."""

    def step(self, action):
        shown, reward, *rest = super().step(action)
        return shown, reward + float(action), *rest


PAID = f"{__file__}:Paid"


def observed(**options):
    trainer = trainer_for(PAID, "reference", env_kwargs=options)
    rollout = collect(trainer)
    observe_rewards(trainer.network, rollout, trainer.settings)
    return trainer, rollout


@pytest.mark.parametrize("end", ["terminated", "truncated"])
@pytest.mark.parametrize("length", [5, 20])  # within the first rollout, and after it
def test_the_constant_does_not_change_what_is_learnt(end, length):
    low, high = (
        trained(PAID, 4, env_kwargs={"length": length, "end": end, "reward": reward}).network
        for reward in (-8.0, 512.0)
    )
    assert_close(high.reward_offset.constant, low.reward_offset.constant + 520)
    assert_close(dict(high.named_parameters()), dict(low.named_parameters()), atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [{"reward": 0.5}, {"reward": 64.0, "length": [2, 3, 5, 7]}])
def test_rewards_stay_whole_if_the_constant_is_small_or_pays_for_surviving(options):
    trainer, rollout = observed(**options)
    assert torch.equal(without_offset(trainer.network, rollout, trainer.settings), rollout.rewards)


def test_an_early_termination_loses_the_constant_that_was_to_come():
    trainer, _ = observed(reward=64.0, length=99)
    offset = trainer.network.reward_offset
    constant, lengths = offset.constant.item(), torch.tensor([[[9.0, 12.0]]], dtype=torch.float64)
    fell, rewards = torch.tensor([[[True, False]]]), torch.full((1, 1, 2), 65.0)
    offset.observe(torch.zeros(1), torch.ones(1), lengths, fell, trainer.settings.train_gamma)
    wanted = torch.tensor([[[65 - constant / (1 - 0.9), 65 - constant]]])
    assert 64 < constant < 65
    assert_close(offset.remove(rewards, lengths, fell), wanted, atol=1e-3, rtol=0)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("end", "wanted"), [("terminated", [2710, 1900, 1000]), ("truncated", [10_000, 10_000, 10_000])]
)
def test_values_are_reported_in_the_environments_own_rewards(end, wanted, batched, tmp_path):
    def make():
        return Paid(3, end, 1000.0)

    env = gym.vector.SyncVectorEnv([make] * SMALL["num_envs"]) if batched else make
    events = []
    ld.train(env, **SMALL, gamma=0.9, total_steps=64, run_dir=tmp_path, quiet=True, callback=events.append)
    policy, values = ld.load_policy(tmp_path), []
    for time in range(3):
        policy.act([time])
        values.append(policy.values()[0])
    assert values == pytest.approx(wanted, rel=0.01)
    (scalars,) = events[-1].scalars.values()
    assert scalars["value/head_0_mean"] == pytest.approx(sum(wanted) / 3, rel=0.1)


def test_the_replay_rounds_a_large_constant_as_torch_does(capsys):
    sizes = {"num_envs": 16, "rollout_steps": 32, "seeds": 3, "gamma": 0.99}
    trained(PAID, 4, env_kwargs={"length": 20, "reward": 1000.3}, **sizes)
    assert "without replay" not in capsys.readouterr().err
