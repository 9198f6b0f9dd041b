"""Ways to play the tasks that several test files share."""

from pathlib import Path

import numpy as np
import torch

from lambda_discrepancy import pomdp
from lambda_discrepancy.envs.tasks import TASK_NAMES, make_task, tabular_task, task_batch
from lambda_discrepancy.envs.tasks.gym_env import TaskEnv

CPU = torch.device("cpu")
ROOT = Path(__file__).parents[3]
EXAMPLES = Path(pomdp.__file__).parent / "examples"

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
        return tabular_task(pomdp.read_pomdp(EXAMPLES / name), **options)
    return make_task(name, **options)


def started(name, seed=0, **options):
    """An environment just after `reset`, and its live state, which a test may arrange."""
    env = TaskEnv(build(name, **options))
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
    rewards, endings, finished = [], [], np.zeros(count, int)
    while finished.min() < each:
        for actions in torch.from_numpy(generator.integers(task.layout.choices[0], size=(20, 1, count, 1))):
            if step.mask is not None:
                actions = torch.from_numpy(generator.random(step.mask.shape) + step.mask.numpy()).argmax(
                    2, True
                )
            step = batch.step(actions)
            rewards.append(step.reward.numpy()[0].copy())
            endings.append(step.terminated.numpy()[0] | step.truncated.numpy()[0])
        finished += np.sum(endings[-20:], axis=0)

    ended = np.array(endings).T
    wanted = ended.cumsum(axis=1, dtype=np.int16) - ended < each
    paid = np.array(rewards).T[wanted].astype(float)  # whole episodes, one after another
    lengths = np.diff(np.flatnonzero(ended[wanted]), prepend=-1)
    starts = lengths.cumsum() - lengths
    weights = (task.discount ** np.arange(lengths.max()))[np.arange(len(paid)) - starts.repeat(lengths)]
    return np.add.reduceat(paid, starts), lengths, np.add.reduceat(weights * paid, starts)


def assert_mean(samples, expected, error=0.0):
    """Within four standard errors, counting the `error` of the expected figure too."""
    margin = 4 * np.hypot(samples.std() / np.sqrt(len(samples)), error) + 1e-6 * max(1, abs(expected))
    assert abs(samples.mean() - expected) <= margin, f"{samples.mean()} is not {expected} ± {margin}"
