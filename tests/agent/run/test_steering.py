"""Callbacks, scores during training, and replacing a run."""

import random
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.vector import SyncVectorEnv

import lambda_discrepancy as ld
from lambda_discrepancy.agent.algorithm.diagnostics import explained_variance
from lambda_discrepancy.agent.algorithm.losses import mean_over_steps
from lambda_discrepancy.agent.run.checkpoint import Checkpoint
from tests.support import curves, newest, train
from tests.toys import Counter, Walk

train = partial(train, kernels="reference")


def test_a_callback_sees_what_tensorboard_does(tmp_path):
    events = []
    assert train(Walk, tmp_path, seeds=2, callback=events.append).finished
    assert [(event.steps, event.folder) for event in events] == [(32, tmp_path), (64, tmp_path)]
    logged = {tag: points[-1][1] for tag, points in curves(tmp_path / "seed=1").items()}
    assert events[-1].scalars["seed=1"] == pytest.approx(logged)


def fail(event):
    raise KeyError("the user's own")


def test_a_callback_that_stops_or_raises_loses_nothing(tmp_path):
    settings = {"total_steps": 128, "checkpoint_every": 10**6}
    run = train(Counter, tmp_path, callback=lambda event: np.less(event.steps, 64), **settings)
    assert (run.steps, run.finished, newest(tmp_path).steps) == (64, False, [64])
    with pytest.raises(KeyError, match="the user's own"):
        ld.resume(tmp_path, env=Counter, callback=fail)
    assert newest(tmp_path).steps == [96]
    assert ld.resume(tmp_path, env=Counter).finished


class Careless(Counter):
    """Draws from every global stream, even while it is built."""

    def __init__(self):
        super().__init__(reward=0 * np.random.rand())

    def step(self, action):
        self.reward = action * (random.random() + np.random.rand() + torch.rand(()).item())
        return super().step(action)


def test_scoring_during_training_changes_no_weight(tmp_path):
    for name, settings in {"plain": {}, "scored": {"eval_every": 64, "eval_episodes": 2}}.items():
        torch.manual_seed(0)
        train(Careless, tmp_path / name, total_steps=160, log_every=100, **settings)
    torch.testing.assert_close(
        *(newest(tmp_path / name).network for name in ("plain", "scored")), rtol=0, atol=0
    )
    assert [step for step, _ in curves(tmp_path / "scored/seed=0")["eval/return"]] == [64, 128, 160]


def test_scores_choose_the_best_weights_across_a_resume(tmp_path):
    """Copies that are built later, as those for scoring are, pay what `pay` then holds."""
    pay, events = [1.0], []

    def watch(event):
        events.append(event.scalars["seed=0"])
        pay[0] = {32: 5.0, 64: 2.0, 96: 4.0}.get(event.steps, 0.0)

    def make():
        return Counter(reward=pay[0])

    train(make, tmp_path, eval_every=32, eval_episodes=1, callback=watch)
    second = newest(tmp_path).network
    ld.resume(tmp_path, env=make, total_steps=128, callback=watch)
    assert [point["eval/return"] for point in events] == [3, 15, 6, 12]
    best = Checkpoint.load(tmp_path / "best.pt")
    assert best.steps == [64]
    torch.testing.assert_close(best.network, second, rtol=0, atol=0)


def test_scoring_refuses_an_instance_before_any_work(tmp_path):
    with pytest.raises(ld.UsageError, match="--eval-every needs environments of its own"):
        train(SyncVectorEnv([Counter] * 4), tmp_path / "run", eval_every=32)
    assert not (tmp_path / "run").exists()


def test_explained_variance_by_hand():
    values, targets = torch.tensor([[[1.0, 7], [2, 7], [3, 7]], [[0, 1], [2, 2], [4, 3]]])[:, None]
    assert explained_variance(values, targets, mean_over_steps()).tolist() == [pytest.approx([0.75, 0])]


def test_overwriting_deletes_a_run_and_nothing_else(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ld.UsageError, match="is not empty"):
        train(Counter, tmp_path, overwrite=True)
    folder = train(Counter, tmp_path / "run", seeds=2, total_steps=96).folder
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(ld.UsageError, match="--overwrite"):
        train(Counter, folder)
    with pytest.raises(ld.UsageError, match="unknown environment"):
        train("no such task", folder, overwrite=True)
    assert newest(folder).steps == [96, 96]
    train(Counter, folder, overwrite=True, total_steps=32)
    assert newest(folder).steps == [32] and not (folder / "seed=1").exists()
    assert curves(folder / "seed=0")["episode/return"] == [(32, 3)]
    assert (folder / "notes.txt").read_text() == "mine"
