"""A task is cleared only after whole episodes of an agent in training."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import lambda_discrepancy as ld
from benchmarks.hidden_state_tasks import Late, Wearing
from tests.agent.detection.small_envs import Hub, RandomMDP, random_look


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    monkeypatch.setattr("lambda_discrepancy.agent.detection.sampled.FEWEST_TRAINING_STEPS", 0)


def test_wear_that_random_play_never_lets_build_up_is_found():
    result = ld.sampled_test(Wearing, steps=8000)
    assert (result.verdict, result.played_by) == ("detected", "a memoryless agent in training")


def test_a_question_beyond_the_longest_episode_is_not_cleared():
    result = ld.sampled_test(Late(cost=0.1), steps=2000)
    assert result.verdict == "inconclusive"
    assert "had not ended after 89 steps" in result.reason


@pytest.mark.parametrize("noise", [0, 1], ids=["a-rare-observation", "a-rare-prize-among-costs"])
def test_a_question_that_is_seldom_asked_is_found(noise):
    assert random_look(Late(delay=140, noise=noise, cost=0.1), 8000).verdict == "detected"


def test_a_task_that_is_too_wide_to_train_on_is_not_cleared():
    result = ld.sampled_test(Hub(), steps=2000)
    assert result.verdict == "inconclusive"
    assert "no agent could be trained" in result.reason


class Moved(gymnasium.Wrapper):
    """Keeps the mask of a `RandomMDP`, which fails on a forbidden action, in another place."""

    def __init__(self, place):
        super().__init__(RandomMDP(masked=True, limit=20))
        self.place, self.closed = place, False
        if place == "method":
            self.action_masks = lambda: self.mask
        if place == "observation":
            self.observation_space = spaces.Dict(state=spaces.Discrete(6), action_mask=spaces.MultiBinary(3))

    def moved(self, state, *rest):
        self.mask = rest[-1]["action_mask"]
        seen = {"state": state, "action_mask": self.mask} if self.place == "observation" else state
        return seen, *rest[:-1], {"action_masks": self.mask.astype(np.bool_)} if self.place == "info" else {}

    def reset(self, **options):
        return self.moved(*self.env.reset(**options))

    def step(self, action):
        return self.moved(*self.env.step(action))

    def close(self):
        self.closed = True


@pytest.mark.parametrize(("place", "steps"), [("info", 200), ("observation", 200), ("method", 2250)])
def test_masks_are_obeyed_wherever_they_are_and_an_instance_stays_open(place, steps):
    result = ld.sampled_test(env := Moved(place), steps=steps)
    assert (result.steps, env.closed) == (steps, False)
    assert result.verdict == ("not_detected" if steps > 2000 else "inconclusive")
