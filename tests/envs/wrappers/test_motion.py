import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from lambda_discrepancy.envs.wrappers import PositionsOnly, VelocitiesOnly, register_masked_ids

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # check_env's advice on wrapped environments
register_masked_ids()


def after_three_steps(env):
    env.reset(seed=0)
    env.action_space.seed(0)
    return [env.step(env.action_space.sample())[0] for _ in range(3)][-1]


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("CartPole-v1", lambda x, dx, a, da: ([x, a], [dx, da])),
        ("Pendulum-v1", lambda a, da: ([np.cos(a), np.sin(a)], [da])),
        ("Acrobot-v1", lambda a, b, da, db: ([np.cos(a), np.sin(a), np.cos(b), np.sin(b)], [da, db])),
        ("MountainCar-v0", lambda x, dx: ([x], [dx])),
        ("MountainCarContinuous-v0", lambda x, dx: ([x], [dx])),
    ],
)
def test_classic_control_against_the_true_state(name, split):
    for half, wrapper in enumerate([PositionsOnly, VelocitiesOnly]):
        env = wrapper(gymnasium.make(name))
        assert after_three_steps(env) == pytest.approx(split(*env.unwrapped.state)[half], abs=1e-6)


@pytest.mark.parametrize(
    ("name", "skipped"), [("Hopper", 1), ("Walker2d", 1), ("HalfCheetah", 1), ("Ant", 2)]
)
@pytest.mark.parametrize("exclude", [True, False])
def test_mujoco_ids_against_qpos_and_qvel(name, skipped, exclude):
    pytest.importorskip("mujoco")
    env = gymnasium.make(f"{name}NoVel-v5", exclude_current_positions_from_observation=exclude)
    assert np.array_equal(after_three_steps(env), env.unwrapped.data.qpos[skipped * exclude :])
    env = gymnasium.make(f"{name}NoPos-v5", exclude_current_positions_from_observation=exclude)
    assert np.array_equal(after_three_steps(env).clip(-10, 10), env.unwrapped.data.qvel.clip(-10, 10))
    assert env.spec.max_episode_steps == 1000


@pytest.mark.parametrize(
    "name",
    ["InvertedPendulum", "InvertedDoublePendulum", "Reacher", "Pusher", "Swimmer", "Humanoid"],
)
def test_other_mujoco_tasks_follow_only_their_half_of_the_state(name):
    pytest.importorskip("mujoco")
    env = gymnasium.make(f"{name}-v5").unwrapped
    env.reset(seed=0)
    qpos, qvel = env.data.qpos.copy(), env.data.qvel.copy()

    def seen(wrapper, qpos, qvel):
        env.set_state(qpos, qvel)
        return wrapper(env).observation(env._get_obs())

    assert np.array_equal(seen(PositionsOnly, qpos, qvel), seen(PositionsOnly, qpos, qvel + 1))
    assert (seen(PositionsOnly, qpos, qvel) != seen(PositionsOnly, qpos + 0.1, qvel)).mean() > 0.7
    assert seen(VelocitiesOnly, qpos + 0.1, qvel + 1) - seen(VelocitiesOnly, qpos, qvel) == pytest.approx(1)


@pytest.mark.parametrize(("name", "limit"), [("CartPoleNoVel-v1", 500), ("PendulumNoVel-v1", 200)])
def test_registered_ids(name, limit):
    env = gymnasium.make(name, render_mode="rgb_array")
    assert (env.observation_space.shape, env.spec.max_episode_steps) == ((2,), limit)
    assert env.unwrapped.render_mode == "rgb_array"
    assert isinstance(env.spec.entry_point, str)
    check_env(env, skip_render_check=True)
    assert gymnasium.make_vec(name, 3).reset(seed=0)[0].shape == (3, 2)
    pytest.importorskip("pygame")
    assert env.render().shape[2] == 3


def test_registering_twice_is_silent():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        register_masked_ids()
    assert not caught
