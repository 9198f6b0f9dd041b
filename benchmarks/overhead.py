"""The default agent's time and peak memory as multiples of a bare GRU's, on wide observations. Linux only.

python -m benchmarks.overhead

The environment costs next to nothing, so these are the worst ratios that a real one would show.
"""

import multiprocessing
import resource
import tempfile
import time
from typing import Any

import numpy as np

import lambda_discrepancy as ld
from benchmarks.footprint import Blank
from benchmarks.suite_tasks import VARIANTS

# An observation's shape, and the updates that are timed.
SHAPES = {(200,): 40, (2000,): 20, (7, 7, 3): 10, (84, 84, 3): 4}


def measure(shape: tuple[int, ...], settings: dict[str, Any]) -> tuple[float, int]:
    """An update's median CPU seconds, and the process's peak memory in MB."""
    times: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        ld.train(
            Blank,
            env_kwargs={"shape": list(shape)},
            **settings,
            total_steps=1024 * SHAPES[shape],
            log_every=1,
            callback=lambda event: times.append(time.process_time()),
            run_dir=folder,
            quiet=True,
            threads=1,
            device="cpu",
        )
    return float(np.median(np.diff(times))), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def main() -> None:
    print("| Observation | Steps a second | Time | Peak MB | Memory |\n|---|---|---|---|---|")
    # A process for each run, as a peak cannot be reset.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for shape in SHAPES:
            ours, bare = (pool.apply(measure, (shape, VARIANTS[name])) for name in ("ld", "bare_ld"))
            slower, larger = np.divide(ours, bare)
            name = " × ".join(map(str, shape))
            print(
                f"| {name} | {1024 / ours[0]:,.0f} | {slower:.2f}× | {ours[1]} | {larger:.2f}× |", flush=True
            )


if __name__ == "__main__":
    main()
