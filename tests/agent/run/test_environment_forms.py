"""Runs on environments that are given as objects, or that are already batched."""

import random
import re
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TransformReward

import lambda_discrepancy as ld
from lambda_discrepancy.agent.algorithm.losses import Estimates, mean_over_steps, ppo_loss
from lambda_discrepancy.agent.run import playing
from tests.support import RAW, curves, newest, train, trainer_for
from tests.toys import Counter, Lonely, TensorWalk, Walk, toy

train = partial(train, kernels="reference")


def same_weights(first, second):
    first, second = newest(first).network, newest(second).network
    return all(torch.equal(first[name], second[name]) for name in first)


def test_an_object_trains_as_its_name_does(tmp_path):
    named = train(toy("Walk"), tmp_path / "named")
    assert same_weights(named.folder, train(Walk, tmp_path / "class").folder)
    assert same_weights(named.folder, train(lambda: Walk(), tmp_path / "workers", workers=1).folder)


def test_objects_are_asked_for_again(tmp_path):
    make, wrap = (lambda: Counter()), [lambda env: TransformReward(env, lambda reward: 2 * reward)]
    assert train(make, tmp_path, wrap=wrap).returns == {"seed=0": 6}
    for call in (ld.evaluate, ld.resume):
        with pytest.raises(ld.UsageError, match=r"Pass it again from Python as env="):
            call(tmp_path)
        with pytest.raises(ld.UsageError, match=r"Pass it again from Python as wrap="):
            call(tmp_path, env=make)
    resumed = ld.resume(tmp_path, env=make, wrap=wrap, total_steps=96, quiet=True)
    assert (resumed.steps, resumed.returns) == (96, {"seed=0": 6})
    assert ld.evaluate(tmp_path, env=make, wrap=wrap, episodes=2)["mean_return"] == 6
    assert ld.load_policy(tmp_path).act(make().reset()[0]) in make().action_space


def test_resuming_refuses_an_object_in_place_of_a_built_in_name(tmp_path):
    train("CartPole-v1", tmp_path)
    with pytest.raises(ld.UsageError, match="contradicts"):
        ld.resume(tmp_path, env=lambda: gym.make("CartPole-v1"))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_batched_episodes_and_their_info_are_logged(mode, tmp_path):
    """The three slots' episodes take 2, 3 and 4 steps, and one more where a step goes on the reset."""
    run = train(TensorWalk, tmp_path, env_kwargs={"mode": mode}, num_envs=3, rollout_steps=12, seeds=2)
    counts = [4, 3, 2] if mode == "NextStep" else [6, 4, 3]
    logged = {tag: points[0][1] for tag, points in curves(run.folder / "seed=1").items()}
    assert logged["episode/length"] == pytest.approx(np.average([2, 3, 4], weights=counts))
    assert logged["info/score/length"] == logged["episode/length"]
    assert logged["info/is_success"] == pytest.approx(3 / sum(counts))


def test_an_instance_is_split_among_the_members_and_stays_open(tmp_path):
    envs = SyncVectorEnv([Counter] * 6)
    assert train(envs, tmp_path, seeds=2, num_envs=3).returns == {"seed=0": 3, "seed=1": 3}
    assert ld.resume(tmp_path, env=envs, total_steps=96, quiet=True).steps == 96
    assert not envs.closed


class Endless(gym.vector.VectorEnv):
    """Pays 1 a step until a time limit of 2, whose observation looks like any other."""

    single_observation_space, single_action_space = Walk.observation_space, Walk.action_space

    def __init__(self, num_envs):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}

    def reset(self, *, seed=None, options=None):
        self.time = np.zeros(self.num_envs, int)
        return np.zeros((self.num_envs, 1)), {}

    def step(self, actions):
        self.time = (self.time + 1) % 3
        return np.zeros((self.num_envs, 1)), 1.0 * (self.time > 0), self.time < 0, self.time == 2, {}


def test_a_step_that_only_resets_leaves_the_value_of_an_endless_task_whole(tmp_path):
    settings = {"agent": "memoryless", "gamma": 0.5, "lr": 0.1, "total_steps": 960, **RAW}
    policy = ld.load_policy(train(Endless, tmp_path, **settings).folder)
    policy.act(np.zeros(1))
    assert policy.values() == pytest.approx([1 / (1 - 0.5)], abs=0.05)


@pytest.mark.parametrize("width", [1, 3])
def test_the_loss_with_idle_steps_is_the_loss_without_them(width):
    settings, stream = trainer_for(toy("Counter"), "reference").settings, torch.Generator().manual_seed(0)
    policy, heads = torch.randn(4, 1, 5, generator=stream), torch.randn(3, 1, 5, width, 2, generator=stream)
    idle = torch.tensor([[False, True, False, False, True]])

    def loss(kept, *idle):
        critics = {"v": Estimates(*heads[:, :, kept].flatten(2, 3))}
        return ppo_loss(*policy[:, :, kept], critics, settings, mean_over_steps(*idle))

    torch.testing.assert_close(loss(slice(None), idle), loss(~idle[0]))


@pytest.mark.parametrize("batched", [False, True])
def test_evaluation_outlasts_the_episodes_of_training_and_still_ends(batched, tmp_path, monkeypatch):
    monkeypatch.setattr(playing, "SHORTEST_CAP", 5)
    long, endless = (partial(Counter, length) for length in (7, -1))
    if batched:
        long, endless = (partial(SyncVectorEnv, [each] * 4) for each in (long, endless))
    events = []
    for name, env in {"long": long, "endless": endless}.items():
        train(env, tmp_path / name, total_steps=32, eval_every=32, eval_episodes=2, callback=events.append)
    scores = [event.scalars["seed=0"] for event in events]
    assert [(each["eval/return"], each.get("eval/capped_episodes")) for each in scores] == [(7, None), (5, 2)]
    assert ld.evaluate(tmp_path / "long" / "best.pt", env=long, episodes=1)["mean_return"] == 7
    if not batched:
        assert ld.evaluate(tmp_path / "endless", env=endless, wrap="limit:9", episodes=1)["mean_return"] == 9


def test_a_simulator_that_leaves_no_room_for_evaluation_is_refused_at_once(tmp_path, monkeypatch):
    class Rig(Lonely):
        def close(self):
            Lonely.built = False

    monkeypatch.setattr(Lonely, "built", False)
    settings = {"num_envs": 1, "total_steps": 8, "eval_every": 8, "eval_episodes": 2}
    with pytest.raises(ld.UsageError, match="--workers 1"):
        train(Rig, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()
    assert train(Rig, tmp_path / "run", workers=1, **settings).finished


def test_evaluating_from_a_callback_leaves_trainings_streams_alone(tmp_path):
    class Drawing(Counter):
        def reset(self, *, seed=None, options=None):
            self.reward = np.random.rand() + random.random() + torch.rand(()).item()
            return super().reset(seed=seed)

    def evaluate(event):
        ld.evaluate(event.folder, env=Drawing, episodes=2)

    alone = train(Drawing, tmp_path / "alone", log_every=1)
    assert train(Drawing, tmp_path / "watched", log_every=1, callback=evaluate).returns == alone.returns


def test_velocities_for_positions_are_pointed_out(tmp_path, capfd):
    run = train("CartPole-v1", tmp_path / "run", wrap=["positions"], total_steps=32).folder
    ld.evaluate(run, wrap=["flicker:0.1"], episodes=1)
    assert "positions" not in capfd.readouterr().err
    ld.evaluate(run, wrap=["velocities"], episodes=1)
    train("CartPole-v1", tmp_path / "next", wrap=["velocities"], total_steps=32, init_from=run)
    assert len(re.findall("positions.*velocities", capfd.readouterr().err)) == 2
