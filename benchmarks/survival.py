"""Evidence that a run survives kills, keeps its memory flat and grows linearly. Linux only.

python -m benchmarks.survival [kills] [memory] [growth]
"""

import logging
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lambda_discrepancy as ld
from lambda_discrepancy.agent.cli import train
from lambda_discrepancy.agent.run import folders
from lambda_discrepancy.agent.run.checkpoint import Checkpoint
from lambda_discrepancy.agent.run.resources import memory_needs
from lambda_discrepancy.agent.run.storage import checksum
from lambda_discrepancy.agent.settings.parts import CORES

# Every run is a fresh process, forked from one that has done the slow imports and nothing else.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["lambda_discrepancy.agent.run.launch", "numba"])
KILLS, UPDATES, STEPS_PER_UPDATE = 5, 60, 128  # for each core
KILLED_RUN = (
    "--env rocksample_5_5 --seeds 2 --hidden-size 32 --num-envs 4 --rollout-steps 32 --threads 1 "
    "--device cpu --traces 0.9 --window 2 --shortcut --aux feed --entropy-target 0.9 0.5 "
    f"--total-steps {UPDATES * STEPS_PER_UPDATE} --checkpoint-every {2 * STEPS_PER_UPDATE} --log-every 3"
).split()


def _train_silently(*arguments: str) -> None:
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    train.main(arguments)


def _start(target: Callable[..., None], *arguments: Any) -> Any:
    process = PROCESSES.Process(target=target, args=arguments)
    process.start()
    return process


def _saved_updates(folder: Path) -> int:
    """−1 before the first checkpoint."""
    saved = folders.checkpoints(folder) if folder.exists() else []
    return int(saved[0].stem.partition("_")[2]) // STEPS_PER_UPDATE if saved else -1


def _start_or_resume(folder: Path) -> Any:
    fresh, new = _saved_updates(folder) < 0, [*KILLED_RUN, "--core", folder.parent.name, "--run-dir"]
    return _start(_train_silently, *(new if fresh else ["--resume"]), str(folder))


def _wait_for(updates: int, folder: Path, process: Any) -> float:
    began = time.monotonic()
    while _saved_updates(folder) < updates and process.is_alive():
        time.sleep(0.002)
    return time.monotonic() - began


def _outcome(folder: Path) -> tuple[str, dict[str, Any]]:
    last = Checkpoint.load(folders.checkpoints(folder)[0])
    reader = EventAccumulator(str(folder / "seed=1")).Reload()
    tags = [tag for tag in reader.Tags()["scalars"] if not tag.startswith("perf/")]
    curves = {tag: [(point.step, point.value) for point in reader.Scalars(tag)] for tag in tags}
    return checksum([last.network, last.training, Checkpoint.load(folder / folders.BEST).network]), curves


def kills(root: Path) -> None:
    for core in CORES:
        _kills(root / core)


def _kills(root: Path) -> None:
    whole, broken, draws = root / "whole", root / "broken", random.Random(root.name)
    process = _start_or_resume(whole)
    start_up = _wait_for(0, whole, process)
    per_update = _wait_for(UPDATES, whole, process) / UPDATES
    process.join()
    while_saving = while_starting = 0
    for kill in range(KILLS):
        process = _start_or_resume(broken)
        if kill % 10 == 0:
            time.sleep(draws.uniform(0, start_up / 2))
            while_starting += 1
        else:
            _wait_for(max(4 * kill, _saved_updates(broken) + 1), broken, process)
            time.sleep(draws.uniform(0, 2 * per_update))
        process.kill()
        process.join()
        if process.exitcode != -signal.SIGKILL:
            sys.exit(f"run {kill} ended by itself, with exit code {process.exitcode}")
        while_saving += any(broken.glob("*.partial"))
    _start_or_resume(broken).join()
    (state, curves), (wanted_state, wanted_curves) = _outcome(broken), _outcome(whole)
    print(f"{root.name}, {KILLS} SIGKILLs: {while_starting} in start-up, {while_saving} while saving.")
    print(f"Final state identical: {state == wanted_state}. Curves identical: {curves == wanted_curves}.")
    if (state, curves) != (wanted_state, wanted_curves):
        sys.exit(1)


def memory(root: Path) -> None:
    folder, total = root / "long", 3_000_000  # ten times its default
    process = _start(
        _train_silently, "--env", "tmaze_10", "--total-steps", str(total), "--run-dir", str(folder)
    )
    watched, sizes = psutil.Process(process.pid), []
    for tenth in range(1, 10):
        _wait_for(total * tenth // 10 // STEPS_PER_UPDATE, folder, process)
        time.sleep(0.5)  # past the checkpoint's own buffers
        sizes.append(watched.memory_info().rss / 1e6)
    process.join()
    print(f"tmaze_10 for {total:,} steps, resident MB after each tenth:", *(f"{size:.1f}" for size in sizes))


def _measure(folder: Path, settings: dict[str, int], answers: Any) -> None:
    def run(name: str, updates: int, **sizes: Any) -> float:
        began = time.process_time()
        steps = updates * sizes["num_envs"] * sizes["rollout_steps"]
        ld.train("rocksample_11_11", run_dir=folder / name, total_steps=steps, **common, **sizes)
        return time.process_time() - began

    common: dict[str, Any] = {"quiet": True, "threads": 1, "device": "cpu", "checkpoint_every": 10**9}
    common |= {"traces": [0.9], "window": 4, "shortcut": True, "aux": ["feed"], "hidden_size": 32}
    run("warm", 1, num_envs=4, rollout_steps=1)
    before = psutil.Process().memory_info().rss
    run("first", 3, **settings)  # also pays for whatever is set up once per size
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    short, long = run("short", 1, **settings), run("long", 6, **settings)
    last = Checkpoint.load(folders.checkpoints(folder / "long")[0])
    answers.put(((long - short) / 5, peak, sum(memory_needs(last.config, last.layout, True).values())))


def growth(root: Path) -> None:
    usual, answers = {"seeds": 1, "num_envs": 16, "rollout_steps": 64}, PROCESSES.SimpleQueue()
    print("| Run | CPU seconds per update | Peak MB above start-up | Estimate, MB |")
    cases = [{}, *({name: 10 * size} for name, size in usual.items())]
    for index, change in enumerate(cases):
        process = _start(_measure, root / str(index), usual | change, answers)
        process.join()
        if process.exitcode:
            sys.exit(1)
        seconds, peak, estimate = answers.get()
        print(f"| {change or usual} | {seconds:.3f} | {peak / 1e6:.0f} | {estimate / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    logging.getLogger("tensorboard").setLevel(logging.ERROR)  # its reader announces every resume
    parts = {part.__name__: part for part in (kills, memory, growth)}
    if not parts.keys() >= set(sys.argv[1:]):
        sys.exit(__doc__)
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
