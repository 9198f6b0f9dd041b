"""Jobs as a Slurm job array, through submitit."""

import hashlib
import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path
from typing import Any

import torch

import lambda_discrepancy
from lambda_discrepancy.envs.errors import RunError, UsageError

from ..settings.config import Runtime, Scheduling
from . import local
from .jobs import Job, load_jobs
from .means import Means

JOB_BYTES = 8 * 10**9  # the nodes' memory is not known where the jobs are submitted
LOGS = "slurm"
_MINUTES = 240
# What submitit sets, what would start a job more than once, and what would keep sbatch from naming the job.
_OURS = (
    "array job-name output error open-mode signal nodes no-requeue wrap parsable quiet test-only help usage "
    "version tasks-per-node ntasks-per-node ntasks-per-core ntasks-per-socket ntasks-per-gpu"
)
# Each default gives way to the options that Slurm does not take beside it.
_RIVALS = {
    "cpus-per-task": {"cpus-per-gpu"},
    "mem": {"mem-per-cpu", "mem-per-gpu"},
    "gres": {"gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task"},
}


def check(study: Path, runtime: Runtime, scheduling: Scheduling) -> None:
    """Refuse what can be refused before anything is written."""
    _given_options(scheduling)
    if runtime.device not in ("auto", "cpu", "cuda"):
        raise UsageError(f"with --slurm, --device must be auto, cpu or cuda, not {runtime.device!r}.")
    if re.search(r"[%\\\n\r]", str(study.resolve())):
        raise UsageError(f"Slurm cannot log to a path with % or \\ in it, as in {study}. Change --run-dir.")
    try:
        import submitit  # noqa: F401
    except ImportError:
        raise UsageError("--slurm needs submitit: pip install submitit") from None
    if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
        raise UsageError("--slurm needs sbatch, srun and squeue. Run it on the cluster's login node.")
    if queued := _slurm("squeue", "--noheader", "--format=%i", f"--name={job_name(study)}").split():
        raise UsageError(
            f"this study's jobs are still in the queue ({', '.join(queued[:5])}). "
            f"Wait for them, or run: scancel --name={job_name(study)}"
        )


def job_name(study: Path) -> str:
    return "ld-" + hashlib.sha256(bytes(study.resolve())).hexdigest()[:8]


def sbatch_options(jobs: list[Job], runtime: Runtime, scheduling: Scheduling) -> dict[str, str | bool]:
    given = _given_options(scheduling)
    # As in gres=gpu:1, gpus=1 or partition=gpu. A job that finds a GPU loads CUDA's libraries.
    asked = any(re.search("gpu|gres", f"{key}={value}", re.I) for key, value in given.items() if value)
    on_gpu = runtime.device == "cuda" or (runtime.device == "auto" and asked)
    needed = max(job.memory for job in jobs) + local.PROCESS_BYTES * (4 if on_gpu else 1)
    defaults = {
        "time": str(_MINUTES),
        "cpus-per-task": str(max(runtime.threads or 1, runtime.workers)),
        "mem": f"{int(1.5 * needed) >> 20}M",
        "gres": "gpu:1" if runtime.device == "cuda" else "",
        "requeue": True,
    }
    displaced = {key: "" for key, rivals in _RIVALS.items() if any(map(given.get, rivals))}
    return {key: value for key, value in (defaults | displaced | given).items() if value}


def submit(study: Path, jobs: list[Job], runtime: Runtime, scheduling: Scheduling) -> str:
    """Returns the array's id."""
    import submitit

    study, root = study.resolve(), Path(lambda_discrepancy.__file__).resolve().parents[1]
    executor = submitit.SlurmExecutor(study / LOGS)
    executor.update_parameters(
        job_name=job_name(study),
        array_parallelism=scheduling.jobs or len(jobs),
        stderr_to_stdout=True,
        time=None,  # submitit has defaults for these two, which an empty value could not drop
        wckey=None,
        additional_parameters={
            key.replace("-", "_"): value for key, value in sbatch_options(jobs, runtime, scheduling).items()
        },
        setup=[
            # A job imports this copy of the package, from a clone or an install, whatever its folder holds.
            f"export PYTHONSAFEPATH=1 PYTHONPATH={shlex.quote(str(root))}${{PYTHONPATH:+:$PYTHONPATH}}",
            # Some versions of srun do not inherit it.
            '[ -z "$SLURM_CPUS_PER_TASK" ] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK',
        ],
    )
    try:
        with executor.batch():
            submitted = [executor.submit(train_job, study, job.name, runtime) for job in jobs]
    except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError) as error:
        raise UsageError(f"{' '.join(str(error).split())} Check the options after --slurm.") from None
    return str(submitted[0].job_id).partition("_")[0]


def train_job(study: Path, name: str, runtime: Runtime) -> None:
    """One job. Pre-emption sends SIGTERM, and SIGUSR2 warns of the time limit: either way, save and requeue.

    submitit's own handler would leave in the middle of an update.
    """
    torch.set_num_threads(int(os.getenv("SLURM_CPUS_PER_TASK") or os.getenv("SLURM_CPUS_ON_NODE") or 1))
    job = next(job for job in load_jobs(study) if job.name == name)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # until training takes it over
    signal.signal(signal.SIGUSR2, lambda number, frame: signal.raise_signal(signal.SIGTERM))
    status, stopped = local.attempt(study, job, runtime)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if status:
        raise SystemExit(status)
    if not stopped or job.is_finished(study):
        Means(study, load_jobs(study)).write(job)
        return
    job_id = os.environ["SLURM_JOB_ID"]
    if "SLURM_ARRAY_JOB_ID" in os.environ:  # one task's plain id also names the whole array
        job_id = "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format_map(os.environ)
    # In any other state Slurm has requeued the job already, or the user has cancelled it.
    if _slurm("squeue", "--noheader", "--format=%T", f"--jobs={job_id}").strip() == "RUNNING":
        _slurm("scontrol", "requeue", job_id)


def _given_options(scheduling: Scheduling) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for word in scheduling.slurm or ():
        if not (match := re.fullmatch(r"([a-z][a-z_-]*)(?:=([^\r\n]*))?", word)):
            raise UsageError(f"--slurm takes sbatch's options in the form partition=short, not {word!r}.")
        key = match[1].replace("_", "-")
        if any(each.startswith(key) for each in _OURS.split()):  # sbatch takes any beginning of a name
            raise UsageError(f"--slurm submits one task per job, and decides {key} itself. Drop it.")
        if re.fullmatch(r"time=(0?[1-4]|(0+:)?0?[0-4]:\d+)", word):
            raise UsageError("a job stops 90 seconds or more before its time limit, so give time=5 or more.")
        options[key] = True if match[2] is None else match[2]
    return options


def _slurm(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise RunError(f"{command[0]} failed: {' '.join(result.stderr.split())}")
    return result.stdout
