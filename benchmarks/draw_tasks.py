"""Draw docs/images/tasks.png: one frame of each built-in task, part-way through an episode.

Usage: python -m benchmarks.draw_tasks
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lambda_discrepancy.envs.pomdp import read_pomdp
from lambda_discrepancy.envs.tasks import Task, make_task, tabular_task
from lambda_discrepancy.envs.tasks.gym_env import TaskEnv

ROOT = Path(__file__).parent.parent
GUTTER = 4


def frame(task: Task, seed: int, actions: Iterable[int]) -> Any:
    env = TaskEnv(task, "rgb_array")
    env.reset(seed=seed)
    for action in actions:
        env.step(action)
    return np.pad(np.asarray(env.render()), ((GUTTER, GUTTER), (GUTTER, GUTTER), (0, 0)), constant_values=48)


def main() -> None:
    diagonals = [cell for cell in range(66) if (cell // 10 + cell % 10) % 3 == 0]
    stroll = ["uldr".index(move) for move in "llllluuuuuuuuuuuurrr"]
    tiger = tabular_task(read_pomdp(ROOT / "envs/pomdp/examples/tiger.POMDP"))
    top = [
        frame(make_task("rocksample_11_11"), 3, [3, 2, 2, 2, 2, 2, 11]),
        frame(make_task("battleship_10"), 9, diagonals),
        frame(make_task("pocman"), 0, stroll),
    ]
    bottom = [
        frame(make_task("tmaze_5"), 3, [2] * 4),
        frame(make_task("parity_check"), 0, [0]),
        frame(tiger, 0, [0]),
    ]
    sheet = np.vstack([np.hstack(top), np.hstack(bottom)])
    Image.fromarray(sheet).save(ROOT / "docs/images/tasks.png", optimize=True)


if __name__ == "__main__":
    main()
