"""Training jobs side by side on one GPU, as threads of this process."""

import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from ..notices import speaking_as
from ..run.signals import StopRequest
from ..run.turns import taking_turns
from ..settings.config import Runtime
from .jobs import Job
from .local import Ending, attempt, until


def train_jobs(study: Path, jobs: list[Job], runtime: Runtime, devices: list[str], deadline: float) -> Ending:
    """As `local.train_jobs`, with a thread for each of `devices`."""
    waiting = deque(jobs[len(devices) :])
    ending = Ending()

    def work(stream: int, job: Job) -> None:
        with taking_turns(torch.device(devices[stream]), stream, stop):
            while not stop.received:
                with speaking_as(job.name):
                    attempt(study, job, until(deadline, runtime, devices[stream]), ending)
                if not waiting or time.monotonic() >= deadline:
                    return
                job = waiting.popleft()

    threads = torch.get_num_threads()
    with StopRequest() as stop, ThreadPoolExecutor(len(devices)) as pool:
        streams = [pool.submit(work, stream, job) for stream, job in enumerate(jobs[: len(devices)])]
    torch.set_num_threads(threads)  # each run puts back what it found, but they end in any order
    for stream in streams:
        stream.result()
    ending.signal = stop.received
    return ending
