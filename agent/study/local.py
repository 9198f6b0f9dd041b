"""Training jobs on this machine: in this process, or in a process per core or GPU."""

import dataclasses
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from dataclasses import dataclass, field
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import torch
from gymnasium.vector.utils import CloudpickleWrapper

from lambda_discrepancy.envs.errors import EnvError, RunError, UsageError

from ..notices import notify
from ..run.resources import OutOfMemoryError, TooLargeError, available_memory, choose_device
from ..run.signals import StopRequest
from ..settings.config import Runtime
from ..settings.parts import given_classes, own_parts
from .jobs import Job

PROCESS_BYTES = 800_000_000  # Python, torch and the kernels
MARGIN = 0.8  # the share of free memory that is planned for: estimates are rough, and what is free changes
STREAMS, MOST_STREAMS = 8, 24  # CUDA has 8 work queues unless told otherwise, and torch 32 streams
_POLL_SECONDS = 0.2
_NO_ROOM = 12  # a job's exit code


@dataclass(frozen=True)
class Slots:
    devices: list[str]  # one for each job that may train at once
    memory: int  # bytes for each
    streams: bool = False  # whether they are streams of one GPU, and not processes


@dataclass
class Ending:
    signal: int | None = None
    failed: list[str] = field(default_factory=list)
    too_large: list[str] = field(default_factory=list)  # those of the failed jobs that lacked memory

    def fail(self, name: str, for_memory: bool) -> None:
        self.failed.append(name)
        self.too_large += [name] * for_memory


def find_slots(runtime: Runtime, count: int | None, largest: int, compiled: bool = False) -> Slots:
    """One per GPU or core, or fewer if that many could not each hold `largest` bytes.

    Compiled tasks leave the host little to do, so a lone GPU takes several of them as streams.
    """
    devices = [choose_device(runtime.device)]
    if devices[0].type == "cuda":
        if ":" not in runtime.device:
            devices = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
        if compiled and len(devices) == 1:
            memory = int(MARGIN * _capacity(devices[0]))
            # Graphs keep memory too, hence the 2.
            streams = min(count or STREAMS, MOST_STREAMS, memory // max(2 * largest, 1))
            return Slots([str(devices[0])] * max(streams, 1), memory, streams=True)
        count = count or len(devices)
    count = count or torch.get_num_threads() // max(runtime.threads or 1, runtime.workers)
    free = min(map(_capacity, devices))
    count = min(count, len(devices) * (free // (largest + PROCESS_BYTES)))
    count = max(count, 1) if os.name == "posix" else 1
    sharing = -(-count // len(devices))
    memory = int(MARGIN * (free // sharing - PROCESS_BYTES * (count > 1)))
    return Slots([str(devices[index % len(devices)]) for index in range(count)], memory)


def _capacity(device: torch.device) -> int:
    """To ask what is free on a GPU would open a context there, and take memory from the jobs."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return available_memory(device)


def train_jobs(study: Path, jobs: list[Job], runtime: Runtime, devices: list[str], deadline: float) -> Ending:
    """Until all have ended, the deadline has passed, or a signal comes.

    A job that fails does not stop the others.
    """
    devices = devices[: len(jobs)]
    if len(devices) > 1:
        return _side_by_side(study, jobs, runtime, devices, deadline)
    ending = Ending()
    for index, job in enumerate(jobs):
        if ending.signal or (index and time.monotonic() >= deadline):
            break
        if not job.quiet:
            notify(f"job {index + 1} of {len(jobs)}: {job.name}")
        try:
            ending.signal = attempt(study, job, until(deadline, runtime, devices[0]), ending)
        except KeyboardInterrupt:  # before its first update
            ending.signal = signal.SIGINT
    return ending


def attempt(study: Path, job: Job, runtime: Runtime, ending: Ending) -> int | None:
    """Train a job, or say why not and note it in `ending`. Returns the signal that stopped it."""
    try:
        return job.train(study, runtime).signal
    except (UsageError, EnvError, RunError) as error:
        notify(f"error: {error}")
        ending.fail(job.name, isinstance(error, TooLargeError | OutOfMemoryError))
        return None


def until(deadline: float, runtime: Runtime, device: str) -> Runtime:
    minutes = None if deadline == math.inf else max(deadline - time.monotonic(), 0) / 60
    return dataclasses.replace(runtime, device=device, max_minutes=minutes)


def _given(job: Job) -> Any:
    """The ids and classes that this process was given from Python, and that the job uses."""
    specs = {name: spec for name, spec in gym.registry.items() if name == job.recipe.name}
    classes = {name: given_classes[name] for name in own_parts(job.config) if name in given_classes}
    return CloudpickleWrapper((specs, classes))  # type: ignore[arg-type]  # it pickles anything


class _Process:
    """A job in a process of its own. What it prints is passed on under the job's name."""

    def __init__(self, study: Path, job: Job, *how: Any) -> None:
        context = multiprocessing.get_context("spawn")  # neither CUDA nor OpenMP survives a fork
        self.name, self.unfinished_line = job.name, b""
        self.output, write_end = context.Pipe(duplex=False)
        self.process = context.Process(target=_work, args=(write_end, _given(job), study, job, *how))
        # The child inherits the mask, so that Ctrl-C reaches it only through this process.
        resource_tracker.ensure_running()  # which would lift the mask
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        # Or the child would run the user's script again. What it needs from there is in its arguments.
        main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            self.process.start()
        finally:
            sys.modules["__main__"] = main
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        write_end.close()

    def relay(self) -> None:
        while self.output.poll() and (data := os.read(self.output.fileno(), 65536)):
            *lines, self.unfinished_line = (self.unfinished_line + data).split(b"\n")
            for line in lines:
                if line and not line.startswith(b"Stopping after"):  # this process has said so
                    notify(f"{self.name}: {line.decode(errors='replace')}")


def _side_by_side(
    study: Path, jobs: list[Job], runtime: Runtime, devices: list[str], deadline: float
) -> Ending:
    waiting, ending = list(jobs), Ending()
    running: dict[int, _Process] = {}
    threads = max(1, torch.get_num_threads() // len(devices))
    first_round = True
    with StopRequest() as stop:
        try:
            while True:
                if stop.received or (not first_round and time.monotonic() >= deadline):
                    waiting.clear()
                first_round = False
                for slot, device in enumerate(devices):
                    if waiting and slot not in running:
                        running[slot] = _Process(study, waiting.pop(0), runtime, device, deadline, threads)
                if not running:
                    break
                if stop.received and not ending.signal:
                    ending.signal = stop.received
                    for child in running.values():
                        child.process.terminate()
                wait([child.process.sentinel for child in running.values()], _POLL_SECONDS)
                for slot, child in list(running.items()):
                    code = child.process.exitcode
                    child.relay()
                    if code is not None:
                        del running[slot]
                        if code and not (stop.received and -code in (stop.received, signal.SIGTERM)):
                            notify(f"error: {child.name} ended with exit code {code}.")
                            ending.fail(child.name, code == _NO_ROOM)
        finally:
            for child in running.values():
                child.process.terminate()
    return dataclasses.replace(ending, signal=stop.received)


def _work(
    output: Connection,
    given: Any,
    study: Path,
    job: Job,
    runtime: Runtime,
    device: str,
    deadline: float,
    threads: int,
) -> None:
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    gym.registry.update(given.fn[0])
    given_classes.update(given.fn[1])
    torch.set_num_threads(threads)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        job.train(study, until(deadline, runtime, device))
    except (UsageError, EnvError, RunError) as error:
        notify(f"error: {error}")
        raise SystemExit(_NO_ROOM if isinstance(error, TooLargeError | OutOfMemoryError) else 1) from None


def _stop_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    for stream in (1, 2):  # nobody reads the pipe now, and a failed write would forestall the save
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    os.kill(os.getpid(), signal.SIGTERM)
