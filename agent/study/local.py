"""Training jobs on this machine: in this process, or in a process per core or GPU."""

import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import IO, Any

import gymnasium as gym
import torch
from gymnasium.vector.utils import CloudpickleWrapper

from lambda_discrepancy.envs.contract import FAILURES
from lambda_discrepancy.envs.errors import EnvError, RunError, UsageError

from ..notices import notify
from ..run.loop import Callback, Event
from ..run.resources import OutOfMemoryError, TooLargeError, available_memory, choose_device
from ..run.signals import StopRequest
from ..settings.config import Runtime
from ..settings.parts import given_classes, own_parts
from .jobs import Job

PROCESS_BYTES = 800_000_000  # Python, torch and the kernels
MARGIN = 0.8  # the share of free memory that is planned for: estimates are rough, and what is free changes
_POLL_SECONDS = 0.2
_NO_MEMORY = 12  # a job's exit status
# Unlike a process from `multiprocessing`, this one does not run the user's script again.
_CHILD = "import pickle, sys; sys.path = pickle.load(sys.stdin.buffer); pickle.load(sys.stdin.buffer)()"


@dataclass
class Ending:
    signal: int | None = None
    failed: dict[str, int] = field(default_factory=dict)  # each job's exit status
    dismissed: bool = False  # by the callback

    def lacked_memory(self, job: Job) -> bool:
        return self.failed.get(job.name) == _NO_MEMORY


class _Listener:
    """A study's callback, for one job at a time. Once it has returned False or raised, every job stops."""

    def __init__(self, callback: Callback | None) -> None:
        self.callback, self.lock, self.dismissed = callback, threading.Lock(), False
        self.error: BaseException | None = None

    def __call__(self, event: Event) -> bool:
        with self.lock:
            try:
                if self.callback and not self.dismissed:
                    answer = self.callback(event)
                    self.dismissed = answer is not None and not answer
            except FAILURES as error:  # which is raised again once the jobs have saved
                self.error, self.dismissed = error, True
        return not self.dismissed


def find_slots(runtime: Runtime, count: int | None, largest: int) -> tuple[list[str], int]:
    """A device for each job that may train at once, and the bytes that each may take.

    There is one per GPU or core, or fewer if that many could not each hold `largest` bytes.
    """
    devices = [choose_device(runtime.device)]
    if devices[0].type == "cuda":
        if ":" not in runtime.device:
            devices = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
        count = count or len(devices)
    count = count or torch.get_num_threads() // max(runtime.threads or 1, runtime.workers)
    free = min(map(_capacity, devices))
    count = min(count, len(devices) * (free // (largest + PROCESS_BYTES)))
    count = max(count, 1) if os.name == "posix" else 1
    sharing = -(-count // len(devices))
    memory = int(MARGIN * (free // sharing - PROCESS_BYTES * (count > 1)))
    return [str(devices[index % len(devices)]) for index in range(count)], memory


def _capacity(device: torch.device) -> int:
    """To ask what is free on a GPU would open a context there, and take memory from the jobs."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return available_memory(device)


def train_jobs(
    study: Path,
    jobs: list[Job],
    runtime: Runtime,
    devices: list[str],
    deadline: float,
    callback: Callback | None = None,
) -> Ending:
    """Until all have ended, the deadline has passed, or a signal comes. A job that fails stops no other."""
    ending, free = Ending(), devices[: len(jobs)]
    slots, stop, listener = len(free), StopRequest(), _Listener(callback)
    threads = max(1, torch.get_num_threads() // slots)

    def start(index: int, job: Job) -> None:
        late = index >= slots and time.monotonic() >= deadline
        if stop.received or ending.signal or listener.dismissed or late:
            return
        if slots == 1 and not job.quiet:
            notify(f"job {index + 1} of {len(jobs)}: {job.name}")
        device = free.pop()
        train = partial(attempt, study, job, replace(runtime, device=device), deadline)
        status, ending.signal = (
            train(listener) if slots == 1 else (_apart(job, train, threads, stop, listener), None)
        )
        free.append(device)
        if status:
            ending.failed[job.name] = status

    if slots == 1:
        for index, job in enumerate(jobs):
            start(index, job)
    else:
        with stop, ThreadPoolExecutor(slots) as pool:
            list(pool.map(start, range(len(jobs)), jobs))
    if listener.error:
        raise listener.error
    return replace(ending, signal=ending.signal or stop.received, dismissed=listener.dismissed)


def attempt(
    study: Path, job: Job, runtime: Runtime, deadline: float = math.inf, callback: Callback | None = None
) -> tuple[int, int | None]:
    """Train a job. Returns its exit status, and the signal that stopped it."""
    try:
        return 0, job.train(study, until(deadline, runtime), callback).signal
    except KeyboardInterrupt:  # before its first update
        return 0, signal.SIGINT
    except (UsageError, EnvError, RunError) as error:
        if job.may_diverge and job.is_finished(study):
            return 0, None
        notify(f"error: {error}")
        return _NO_MEMORY if isinstance(error, TooLargeError | OutOfMemoryError) else 1, None


def deadline_of(runtime: Runtime) -> float:
    return math.inf if runtime.max_minutes is None else time.monotonic() + 60 * runtime.max_minutes


def until(deadline: float, runtime: Runtime) -> Runtime:
    minutes = max(deadline - time.monotonic(), 0) / 60
    return runtime if deadline == math.inf else replace(runtime, max_minutes=minutes)


def _apart(job: Job, train: Callable[..., Any], threads: int, stop: StopRequest, listener: _Listener) -> int:
    """Train in a new process, as neither CUDA nor OpenMP survives a fork. Returns its exit status."""
    # The ids and classes that this process was given from Python, and that the job uses.
    specs = {name: spec for name, spec in gym.registry.items() if name == job.source.name}
    classes = {name: given_classes[name] for name in own_parts(job.config) if name in given_classes}
    here, there = Pipe()  # for events and the callback's answers
    work = partial(_work, train, specs, classes, threads, there.fileno() if listener.callback else None)
    request = pickle.dumps(sys.path) + pickle.dumps(CloudpickleWrapper(work))
    # The child inherits the mask, so that Ctrl-C reaches it only through this process.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    command, pipe = [sys.executable, "-P", "-u", "-c", _CHILD], subprocess.PIPE
    child = subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, pass_fds=[there.fileno()]
    )
    there.close()
    threading.Thread(target=_answer, args=(here, listener), daemon=True).start()
    relay = threading.Thread(target=_relay, args=(job.name, child.stdout), daemon=True)
    relay.start()
    assert child.stdin
    with suppress(BrokenPipeError), child.stdin:
        child.stdin.write(request)
        child.stdin.flush()
        while child.poll() is None and not stop.received:
            time.sleep(_POLL_SECONDS)
        child.terminate()
        child.wait()
    relay.join(5)  # a process that the environment started may hold the pipe for longer
    if not (status := child.wait()) or (stop.received and -status in (stop.received, signal.SIGTERM)):
        return 0
    notify(f"error: {job.name} ended with exit code {status}.")
    return status


def _answer(job: Connection, listener: _Listener) -> None:
    with job, suppress(EOFError, OSError):  # once the job has ended
        while True:
            job.send(listener(job.recv()))


def _ask(parent: Connection, event: Event) -> bool:
    with suppress(EOFError, OSError):
        parent.send(event)
        return bool(parent.recv())
    return False  # the parent has gone


def _relay(name: str, output: IO[bytes]) -> None:
    with output:
        for line in output:
            if line.strip() and not line.startswith(b"Stopping after"):  # this process has said so
                notify(f"{name}: {line.decode(errors='replace').rstrip()}")


def _work(
    train: Callable[..., Any], specs: dict[str, Any], classes: dict[str, type], threads: int, pipe: int | None
) -> None:
    gym.registry.update(specs)
    given_classes.update(classes)
    torch.set_num_threads(threads)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    raise SystemExit(train(None if pipe is None else partial(_ask, Connection(pipe)))[0])


def _stop_with_parent() -> None:
    os.read(0, 1)  # which returns once the parent has gone
    for stream in (1, 2):  # nobody reads the pipe now, and a failed write would forestall the save
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    os.kill(os.getpid(), signal.SIGTERM)
