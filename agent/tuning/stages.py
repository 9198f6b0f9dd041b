"""Training and scoring a batch of settings, as a study in which those that can share a population do."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from lambda_discrepancy.envs.errors import RunError

from ..evaluation.scoring import score
from ..notices import notify
from ..run import folders
from ..settings.config import GRID, Config, EvaluationOptions, Runtime, Scheduling
from ..study import local
from ..study.jobs import is_study, load_jobs
from ..study.launch import run_study
from ..study.plan import Arm


class Stopped(Exception):
    """Its argument is the signal, or None if time ran out."""


class Stages:
    def __init__(self, runtime: Runtime, scheduling: Scheduling, episodes: int, quiet: bool) -> None:
        self.runtime, self.scheduling, self.quiet = runtime, scheduling, quiet
        self.options = EvaluationOptions(episodes=episodes, device=runtime.device, trust_env=True)
        minutes = runtime.max_minutes
        self.deadline = math.inf if minutes is None else time.monotonic() + 60 * minutes

    def scores(self, study: Path, arms: list[Arm]) -> list[np.ndarray]:
        """For each arm, its seeds' mean returns, or −∞ where one diverged. Arms of one name are pooled."""
        named = defaultdict(list)
        for arm in arms:
            named[arm.name].append(arm)
        pooled = {name: _pooled(alike) for name, alike in named.items()}
        with _progress(study, pooled, self.quiet), chdir("."):  # an environment may change the folder
            runtime = local.until(self.deadline, self.runtime)
            result = run_study(study, list(pooled.values()), runtime, self.scheduling, quiet=True)
        if failed := [job.name for job in result.unfinished if job.name in result.ending.failed]:
            raise RunError(f"these jobs of {study} failed, as shown above: {'; '.join(failed)}.")
        if result.ending.failed:  # and yet finished
            notify("note: the search goes on, as divergence only gives a trial a bad score.")
        if result.unfinished or result.ending.signal:
            raise Stopped(result.ending.signal)
        returns: dict[tuple[str, Any], float] = {}
        for job in result.jobs:
            scores = self._returns(study / job.name, pooled[job.arm])
            for member, mean_return in zip(job.config.members(), scores, strict=True):
                returns[job.arm, member] = mean_return
        return [np.array([returns[arm.name, member] for member in arm.config.members()]) for arm in arms]

    def _returns(self, run: Path, arm: Arm) -> list[float]:
        checkpoint = folders.load_newest(run, notify)[1]
        source = replace(checkpoint.source, objects=arm.source.objects)
        with chdir("."):
            records = score(replace(checkpoint, source=source), self.options)
        return [-math.inf if each["diverged"] else each["mean_return"] for each in records]


def _pooled(arms: list[Arm]) -> Arm:
    configs: list[Config] = list({repr(arm.config): arm.config for arm in arms}.values())
    columns: dict[str, Any] = {name: [getattr(config, name) for config in configs] for name in GRID}
    varying = {name: values for name, values in columns.items() if len(set(values)) > 1}
    return replace(arms[0], config=replace(configs[0], **varying, grid=False))


@contextmanager
def _progress(study: Path, arms: dict[str, Arm], quiet: bool) -> Iterator[None]:
    """On a terminal, a bar that follows the jobs' checkpoints."""
    wanted = {name: set(arm.config.members()) for name, arm in arms.items()}
    total = sum(arm.config.population * arm.config.total_steps for arm in arms.values())
    bar = tqdm(total=total, unit="step", unit_scale=True, leave=False, smoothing=0, disable=quiet or None)
    over = threading.Event()

    def follow() -> None:
        while not (bar.disable or over.wait(2)):
            jobs = [job for job in load_jobs(study) if job.arm in wanted] if is_study(study) else []
            done = sum(job.steps(study) * len(wanted[job.arm] & set(job.config.members())) for job in jobs)
            bar.update(min(done, total) - bar.n)

    threading.Thread(target=follow, daemon=True).start()
    try:
        yield
    finally:
        over.set()
        bar.close()
