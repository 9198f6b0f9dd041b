"""`train.py` where it conducts a study and not a single run."""

from contextlib import chdir
from pathlib import Path

from lambda_discrepancy.envs.errors import UsageError

from ..run import means
from ..settings.chain import Layer
from ..settings.config import EvaluationOptions, Runtime, Scheduling
from ..settings.fields import flag
from ..settings.parts import own_parts
from ..study import slurm
from ..study.best import best_arms
from ..study.jobs import relocate
from ..study.launch import StudyResult, run_study
from .common import stdout_to_stderr
from .flags import command


def resume(folder: Path, given: Layer, runtime: Runtime, scheduling: Scheduling) -> None:
    moved = given.pop("env", None)
    for name in given:
        raise UsageError(
            f"--resume continues a study as it is, so drop {flag(name)}. To add seeds, values, agents "
            "or environments, repeat its first command with them and the same --run-dir."
        )
    if moved:
        relocate(folder, [moved] if isinstance(moved, str) else moved)
    finish(run_study(folder, None, runtime, scheduling), scheduling)


def rerun_best(
    sweep: Path, given: Layer, runtime: Runtime, scheduling: Scheduling, folder: Path | None, trust: bool
) -> None:
    for name in given.keys() - {"seed", "seeds"}:
        raise UsageError(f"--rerun-best takes its settings from the sweep, so drop {flag(name)}.")
    if folder and folder.resolve() == sweep.resolve():
        raise UsageError("the fresh seeds must stay apart from the sweep's. Drop --run-dir, or name another.")
    options = EvaluationOptions(device=runtime.device if scheduling.slurm is None else "cpu", trust_env=trust)
    with stdout_to_stderr(), chdir("."):  # an environment may change the working directory
        arms = best_arms(sweep, options, given.get("seed"), given.get("seeds"))
    named = sweep.resolve() if sweep.name in ("", "..") else sweep
    finish(run_study(folder or Path(f"{named}_best"), arms, runtime, scheduling), scheduling)


def finish(result: StudyResult, scheduling: Scheduling) -> None:
    print(_report(result, scheduling), flush=True)
    exit_if_broken(result)


def exit_if_broken(result: StudyResult) -> None:
    if result.ending.signal and result.unfinished:
        raise SystemExit(128 + result.ending.signal)
    if result.ending.failed:
        raise SystemExit(1)


def _report(result: StudyResult, scheduling: Scheduling) -> str:
    folder, total, left = result.folder, len(result.jobs), len(result.unfinished)
    short = {job.name for job in result.unfinished}.union(result.ending.failed)
    lines = [f"Finished {total - len(short)} of {total} jobs."]
    if result.slurm_job:
        lines.append(f"Submitted {left} as Slurm job {result.slurm_job}, logging to {folder / slurm.LOGS}.")
        lines.append(f"Watch:     squeue --name={slurm.job_name(folder)}")
    else:
        width = max((len(job.name) for job in result.jobs), default=0)
        for job in result.jobs:
            failed = job.name in result.ending.failed
            if job.name in short:
                state = f"{'failed' if failed else 'saved'} at step {job.steps(folder):,}"
                lines.append(f"  {job.name:{width}}  {state if failed or job.steps(folder) else 'waiting'}")
    trust = ["--trust-env"] * any(job.source.imports or any(own_parts(job.config)) for job in result.jobs)
    lines.append(f"Curves:    {command('tensorboard', '--logdir', folder / means.FOLDER)}")
    profile = ["--profile"] * (len({repr(job.source) for job in result.jobs}) > 1)
    lines.append(f"Compare:   {command('evaluate', folder, *trust, '--plot', '--csv', *profile)}")
    if left:
        where = [] if scheduling.slurm is None else ["--slurm", *scheduling.slurm]
        lines.append(f"Resume:    {command('train', '--resume', folder, *where)}")
    return "\n".join(lines)
