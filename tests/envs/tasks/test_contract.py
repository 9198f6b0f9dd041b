"""What every task promises, whatever its rules."""

import pickle

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

from lambda_discrepancy.envs.tasks import task_batch
from lambda_discrepancy.envs.tasks.gym_env import TaskEnv
from lambda_discrepancy.envs.tasks.rules import STEPS
from tests.envs.tasks.support import CPU, VARIANTS, assert_same, build, random_actions, record

SEEDS = [[0, 1, 2], [2**63 - 1, 77, 2**40]]
LIMIT = 40


@pytest.fixture(params=VARIANTS, ids=lambda variant: "-".join([variant[0], *variant[1]]))
def task(request):
    name, options = request.param
    return build(name, **options, max_steps=LIMIT)


def fresh_batch(task, seeds=SEEDS):
    batch = task_batch(task, len(seeds), len(seeds[0]), CPU)
    batch.reset(seeds)
    return batch


@pytest.mark.filterwarnings("error")
def test_passes_gymnasiums_checker(task):
    check_env(TaskEnv(task), skip_render_check=True)


def test_gymnasium_and_batch_agree_step_for_step(task):
    script = random_actions(task, 3 * LIMIT + 5, 2, 3)
    batch = task_batch(task, 2, 3, CPU)
    first = [None if field is None else field.clone() for field in batch.reset(SEEDS)]
    observations, successors, rewards, terminated, truncated, *masks = map(np.asarray, record(batch, script))
    assert (terminated | truncated).sum(axis=0).min() >= 3
    assert bool(masks) == task.layout.masked

    for member, slot in np.ndindex(2, 3):
        env = TaskEnv(task)
        observation, info = env.reset(seed=SEEDS[member][slot])
        assert np.array_equal(observation, first[0][member, slot])
        assert not masks or np.array_equal(info["action_mask"], first[5][member, slot])
        for time, actions in enumerate(script.numpy()):
            at = time, member, slot
            observation, *outcome, info = env.step(actions[member, slot, 0])
            assert observation in env.observation_space
            assert np.array_equal(observation, successors[at])
            assert outcome == [rewards[at], terminated[at], truncated[at]]
            if terminated[at] or truncated[at]:
                observation, info = env.reset()
            assert np.array_equal(observation, observations[at])
            assert not masks or np.array_equal(info["action_mask"], masks[0][at])


def test_batch_has_the_promised_shapes(task):
    size, choices = task.layout.observation_size, task.layout.choices[0]
    step = task_batch(task, 2, 3, CPU).reset(SEEDS)
    expected = [((2, 3, size), torch.float32)] * 2 + [((2, 3), torch.float32)] + [((2, 3), torch.bool)] * 2
    assert [(field.shape, field.dtype) for field in step[:5]] == expected
    assert step.mask is None or (step.mask.shape, step.mask.dtype) == ((2, 3, choices), torch.bool)
    assert torch.equal(step.observation, step.successor)
    assert not any(field.any() for field in step[2:5])


def test_a_member_depends_on_its_own_seeds_alone(task):
    script = random_actions(task, 2 * LIMIT, 2, 3)
    together = record(fresh_batch(task), script)
    alone = record(fresh_batch(task, SEEDS[1:]), script[:, 1:])
    assert_same([field[:, 1:] for field in together], alone)


def test_seeds_matter_and_reset_forgets_the_past(task):
    # With the same actions everywhere, only the seeds can make the environments differ.
    script = random_actions(task, 10 * LIMIT, 1, 1).expand(-1, 2, 3, 1)
    batch = fresh_batch(task)
    first = record(batch, script[:LIMIT])
    batch.reset(SEEDS)
    assert_same(record(batch, script[:LIMIT]), first)

    def differ_after(actions):
        batch.step(actions)
        return len(batch.state_dict()["states"][:, STEPS:].unique(dim=0)) > 1

    assert any(map(differ_after, script))


def test_a_saved_batch_continues_exactly(task, tmp_path):
    script = random_actions(task, 2 * LIMIT, 2, 3)
    batch = fresh_batch(task)
    record(batch, script[:17])
    saved = batch.state_dict()
    expected = record(batch, script[17:])
    torch.save(saved, tmp_path / "state.pt")
    restored = task_batch(task, 2, 3, CPU)
    restored.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    assert_same(record(restored, script[17:]), expected)


def test_a_pickled_environment_continues_exactly(task):
    env = TaskEnv(task)
    env.reset(seed=5)
    copy = pickle.loads(pickle.dumps(env))
    for action in random_actions(task, 2).flatten().tolist():
        ours, theirs = env.step(action), copy.step(action)
        np.testing.assert_equal(ours, theirs)
        if ours[2]:
            break


def test_the_time_limit_truncates(task):
    _, _, _, terminated, truncated, *_ = record(fresh_batch(task), random_actions(task, 3 * LIMIT, 2, 3))
    age = torch.zeros(2, 3)
    for over, late in zip(terminated, truncated, strict=True):
        age += 1
        assert torch.equal(late, age == LIMIT)
        age[over | late] = 0


def test_actions_out_of_range_count_as_the_nearest(task):
    wild = (2 * random_actions(task, LIMIT, 2, 3).remainder(2) - 1) * 2**62
    tame = wild.clamp(0, task.layout.choices[0] - 1)
    assert_same(record(fresh_batch(task), wild), record(fresh_batch(task), tame))


@pytest.mark.parametrize("mode", ["ansi", "rgb_array"])
def test_rendering_follows_the_episode_without_touching_it(task, mode):
    env, unwatched = TaskEnv(task, mode), TaskEnv(task)
    env.reset(seed=1), unwatched.reset(seed=1)
    first = env.render()
    for action in random_actions(task, LIMIT).flatten().tolist():
        outcome = env.step(action)
        np.testing.assert_equal(outcome, unwatched.step(action))
        if outcome[2] or outcome[3]:
            break
    last = env.render()
    if mode == "ansi":
        assert "step 0" in first and "step 0" not in last
    else:
        assert first.dtype == np.uint8 and first.shape == last.shape == (len(first), 512, 3)
        assert (first != last).any()
