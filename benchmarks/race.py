"""Seconds from launch to a score, on one core, beside the peers. Needs Linux.

Usage: python -m benchmarks.race [TASK ...] [--runners NAME ...]
"""

import json
import os
import re
import statistics
import subprocess
import sys
import threading
import time
from collections import deque
from pathlib import Path

from benchmarks.speed_runs import HERE, PACKAGES, install, spawn
from benchmarks.stored import store
from benchmarks.tables import RESULTS
from lambda_discrepancy.agent.cli.common import Parser, short_errors
from lambda_discrepancy.envs.errors import UsageError

SCORES = {"tmaze": 3.8, "cartpole": 450, "pocman": 1500}
SEEDS, STRETCH = (100, 101, 102), 5000
REPORT = re.compile(r"^return (\d+) (\S+)")


def race(runner: str, task: str, seed: int, limit: float) -> dict[str, float | None]:
    """When the mean training return over a stretch of steps first reaches the score, and its best."""
    python = install(runner) if runner in PACKAGES else sys.executable
    command = [python, "-u", HERE / "race_runners.py", runner, task, seed]
    variables = {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(HERE.parent)}
    began, best = time.perf_counter(), None
    recent: deque[tuple[int, float]] = deque()
    with spawn(command, [min(os.sched_getaffinity(0))], variables, stdout=subprocess.PIPE) as process:
        (timer := threading.Timer(limit, process.kill)).start()
        try:
            for found in filter(None, map(REPORT.search, process.stdout)):
                recent.append((steps := int(found[1]), float(found[2])))
                while recent[0][0] <= steps - STRETCH:
                    recent.popleft()
                mean = round(statistics.fmean(value for _, value in recent), 2)
                best = mean if best is None else max(best, mean)
                if steps >= STRETCH and mean >= SCORES[task]:
                    return {"seconds": round(time.perf_counter() - began, 1), "steps": steps, "best": best}
            if process.wait() > 0:
                raise UsageError(f"{runner} stopped; its error is above.")
            return {"seconds": None, "steps": recent[-1][0] if recent else 0, "best": best}
        finally:
            timer.cancel()
            process.kill()


def main() -> None:
    parser, runners = Parser(__doc__), ["ours", *PACKAGES]
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"{', '.join(SCORES)} (default: all)")
    parser.add_argument("--runners", nargs="+", choices=runners, default=runners)
    parser.add_argument("--limit", type=float, default=180, help="seconds for a run (default: 180)")
    parser.add_argument(
        "--output", type=Path, default=RESULTS / "race.jsonl", help="other rows there are kept"
    )
    flags = parser.parse(None)
    if not set(flags.tasks) <= SCORES.keys():
        parser.error(f"choose tasks from {', '.join(SCORES)}")
    for task in flags.tasks or SCORES:
        for runner in flags.runners:
            runs = [race(runner, task, seed, flags.limit) for seed in SEEDS]
            result = {"row": f"{task}/{runner}", "limit": flags.limit, "runs": runs}
            print(json.dumps(result), flush=True)
            store(flags.output, result, sorted(f"{each}/{name}" for each in SCORES for name in runners))


if __name__ == "__main__":
    with short_errors():
        main()
