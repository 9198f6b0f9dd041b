import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

import lambda_discrepancy as ld
from lambda_discrepancy.agent.evaluation import probing
from tests.support import train


class Bits(gym.Env):
    """Shows one random bit a step."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.secret = [0], self.np_random.normal(size=(3, 3))
        return self.step(0)[::4]

    def step(self, action):
        self.bits.append(self.np_random.integers(2))
        truth = {
            "bits": np.array([1000 * self.bits[-1] + 5, self.bits[-2]]),
            "secret": self.secret,
            "fixed": np.ones(7),
        }
        return self.bits[-1], 0.0, len(self.bits) > 12, False, {"truth": truth}


def probed(folder, agent, file):
    train(Bits, folder, agent=agent, lr=0, hidden_size=32)
    (probe,) = ld.evaluate(folder, env=Bits, episodes=50, probe=file, state_key="truth")["probes"]
    assert probe["held_out"] <= 10
    return probe["state"]


def test_the_probe_finds_what_was_seen_and_nothing_else(tmp_path):
    scores = probed(tmp_path, "ld", True)
    assert scores["truth/bits[0]"] == pytest.approx({"memory": 1, "observation": 1}, abs=0.01)
    assert scores["truth/bits[1]"]["memory"] > 0.9 > 0.05 > scores["truth/bits[1]"]["observation"]
    # It is the same all through an episode, so a probe that was tested on its own episodes would find some.
    assert scores["truth/secret"]["memory"] < 0
    assert scores["truth/fixed"] == {"memory": None, "observation": None}
    with Image.open(tmp_path / "probe.png") as picture:
        assert picture.format == "PNG"


def test_no_memory_adds_nothing_even_when_rows_are_thinned(tmp_path, monkeypatch):
    monkeypatch.setattr(probing, "_MOST_NUMBERS", 20_000)
    monkeypatch.setattr("lambda_discrepancy.agent.evaluation.probe_picture.MOST_ARRAYS", 1)
    scores = probed(tmp_path, "memoryless", tmp_path / "a.svg")
    assert all(each["memory"] == pytest.approx(each["observation"]) for each in scores.values())
    assert scores["truth/bits[0]"]["memory"] > 0.99
