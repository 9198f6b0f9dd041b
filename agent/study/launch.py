"""Carrying out a study: plan what is new, skip what has finished, and train or submit the rest."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from lambda_discrepancy.envs.errors import RunError, UsageError

from ..notices import notify
from ..run import folders
from ..run.loop import Callback
from ..run.resources import rollout_flags
from ..settings.chain import Layer, split
from ..settings.config import Config, Runtime, Scheduling
from ..settings.variation import Variation
from . import fingerprints, local, plan, slurm
from .jobs import Job, is_study, load_jobs, save_jobs
from .means import Means
from .plan import Arm


@dataclass(frozen=True)
class StudyResult:
    folder: Path
    jobs: list[Job]
    unfinished: list[Job]
    ending: local.Ending = field(default_factory=local.Ending)
    slurm_job: str | None = None

    @property
    def finished(self) -> bool:
        return not (self.unfinished or self.ending.failed)

    def require_no_failure(self) -> None:
        if failed := self.ending.failed:
            raise RunError(f"these jobs of {self.folder} failed, as shown above: {'; '.join(failed)}.")

    def __repr__(self) -> str:
        return f"StudyResult(folder={self.folder!r}, finished={self.finished})"


def start_study(
    folder: Path | None, file: Layer, flags: Layer, quiet: bool = False, callback: Callback | None = None
) -> StudyResult:
    _, how, where, _ = split(file | flags, Config, Runtime, Scheduling, Variation)
    runtime, scheduling = Runtime(**how), Scheduling(**where)
    return run_study(*plan.place(folder, file, flags), runtime, scheduling, quiet, callback)


def run_study(
    folder: Path,
    arms: list[Arm] | None,
    runtime: Runtime,
    scheduling: Scheduling,
    quiet: bool = False,
    callback: Callback | None = None,
    may_diverge: bool = False,
) -> StudyResult:
    """Train the arms, or with None all that the folder lists."""
    deadline, home = local.deadline_of(runtime), Path.cwd()
    if scheduling.slurm is not None:
        if any(arm.source.needs_objects or "__main__:" in repr(arm.config) for arm in arms or ()):
            raise UsageError("a Slurm job cannot be given Python objects. Name each as FILE.py:Name.")
        if callback:
            raise UsageError("a Slurm job cannot reach a callback in this process. Drop one of the two.")
        slurm.check(folder, runtime, scheduling)
    if not is_study(folder):
        folders.require_unused(folder, folders.MANIFEST)
    existing = load_jobs(folder) if is_study(folder) else []
    asked: Sequence[Arm | Job] = arms or list({job.arm: job for job in existing}.values())
    code = plan.require_unedited(folder, asked, existing)
    everything = _planned(existing, arms or [], runtime, scheduling)
    with folders.locked(folder, home) as held, ExitStack() as stack:
        folder = held.path
        if is_study(folder) and load_jobs(folder) != existing:
            raise UsageError(f"another process has just changed {folder}. Run this again.")
        if everything != existing:
            save_jobs(folder, everything)
        stack.enter_context(fingerprints.recording(folder, code, lambda: plan.fingerprint(asked)))
        jobs = everything if arms is None else _holding(arms, everything)
        pending = [job for job in jobs if not job.is_finished(folder)]
        sources = {arm.name: arm.source for arm in arms or () if arm.source.needs_objects}
        pending = [replace(job, source=sources.get(job.arm, job.source)) for job in pending]
        pending = [replace(job, quiet=quiet, may_diverge=may_diverge) for job in pending]
        for job in pending:
            job.source.parts()  # which says how to give any missing object
        members = sum(job.config.population for job in jobs)
        if not quiet:
            notify(f"study folder: {held.shown}")
            notify(f"members: {members}; jobs: {len(jobs)}; already finished: {len(jobs) - len(pending)}")
        if not pending:
            Means(folder, everything).write()
            return StudyResult(held.shown, jobs, [])
        if scheduling.slurm is not None:
            return StudyResult(
                held.shown, jobs, pending, slurm_job=slurm.submit(held.shown, pending, runtime, scheduling)
            )
        devices, _ = local.find_slots(runtime, scheduling.jobs, max(job.memory for job in pending))
        with Means(folder, everything).following():
            ending = local.train_jobs(folder, pending, runtime, devices, deadline, callback)
        again = everything if ending.signal or ending.dismissed else _halved(folder, everything, ending)
        if again == everything:
            unfinished = [job for job in pending if not job.is_finished(folder)]
            return StudyResult(held.shown, jobs, unfinished, ending)
        save_jobs(folder, again)
    notify("note: trying again in smaller jobs.")
    return run_study(folder, arms, local.until(deadline, runtime), scheduling, quiet, callback, may_diverge)


def _halved(folder: Path, jobs: list[Job], ending: local.Ending) -> list[Job]:
    """With each job that lacked memory in two, unless it has learnt something that would be lost."""
    for job in jobs:
        if ending.lacked_memory(job) and (members := job.config.population) > 1 and not job.steps(folder):
            rest = [each for each in jobs if each is not job]
            arm = Arm(job.arm, job.config, job.source, job.named, job.varied)
            jobs = plan.add_jobs(rest, arm, job.config, -(-members // 2), job.memory // members)
            shutil.rmtree(folder / job.name, ignore_errors=True)
    return jobs


def _planned(existing: list[Job], arms: list[Arm], runtime: Runtime, scheduling: Scheduling) -> list[Job]:
    blocks = plan.missing(arms, existing)
    if not blocks:
        return existing
    needs = {arm.name: plan.member_memory(arm, runtime.workers) for arm, _ in blocks}
    if scheduling.slurm is None:
        devices, memory = local.find_slots(runtime, scheduling.jobs, max(needs.values()))
        at_once = len(devices)
        for arm, _ in blocks:
            if needs[arm.name] > memory / local.MARGIN:
                raise UsageError(
                    f"one member of {arm.name} needs about {needs[arm.name] / 1e9:,.1f} GB, more than is "
                    f"free on {devices[0]}. Lower --hidden-size, {rollout_flags(arm.config)}."
                )
    else:
        memory, at_once = slurm.JOB_BYTES, scheduling.jobs or 1
    share = -(-sum(block.population for _, block in blocks) // at_once)  # so that no slot stays empty
    jobs = existing
    for arm, block in blocks:
        most = min(scheduling.part_size or share, max(1, memory // needs[arm.name]))
        jobs = plan.add_jobs(jobs, arm, block, most, needs[arm.name])
    return jobs


def _holding(arms: list[Arm], jobs: list[Job]) -> list[Job]:
    wanted = {(arm.name, member) for arm in arms for member in arm.config.members()}
    return [job for job in jobs if any((job.arm, member) in wanted for member in job.config.members())]
