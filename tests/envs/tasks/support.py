"""Ways to play the tasks that several test files share."""

from pathlib import Path

import numpy as np
import torch

import envs.pomdp
from envs.tasks import TASK_NAMES, make_task, tabular_task, task_batch, task_env

CPU = torch.device("cpu")
ROOT = Path(__file__).parents[3]
EXAMPLES = Path(envs.pomdp.__file__).parent / "examples"

# One task for each set of rules, and so for each compilation.
KINDS = ["tmaze_1", "rocksample_5_5", "battleship_10", "pocman", "parity_check", "tiger.POMDP"]
VARIANTS = [
    *((name, {}) for name in (*TASK_NAMES, "tiger.POMDP", "machine.POMDP")),
    *((name, {"privileged": True}) for name in KINDS),
    ("rocksample_7_8", {"readings": "one_step"}),
    ("pocman", {"as_published": True}),
]


def build(name, **options):
    if name.endswith(".POMDP"):
        return tabular_task(envs.pomdp.read_pomdp(EXAMPLES / name), **options)
    return make_task(name, **options)


def started(name, seed=0, **options):
    """An environment just after `reset`, and its live state, which a test may arrange."""
    env = task_env(build(name, **options))
    env.reset(seed=seed)
    return env, env._slots.states[0]


def random_actions(task, *shape):
    return torch.from_numpy(np.random.default_rng(0).integers(task.layout.choices[0], size=(*shape, 1)))


def record(batch, script):
    """Every field of every step, as CPU tensors with time first."""
    steps = [
        [field.cpu().clone() for field in batch.step(actions) if field is not None] for actions in script
    ]
    return [torch.stack(field) for field in zip(*steps, strict=True)]


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def uniform_episodes(task, count, each=1):
    """Returns, lengths and discounted returns of a uniform policy: `each` episodes from `count` seeds.

    A fixed number per environment keeps short episodes from being favoured.
    """
    batch, generator = task_batch(task, 1, count, CPU), np.random.default_rng(0)
    step = batch.reset([range(count)])
    totals = np.zeros((3, each + 1, count))  # the extra episode collects all that comes too late
    episode, everyone = np.zeros(count, int), np.arange(count)
    running, weight = np.zeros((3, count)), np.ones(count)
    while episode.min() < each:
        if step.mask is None:
            actions = generator.integers(task.layout.choices[0], size=count)
        else:
            actions = (generator.random(step.mask.shape[1:]) + step.mask[0].numpy()).argmax(axis=1)
        step = batch.step(torch.from_numpy(actions).view(1, count, 1))
        reward = step.reward[0].numpy()
        running[0] += reward
        running[1] += 1
        running[2] += weight * reward
        weight *= task.discount
        ended = everyone[(step.terminated | step.truncated)[0].numpy()]
        totals[:, episode[ended], ended] = running[:, ended]
        episode[ended] = np.minimum(episode[ended] + 1, each)
        running[:, ended], weight[ended] = 0, 1
    return totals[:, :each].reshape(3, -1)


def assert_mean(samples, expected, error=0.0):
    """Within four standard errors, counting the `error` of the expected figure too."""
    margin = 4 * np.hypot(samples.std() / np.sqrt(len(samples)), error) + 1e-6 * max(1, abs(expected))
    assert abs(samples.mean() - expected) <= margin, f"{samples.mean()} is not {expected} ± {margin}"
