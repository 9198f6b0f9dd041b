"""A study's means over seeds for TensorBoard, gathered from the logs of its jobs."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from lambda_discrepancy.envs.errors import RunError

from ..run import means
from ..run.events import EventFile, erase, event_files, read_points
from ..settings.config import GRID
from ..settings.variation import flat
from .jobs import Job
from .labels import differing, folder_word
from .plan import unique

_REFRESH_SECONDS = 30


@dataclass
class _Mean:
    run: Path
    env: str
    settings: dict[str, Any]
    seeds: list[Path]  # their logs
    bytes_read: int = 0
    file: EventFile | None = None

    def update(self) -> None:
        """Up to the last step that every seed has logged."""
        size = sum(file.stat().st_size for logs in self.seeds for file in event_files(logs))
        if size == self.bytes_read:
            return
        self.bytes_read, seeds, stored = size, list(map(read_points, self.seeds)), read_points(self.run)
        points = {}
        for step in sorted(set.intersection(*map(set, seeds))):
            point = means.mean_point([seed[step] for seed in seeds], self.env)
            points[step] = {tag: float(np.float32(value)) for tag, value in point.items()}
        changed = [step for step in stored | points if stored.get(step) != points.get(step)]
        if not changed:
            return
        first = min(changed)
        if not self.file or first <= max(stored, default=-1):  # a resumed job or more seeds change the past
            self.file = EventFile(self.run, first, means.charts(self.env), means.hparams(self.settings))
        for step in points:
            if step >= first:
                self.file.log(step, points[step])


class Means:
    def __init__(self, study: Path, jobs: list[Job]) -> None:
        self.study, self.means = study, list(_means(study, jobs))

    def write(self, only: Job | None = None) -> None:
        """All, or those that one job has seeds of."""
        # The jobs report a full disk themselves, and the next run of the study makes up for this.
        with suppress(OSError, RunError), FileLock(self.study / f".{means.FOLDER}.lock"):
            for mean in self.means:
                if not only or any(logs.parent == self.study / only.name for logs in mean.seeds):
                    mean.update()
            # Names lengthen as a study grows.
            erase(event_files(self.study / means.FOLDER, "**"), but={mean.run for mean in self.means})

    @contextmanager
    def following(self) -> Iterator[None]:
        """Keep them up to date while the block trains."""
        over = threading.Event()

        def refresh() -> None:
            while not over.wait(_REFRESH_SECONDS):
                self.write()

        threading.Thread(target=refresh, daemon=True).start()
        try:
            yield
        finally:
            over.set()
        self.write()


def _means(study: Path, jobs: list[Job]) -> Iterator[_Mean]:
    """Each is named by no more than sets it apart."""
    agents: dict[tuple[str, str], dict[Any, list[tuple[Job, Any]]]] = defaultdict(lambda: defaultdict(list))
    for job in jobs:
        for member in job.config.members():
            setting = (job.arm, *(getattr(member, name) for name in GRID))
            agents[job.env, job.config.agent][setting].append((job, member))
    one_env = len({job.env for job in jobs}) == 1
    named = {*GRID, *(name for job in jobs for name in job.named)} - {"env", "seed", "seeds"}
    for (env, agent), groups in agents.items():
        rivals = [flat(asdict(job.config) | asdict(member)) for (job, member), *_ in groups.values()]
        varying = {name: each for name, each in differing(rivals).items() if name.partition(".")[0] in named}
        taken: set[str] = set()
        for seeds, settings in zip(groups.values(), rivals, strict=True):
            kept = [name for name in seeds[0][0].varied if settings.get(name) is not None]
            shown = [name for name in settings if name in varying or name in kept]
            words = [folder_word(name, settings[name], varying.get(name, ())) for name in shown]
            name = unique(",".join([agent if one_env else f"{env}/{agent}", *words])[:240], taken)
            taken.add(name)
            logs = [study / job.name / job.config.member_name(member) for job, member in seeds]
            yield _Mean(study / means.FOLDER / name, env, settings | {"seeds": len(seeds)}, logs)
