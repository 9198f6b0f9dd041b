import dataclasses

import gymnasium as gym
import numpy as np
import pytest
import torch

import lambda_discrepancy as ld
from lambda_discrepancy.agent.models.streams import Purpose, derive_seeds
from lambda_discrepancy.agent.run.means import mean_interval
from lambda_discrepancy.envs.errors import UsageError
from tests.support import RAW, newest, train
from tests.toys import Counter, Strict, toy


def test_interval_by_hand():
    # Mean 2, standard error 1/√3, and Student's 97.5% point with two degrees of freedom is 4.3027.
    assert mean_interval(np.array([1.0, 2, 3])) == pytest.approx([2 - 2.4841, 2 + 2.4841], abs=1e-4)
    assert mean_interval(np.array([1.0])) is None


@pytest.mark.parametrize("episodes", [1, 53])
def test_figures_by_hand(tmp_path, episodes):
    train(toy("Counter"), tmp_path, gamma=0.5, seed=7, seeds=2)
    result = ld.evaluate(tmp_path, episodes=episodes, trust_env=True)
    for record in (result, *result["members"]):
        assert (record["mean_return"], record["mean_discounted_return"], record["mean_length"]) == (
            3,
            1.75,
            3,
        )
    assert [(member["seed"], member["episodes"]) for member in result["members"]] == [
        (7, episodes),
        (8, episodes),
    ]


def test_short_episodes_are_not_favoured_and_endless_ones_are_capped(tmp_path):
    train(toy("Counter"), tmp_path, env_kwargs={"length": [1, -1]})
    result = ld.evaluate(tmp_path, episodes=201, max_steps=21, trust_env=True)
    assert 75 < result["capped_episodes"] < 125
    assert result["mean_length"] == pytest.approx(1 + 20 * result["capped_episodes"] / 201)


def test_a_seed_fixes_the_result(tmp_path):
    train("tmaze_2", tmp_path)
    first, again, other = (ld.evaluate(tmp_path, episodes=20, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_masks_hold_in_evaluation_and_for_a_loaded_policy(tmp_path):
    train(toy("Strict"), tmp_path, total_steps=1)
    for greedy in (False, True):
        assert ld.evaluate(tmp_path, episodes=30, greedy=greedy, trust_env=True)["mean_length"] == 4
    policy, env = ld.load_policy(tmp_path), Strict()
    observation, info = env.reset(seed=0)
    with pytest.raises(UsageError, match="mask"):
        policy.act(observation)
    for _ in range(4):
        observation, _, ended, _, info = env.step(policy.act(observation, info["action_mask"]))
    assert ended


def test_a_policy_forgets_at_reset_and_its_statistics_are_frozen(tmp_path):
    train(toy("Counter"), tmp_path)
    policy, env, episodes = ld.load_policy(tmp_path), Counter(4), []
    for _ in range(3):
        policy.reset()
        observation, _ = env.reset(seed=0)
        episodes.append([])
        for _ in range(4):
            observation, *_ = env.step(policy.act(observation, greedy=True))
            episodes[-1].append(policy.values())
    assert episodes[0] == episodes[1] == episodes[2]
    policy.act(np.zeros(1), greedy=True)
    assert policy.values() != episodes[0][0]


def test_evaluation_plays_as_the_loaded_policy_does(tmp_path):
    train("Pendulum-v1", tmp_path, seeds=2, lr=0.03, wrap=["limit:6"])
    policy, env = ld.load_policy(tmp_path, member=1), gym.make("Pendulum-v1")
    observation, _ = env.reset(seed=derive_seeds(1, Purpose.EVALUATION_ENVIRONMENTS, 1, 0, 0)[0] % 2**31)
    total = 0
    for _ in range(6):
        observation, reward, *_ = env.step(policy.act(observation, greedy=True))
        total += reward
    assert ld.evaluate(tmp_path, episodes=1, greedy=True)["members"][1]["mean_return"] == pytest.approx(total)


def test_the_order_of_dict_keys_does_not_matter_but_their_names_do(tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_KEYS", "ba")
    train(toy("Changing"), tmp_path, lr=0.05, **RAW)
    before = ld.evaluate(tmp_path, trust_env=True)
    monkeypatch.setenv("TOY_KEYS", "ab")
    assert ld.evaluate(tmp_path, trust_env=True) == before
    monkeypatch.setenv("TOY_KEYS", "ac")
    with pytest.raises(UsageError, match=r"Gone: observation\['b'\].*New: observation\['c'\]"):
        ld.evaluate(tmp_path, trust_env=True)


@pytest.mark.parametrize("form", ["{folder}/planted.py:Env", "planted:Env"])
def test_a_checkpoint_alone_runs_no_code(tmp_path, form):
    train("CartPole-v1", tmp_path / "run")
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    checkpoint = newest(tmp_path / "run")
    source = dataclasses.replace(checkpoint.source, name=form.format(folder=tmp_path), folder=str(tmp_path))
    dataclasses.replace(checkpoint, source=source).save(tmp_path / "sent.pt")
    with pytest.raises(UsageError, match=r"planted.*--trust-env"):
        ld.evaluate(tmp_path / "sent.pt")
    assert ld.load_policy(tmp_path / "sent.pt").act(torch.zeros(4).numpy()) in (0, 1)
    assert not (tmp_path / "ran").exists()
