"""`--slurm`, against a real one-node Slurm that has a network namespace to itself."""

import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import pytest

import lambda_discrepancy as ld
from lambda_discrepancy.agent.algorithm.trainer import Trainer
from lambda_discrepancy.agent.cli import train
from lambda_discrepancy.agent.settings.config import Config, Runtime, Scheduling
from lambda_discrepancy.agent.study import slurm
from lambda_discrepancy.agent.study.jobs import Job, load_jobs
from lambda_discrepancy.agent.study.slurm import sbatch_options
from lambda_discrepancy.envs.sources import EnvSource
from tests.agent.study.support import call, slow_flags, wait_for
from tests.support import SMALL, SMALL_FLAGS

CLIENTS = ("sbatch", "squeue", "scontrol", "scancel", "sinfo")
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={root}/munge.socket
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=1 RealMemory=8000
PartitionName=low Nodes=node Default=YES PriorityTier=1
PartitionName=urgent Nodes=node PriorityTier=2 PreemptMode=OFF
"""
# Slurm resolves no name unless there is an address besides 127.0.0.1.
DAEMONS = """
set -e
ip link set lo up
ip address add 127.0.0.2/8 dev lo
munged -F -f --key-file=munge.key --socket=$PWD/munge.socket --pid-file=munge.pid --seed-file=munge.seed &
until test -S munge.socket; do sleep 0.05; done
slurmctld -D &
slurmd -D -N node &
touch ready
wait
"""


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.strip()


@pytest.fixture
def cluster(monkeypatch):
    pytest.importorskip("submitit")
    if not all(map(shutil.which, (*CLIENTS, "slurmctld", "slurmd", "munged", "unshare", "nsenter", "ip"))):
        pytest.skip("needs Slurm and munge")
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("may not create a network namespace")
    with tempfile.TemporaryDirectory() as name:  # a socket's path must be short
        root = Path(name)
        (root / "bin").mkdir()
        (root / "munge.key").write_bytes(os.urandom(64))
        (root / "slurm.conf").write_text(
            CONFIG.format(root=root, host=socket.gethostname().partition(".")[0])
        )
        monkeypatch.setenv("SLURM_CONF", str(root / "slurm.conf"))
        daemons = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", DAEMONS], cwd=root, start_new_session=True
        )
        try:
            wait_for((root / "ready").exists, 30)
            for client in CLIENTS:
                enter = f'#!/bin/sh\nexec nsenter --net --target {daemons.pid} {shutil.which(client)} "$@"\n'
                (root / "bin" / client).write_text(enter)
                (root / "bin" / client).chmod(0o755)
            monkeypatch.setenv("PATH", str(root / "bin"), prepend=os.pathsep)
            wait_for(lambda: output("sinfo", "-h", "-p", "low", "-o", "%t") == "idle", 60)
            yield
            output("scancel", "--user=root")
            wait_for(lambda: not output("squeue", "-h"))
        finally:
            os.killpg(daemons.pid, signal.SIGKILL)
            daemons.wait()


def test_a_preempted_job_saves_requeues_and_resumes(cluster, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "envs").mkdir()
    (tmp_path / "envs" / "__init__.py").write_text("raise ImportError('this is not the package')")
    study, brake, felt = tmp_path / "a study", tmp_path / "brake", tmp_path / "brake.felt"
    flags = [*slow_flags(brake), "--agent", "ld", "rnn", *SMALL_FLAGS, "--kernels", "reference"]
    flags += ["--run-dir", study, "--checkpoint-every", 1e6, "--slurm"]

    def state(job):
        return output("squeue", "-h", "-j", job, "-o", "%T")

    assert call(train, *flags, "partition=nowhere") == 2
    assert "nowhere" in capsys.readouterr().err
    assert call(train, *flags, "partition=low") == 0
    array = capsys.readouterr().out.partition("Submitted 2 as Slurm job ")[2].partition(",")[0]
    assert call(train, *flags) == 2
    assert "still in the queue" in capsys.readouterr().err
    job, first = f"{array}_0", load_jobs(study)[0]
    output("scontrol", "hold", f"{array}_1")

    wait_for(felt.exists)
    output("sbatch", "--partition=urgent", "--output=/dev/null", "--wrap=true")
    wait_for(lambda: state(job) == "PENDING")
    saved = first.steps(study)
    assert 0 < saved < 6400

    felt.unlink()
    output("scontrol", "update", f"JobId={job}", "StartTime=now")  # or it would wait two minutes
    wait_for(felt.exists)
    output("scancel", "--signal=USR2", job)  # the warning that comes before a time limit
    wait_for(lambda: state(job) == "PENDING")
    assert saved < first.steps(study) < 6400
    assert f"from step {saved:,}" in (study / "slurm" / f"{job}_0_log.out").read_text()


def test_options_follow_the_run_unless_given():
    jobs = [Job("a", "a", Config(env="tmaze_2"), EnvSource("tmaze_2"), 2**30, ())]
    options = sbatch_options(jobs, Runtime(device="cuda", workers=6), Scheduling(slurm=("time=1:00:00",)))
    assert (options["gres"], options["cpus-per-task"], options["time"]) == ("gpu:1", "6", "1:00:00")
    assert int(options["mem"][:-1]) > 1024
    options = sbatch_options(
        jobs, Runtime(device="cuda"), Scheduling(slurm=("gpus_per_node=1", "mem=", "exclusive"))
    )
    assert options["exclusive"] is True and not options.keys() & {"gres", "mem"}


@pytest.fixture
def submit(tmp_path, monkeypatch):
    """Gives the options in the script that a stand-in for sbatch gets."""
    pytest.importorskip("submitit")
    for name in ("sbatch", "srun", "squeue"):
        body = f'cp "$1" "{tmp_path}/script"; echo "$ANSWER"' if name == "sbatch" else ""
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("ANSWER", "Submitted batch job 7")

    def options(*words):
        ld.study("tmaze_2", agent=["ld", "rnn"], run_dir=tmp_path / "study", slurm=words, quiet=True)
        return set(re.findall(r"#SBATCH --([\w-]+)", (tmp_path / "script").read_text()))

    return options


def test_an_empty_value_or_a_rival_option_drops_a_default(submit):
    usual = submit()
    assert {"time", "mem", "cpus-per-task"} < usual and "wckey" not in usual
    assert submit("wckey=", "time=", "cpus-per-gpu=2", "mem-per-cpu=1G") ^ usual == {
        *("time", "cpus-per-task", "mem"),
        *("cpus-per-gpu", "mem-per-cpu"),
    }
    assert submit("wckey=ours", "mem-bind=local", "mem-per-gpu=") ^ usual == {"wckey", "mem-bind"}


@pytest.mark.parametrize("word", ["parsable", "pars", "quiet", "ntasks=2", "ntasks_per_node=2", "wrap=true"])
def test_options_that_would_break_the_submission_are_refused_first(word, submit, tmp_path):
    with pytest.raises(ld.UsageError, match="Drop it"):
        submit(word)
    assert not (tmp_path / "study").exists()


def test_an_answer_with_no_job_in_it_gets_one_line(submit, monkeypatch):
    monkeypatch.setenv("ANSWER", "later")
    with pytest.raises(ld.UsageError, match="later"):
        submit()


def test_a_job_near_its_time_limit_saves_and_requeues(submit, tmp_path, monkeypatch, request):
    study, update, commands = tmp_path / "study", Trainer.update, []
    ld.study("tmaze_2", run_dir=study, slurm=[], quiet=True, total_steps=64, **SMALL)
    (job,) = load_jobs(study)
    for number in (signal.SIGTERM, signal.SIGUSR2):
        request.addfinalizer(partial(signal.signal, number, signal.getsignal(number)))
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setattr(slurm, "_slurm", lambda *words: commands.append(words) or "RUNNING")
    monkeypatch.setattr(Trainer, "update", lambda self: signal.raise_signal(signal.SIGUSR2) or update(self))
    for steps in (32, 64):
        slurm.train_job(study, job.name, Runtime(device="cpu", kernels="reference"))
        assert job.steps(study) == steps and commands[1:] == [("scontrol", "requeue", "7")]
        assert (study / "mean").is_dir() == (steps == 64)
