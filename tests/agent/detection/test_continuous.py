import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import lambda_discrepancy as ld
from benchmarks.hidden_state_tasks import Cue, Linear, TwoMotors
from tests.agent.detection.small_envs import Corridor, random_look


class Echo(gymnasium.Env):
    """Shows the action of `lag` steps ago, uniform in [-1, 1], plus noise of deviation 0.1. Never pays."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, lag):
        self.lag = lag

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.actions = [np.zeros(1)] * self.lag
        return self.np_random.normal(0, 0.1, 1), {}

    def step(self, action):
        self.actions.append(action)
        return self.actions.pop(0) + self.np_random.normal(0, 0.1, 1), 0.0, False, False, {}


class Fading:
    """A policy for the corridor, whose memory of the cue shrinks by `decay` at every step."""

    def __init__(self, decay):
        self.decay = decay

    def reset(self):
        self.cue = self.time = 0

    def act(self, observation, mask):
        self.cue = 2 * observation - 1 if observation < 2 else self.decay * self.cue
        self.time += 1
        return 0

    def memory(self):
        return np.array([self.cue, *(np.arange(1, 8) == self.time)])


def test_the_errors_the_clue_and_the_frames_of_a_late_action():
    result = ld.sampled_test(Echo(3), steps=3000)
    (effect,) = result.effects
    assert (result.verdict, result.frames) == ("detected", 4)
    assert effect.clues == ["an earlier action, 3 steps back"]
    assert effect.error == pytest.approx((1 / 3 + 0.1**2) ** 0.5, rel=0.06)
    assert effect.error_with_history == pytest.approx(0.1, abs=0.04)


@pytest.mark.parametrize("env", [gymnasium.make("Pendulum-v1"), TwoMotors(), Linear(tails=1), Echo(0)])
def test_an_mdp_raises_no_alarm(env):
    assert random_look(env, 3000).p_value > 0.05


def test_a_cue_is_traced_to_its_entry_and_its_step():
    result = ld.sampled_test(Cue, steps=3000)
    assert (result.effects[0].outcome, result.frames) == ("the reward", 11)
    assert result.effects[0].clues[0] == "observation[0], 10 steps back"


def test_no_window_is_enough_for_a_drifting_parameter():
    result = ld.sampled_test(Linear(gain=1), steps=4000)
    assert (result.verdict, result.frames) == ("detected", None)


@pytest.mark.parametrize(("decay", "verdict"), [(1, "not_detected"), (0.3, "detected"), (0, "detected")])
def test_a_memory_must_hold_the_cue_legibly(decay, verdict):
    assert ld.sampled_test(Corridor, steps=3000, policy=Fading(decay), memory=True).verdict == verdict


def test_a_memory_needs_a_policy():
    with pytest.raises(ld.UsageError, match="Pass policy"):
        ld.sampled_test(Corridor, memory=True)
