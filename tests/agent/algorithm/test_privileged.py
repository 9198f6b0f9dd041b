"""The critic that sees the true state."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import lambda_discrepancy as ld
from lambda_discrepancy.agent.algorithm import trainer
from lambda_discrepancy.agent.algorithm.targets import compute_targets
from lambda_discrepancy.agent.models.privileged import PrivilegedCritic
from tests.support import RAW, curves, newest, train
from tests.toys import Counter, TensorWalk


class Lottery(gym.Env):
    """Each step pays a hidden ticket of ±1 and draws the next, until a time limit. Nothing shows."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def draw(self):
        self.ticket = self.np_random.choice([-1.0, 1.0])
        return {"state": self.ticket}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, self.draw()

    def step(self, action):
        return 0, self.ticket, False, True, self.draw()


def test_it_explains_what_the_agents_own_heads_cannot(tmp_path):
    train(Lottery, tmp_path, privileged_critic=True, gamma=0.0, lr=0.03, total_steps=480, kernels="reference")
    logged = {tag: points[-1][1] for tag, points in curves(tmp_path / "seed=0").items()}
    assert logged["privileged/explained_variance"] > 0.95
    assert abs(logged["value/head_0_explained_variance"]) < 0.05


def test_the_state_reaches_the_network_through_the_actors_advantages_alone(tmp_path):
    """After one step of Adam, with no clip to tie the gradients together."""
    settings = {"total_steps": 32, "epochs": 1, "minibatches": 1, "max_grad_norm": 0, "kernels": "reference"}
    plain, told = (
        newest(train(Lottery, tmp_path / str(on), privileged_critic=on, **settings).folder).network
        for on in (False, True)
    )
    assert plain.keys() == told.keys()
    changed = {name.partition(".")[0] for name in plain if not torch.equal(plain[name], told[name])}
    assert "actor" in changed and "heads" not in changed


def test_advantages_bootstrap_from_the_state_behind_a_time_limit(tmp_path, monkeypatch):
    seen = []

    def with_the_state_as_value(network, critic, rollout, *rest):
        seen.append((rollout.rewards[0].clone(), rollout.next_states[0, ..., 0].clone()))
        seen.append(compute_targets(network, lambda outputs, states: states, rollout, *rest).advantages[0])
        return compute_targets(network, critic, rollout, *rest)

    monkeypatch.setattr(trainer, "compute_targets", with_the_state_as_value)
    train(Lottery, tmp_path, privileged_critic=True, gamma=0.5, total_steps=32, kernels="reference", **RAW)
    (rewards, following), advantages = seen
    # The reward cancels the value of the state that pays it. A reset draws anew, so the next step's differs.
    torch.testing.assert_close(advantages, 0.5 * following)
    assert not np.array_equal(following[:-1], rewards[1:])


@pytest.mark.parametrize(
    ("env", "settings"), [("tmaze_2", {}), (TensorWalk, {"env_kwargs": {"mode": "NextStep"}})]
)
def test_the_replay_agrees_with_plain_torch(env, settings, tmp_path, capsys):
    for kernels in ("compiled", "reference"):
        train(env, tmp_path / kernels, privileged_critic=True, seeds=2, kernels=kernels, **settings)
    assert "without replay" not in capsys.readouterr().err
    both = [newest(tmp_path / kernels) for kernels in ("compiled", "reference")]
    torch.testing.assert_close(*(each.network for each in both), rtol=0, atol=1e-4)
    torch.testing.assert_close(*(each.training["trainer"]["critic"] for each in both), rtol=0, atol=1e-4)


def test_a_resume_changes_no_bit(tmp_path):
    settings = {"privileged_critic": True, "kernels": "reference"}
    train("tmaze_2", tmp_path / "whole", **settings)
    train("tmaze_2", tmp_path / "halves", callback=lambda event: False, **settings)
    ld.resume(tmp_path / "halves")
    torch.testing.assert_close(
        *(newest(tmp_path / each).network for each in ("whole", "halves")), rtol=0, atol=0
    )


def test_an_environment_without_a_state_is_told_where_to_put_it(tmp_path):
    with pytest.raises(ld.UsageError, match=r"return it as info\['state'\]"):
        train(Counter, tmp_path, privileged_critic=True)


def test_its_loss_does_not_train_the_memory():
    outputs = torch.ones(1, 2, 3, requires_grad=True)
    PrivilegedCritic(3, 1, 4, [0])(outputs, torch.ones(1, 2, 1)).sum().backward()
    assert outputs.grad is None
