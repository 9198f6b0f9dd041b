import random
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformAction, TransformObservation, TransformReward

from lambda_discrepancy.agent.detection.play import play
from lambda_discrepancy.agent.detection.sampled import sampled_test
from lambda_discrepancy.agent.detection.values import measure_gap
from lambda_discrepancy.envs.errors import EnvError, UsageError
from tests.agent.detection.small_envs import Clock, Corridor, Hub, RandomMDP, Scored, random_look


def rng(seed=0):
    return np.random.default_rng(seed)


def test_the_hand_worked_t_maze():
    result = sampled_test(Corridor(), steps=21_000, discount=0.9)
    # TD sees grey lead to grey four times in five. Monte Carlo follows each episode.
    grey = 1.95 * 0.9 * 0.2 / (1 - 0.9 * 0.8)
    td = np.array([0.9 * grey, 0.9 * grey, grey, 1.95])
    monte_carlo = np.array([4 * 0.9**6, -0.1 * 0.9**6, 1.95 * np.mean(0.9 ** np.arange(1, 6)), 1.95])
    rows = sorted(result.values, key=lambda row: row.observation)
    assert [row.td for row in rows] == pytest.approx(td, abs=0.1)
    assert [row.monte_carlo for row in rows] == pytest.approx(monte_carlo, abs=0.1)
    assert [row.monte_carlo for row in rows[:2]] == pytest.approx(monte_carlo[:2])
    assert result.discrepancy_sq == pytest.approx(np.mean((td - monte_carlo) ** 2), rel=0.03)
    assert (result.verdict, result.discrepancy_p_value) == ("detected", 0.005)
    # The gap shows at the cues, but it is the corridor and the junction that are aliased.
    assert {row.observation for row in result.values[:2]} == {"0", "1"}
    clues = {row.observation: row.clue for row in result.aliased}
    assert set(clues) == {"2", "3"}
    assert clues["3"].startswith(("whether 0 was seen", "whether 1 was seen"))


def test_monte_carlo_values_are_the_mean_returns_of_whole_episodes():
    episodes = play(Corridor(), 700, rng())
    returns = episodes.reward.reshape(-1, 7)[:, -1:] * 0.9 ** np.arange(6, -1, -1)
    for row in measure_gap(episodes, 0.9, rng()).estimates:
        shown = [episodes.state.names[symbol] == row.observation for symbol in episodes.state.now]
        assert row.monte_carlo == pytest.approx(returns.ravel()[shown].mean())


@pytest.mark.parametrize(
    "env",
    [RandomMDP(limit=4), RandomMDP(states=60, ending=0.2, paying=0.05), RandomMDP(masked=True)],
    ids=["short-limit", "rare-observations-and-rewards", "masked-and-endless"],
)
def test_p_values_are_uniform_in_an_mdp(env):
    results = [random_look(env, steps=1000, seed=seed) for seed in range(25)]
    assert sum(result.verdict == "detected" for result in results) <= 3
    assert np.mean([result.discrepancy_p_value for result in results]) == pytest.approx(0.5, abs=0.17)
    assert not any(result.aliased for result in results)


def test_rare_successors_do_not_betray_a_time_limit():
    for seed in range(2):
        assert random_look(Hub(), steps=12_000, seed=seed).verdict != "detected"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_in_a_running_score_is_not_hidden_state(dtype):
    scored = random_look(Scored(RandomMDP(limit=50), dtype), steps=4000)
    exact = random_look(TransformReward(RandomMDP(limit=50), lambda reward: reward - 0.1), steps=4000)
    assert scored.verdict == exact.verdict == "not_detected"


def test_rewards_whose_squares_would_overflow_are_refused():
    with pytest.raises(UsageError, match="Scale rewards down"):
        sampled_test(TransformReward(RandomMDP(), lambda reward: 1e200 * reward), steps=1000)


def test_the_seed_reaches_the_global_streams_and_the_callers_are_restored():
    def noisy():
        scale = np.random.random()
        return TransformReward(Corridor(), lambda reward: scale * np.random.random() + random.random())

    state = random.getstate()
    first = sampled_test(noisy, steps=1000)
    assert random.getstate() == state
    np.random.random(), random.random()
    assert sampled_test(noisy, steps=1000) == first != sampled_test(noisy, steps=1000, seed=1)


def test_a_markov_observation_is_not_named_when_others_are_aliased():
    merged = TransformObservation(RandomMDP(ending=0.05), lambda state: min(state, 3), spaces.Discrete(4))
    assert [row.observation for row in sampled_test(merged).aliased] == ["3"]


def test_a_time_limit_is_not_hidden_state_but_an_unseen_countdown_is():
    truncating = random_look(Clock(5, terminates=False, noise=0.1), steps=4000, discount=0.9)
    assert truncating.verdict == "not_detected"
    assert (truncating.values[0].td, truncating.values[0].monte_carlo) == pytest.approx((10, 10), abs=0.1)
    for length in 5, 40:
        terminating = sampled_test(Clock(length), steps=4000, discount=0.9)
        assert terminating.discrepancy_p_value == 0.005
        assert terminating.values[0].td == pytest.approx(1 / (1 - 0.9 * (1 - 1 / length)))
        assert [row.observation for row in terminating.aliased] == ["0"]


@pytest.mark.parametrize("discount", [1.0, 0.0, None])
def test_endless_episodes_get_a_usable_discount(discount):
    result = sampled_test(Clock(None, noise=0.1), steps=1900, discount=discount)
    assert result.discount == 0.99
    assert result.values[0].td == pytest.approx(100, abs=1)


def test_a_deterministic_mdp_has_no_gap_at_all():
    result = random_look(gymnasium.make("CliffWalking-v1", max_episode_steps=100), 5000)
    assert (result.verdict, result.discrepancy_sq, result.p_value) == ("not_detected", 0, 1)


def test_the_scale_of_rewards_does_not_matter():
    p_values = {
        sampled_test(TransformReward(RandomMDP(ending=0.1), lambda r, k=k: k * r), steps=1500).p_value
        for k in (1e-12, 1, 1e12)
    }
    assert len(p_values) == 1


def test_an_absorbing_state_does_not_eat_the_budget():
    class Stuck(Corridor):
        def step(self, action):
            observation, reward, *_ = super().step(action)
            return observation, reward - 1, False, False, {}

    assert play(Stuck(), 10_000, rng()).time[2000:].max() < 20
    assert play(RandomMDP(), 10_000, rng()).time.max() == 199


@pytest.mark.parametrize(
    ("env", "steps", "reason"),
    [
        (Corridor(), 1, "too few"),
        (Corridor(), 999, "too few"),
        (RandomMDP(paying=0, limit=50), 4000, "No reward was seen"),
        (RandomMDP(paying=0.005, limit=50), 4000, "but the usual reward of 0"),
        (Clock(50, terminates=False), 4000, "Every step paid 1"),
        (Clock(None, noise=1), 4000, "had not ended after 126 steps"),
        (Clock(120, terminates=False, noise=1), 4000, "Only 33 episodes ended"),
        (Clock(1, noise=1), 4000, "lasts one step"),
        (Clock(1, terminates=False, noise=1), 4000, "lasts one step"),
        (RandomMDP(states=3000, limit=50), 4000, "different observations"),
    ],
)
def test_inconclusive(env, steps, reason):
    result = random_look(env, steps)
    assert result.verdict == "inconclusive"
    assert reason in result.reason


@pytest.mark.parametrize(
    ("space", "encode", "junction"),
    [
        (spaces.Discrete(4, start=-7), lambda o: np.array(o - 7), "-4"),
        (spaces.Box(0, 1, (8,)), lambda o: np.eye(8)[o], "ones at 3"),
        (spaces.Box(0, 1, (1,)), lambda o: np.float32([o / 10]), "[0.3]"),
        (spaces.MultiBinary(2), lambda o: np.int8([o // 2, o % 2]), "[1 1]"),
        (spaces.Tuple([spaces.Discrete(2)] * 2), lambda o: divmod(o, 2), "(1, 1)"),
        (spaces.Dict(a=spaces.Discrete(4), b=spaces.Text(3)), lambda o: {"a": o, "b": "go"}, "a=3, b='go'"),
        (spaces.Box(0, 255, (9, 9, 3), np.uint8), lambda o: np.full((9, 9, 3), 2 + o, np.uint8), "#2 [...]"),
    ],
)
def test_any_finite_encoding_gives_the_same_answer(space, encode, junction):
    result = sampled_test(TransformObservation(Corridor(), encode, space), steps=1500)
    assert result.discrepancy_sq == sampled_test(Corridor(), steps=1500).discrepancy_sq > 0
    assert junction in [row.observation for row in result.aliased]


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=4),
        spaces.Discrete(10**6),
        spaces.MultiDiscrete([2, 3], start=[1, -1]),
        spaces.MultiBinary(2),
        spaces.Box(3, 5, (2,)),
    ],
)
def test_every_kind_of_action(space):
    taken = []
    env = TransformAction(Corridor(), lambda action: taken.append(action) or 0, space)
    assert sampled_test(env, steps=10_000 if space == spaces.Discrete(10**6) else 1500).verdict == "detected"
    assert all(action in space for action in taken[:100])
    assert len({str(action) for action in taken[:100]}) > 2


def test_images_that_never_repeat_are_refused():
    space = spaces.Box(0, 255, (9, 9, 3), np.uint8)
    with pytest.raises(UsageError, match="does not apply to images"):
        sampled_test(TransformObservation(Corridor(), lambda _: space.sample(), space))


@pytest.mark.parametrize("flags", [{"steps": 0}, {"steps": 10**12}, {"seed": -1}])
def test_bad_numbers_are_refused(flags):
    with pytest.raises(UsageError, match=f"--{next(iter(flags))} must be"):
        sampled_test(Corridor(), **flags)


class OldStyle(Corridor):
    def step(self, action):
        return 0, 0.0, False, {}


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (TransformReward(Corridor(), lambda reward: np.nan if reward else 0.0), "step 7: reward is nan"),
        (TransformObservation(Corridor(), lambda o: o, spaces.Discrete(3)), "step 6: observation is 3"),
        (TransformReward(Corridor(), lambda reward: 1 / 0), "ZeroDivisionError"),
        (TransformReward(Corridor(), lambda reward: sys.exit(0)), "SystemExit"),
        (TransformObservation(Corridor(), lambda o: o / 2, spaces.Discrete(3)), r"observation is \d.5"),
        (OldStyle(), r"step 1: step\(\) must return"),
    ],
)
def test_a_broken_environment_is_located(env, message):
    with pytest.raises(EnvError, match=message):
        sampled_test(env)
