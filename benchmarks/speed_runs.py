"""Starting and timing the processes that `benchmarks.speed` compares."""

import functools
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lambda_discrepancy.agent.settings.chain import make_config
from lambda_discrepancy.agent.settings.fields import flag
from lambda_discrepancy.envs.errors import UsageError

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lambda-discrepancy-peers"
PACKAGES = {
    "pobax": ("pobax==0.0.1", "gymnax==0.0.9", "jax==0.10.2", "sympy"),
    "sb3-contrib": ("sb3-contrib==2.9.2",),
}
SLOW_PATHS = ("FALLING BACK", "cannot run on", "without replay")


def spawn(command: Sequence[Any], cores: Sequence[int], variables: dict[str, str], **streams: Any) -> Any:
    """A process that sees only `cores`, and chooses its own number of threads."""
    inherited = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores))]
    return subprocess.Popen([*pinned, *map(str, command)], env=inherited | variables, text=True, **streams)


class Timed(NamedTuple):
    start_seconds: float  # to the first logged point
    steps_per_second: float  # from there on
    peak_megabytes: int


def run_ours(
    settings: dict[str, Any],
    steps: int,
    cores: Sequence[int],
    runtime: dict[str, Any],
    tree: Path = HERE.parent,
    cold: bool = False,
) -> Timed:
    """Run `train.py`, logging and saving as often as a whole run would. With no `steps`, one update."""
    full = make_config(settings)
    updates = max(steps // full.steps_per_update, 4) if steps else 1
    cadence = {
        "total_steps": updates * full.steps_per_update,
        "log_every": min(full.log_every or 1, max(updates // 4, 1)),
        "checkpoint_every": full.total_steps // 10,
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        command = [sys.executable, tree / "train.py"]
        for name, value in (settings | cadence | runtime | {"run_dir": folder}).items():
            command += [flag(name), *(value if isinstance(value, tuple) else [value] * (value is not True))]
        began = time.time()
        variables = {"NUMBA_CACHE_DIR": scratch} if cold else {}
        process = spawn(command, cores, variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        with process.stderr:
            messages = process.stderr.read()
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode or any(words in messages for words in SLOW_PATHS):
            raise UsageError(f"train.py did not run at full speed:\n{messages}")
        points = EventAccumulator(str(folder / "seed=0")).Reload().Scalars("perf/steps_per_second")
    first, last = points[0], points[-1]
    steps = full.population * (last.step - first.step)
    rate = steps and steps / (last.wall_time - first.wall_time)
    return Timed(first.wall_time - began, rate, usage.ru_maxrss // 1024)


@functools.cache
def unpack(commit: str) -> Path:
    """The commit's files, in a folder that is kept for the sake of what they compile."""
    git = ["git", "-C", str(HERE.parent)]
    asked = [*git, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{commit}^{{commit}}"]
    if not (name := subprocess.run(asked, capture_output=True, text=True).stdout.strip()):
        raise UsageError(f"git knows no commit {commit} here.")
    if not (CACHE / name).exists():
        (partial := CACHE / f"{name}.partial").mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output([*git, "archive", name])
        subprocess.run(["tar", "-x", "-C", partial], input=archive, check=True)
        partial.rename(CACHE / name)
    return CACHE / name


def install(peer: str) -> Path:
    """The Python of the peer's own venv, made on first use."""
    python, stamp, wanted = CACHE / peer / "bin/python", CACHE / peer / "installed", " ".join(PACKAGES[peer])
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"installing {wanted} into {CACHE / peer}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", CACHE / peer], check=True)
        if peer == "sb3-contrib":  # it gets the very torch and environments that we are timed with
            site = next((CACHE / peer).glob("lib/*/site-packages"))
            (site / "ours.pth").write_text(sysconfig.get_path("purelib"))
        if subprocess.run([python, "-m", "pip", "install", "-q", "--no-compile", *PACKAGES[peer]]).returncode:
            raise UsageError(f"pip could not install {peer}. --no-peers goes on without the peers.")
        stamp.write_text(wanted)
    return python


class Peer:
    """One warm process per core, with the seeds shared out, which is the peers' best use of several."""

    def __init__(self, name: str, settings: dict[str, Any], steps: int, cores: Sequence[int]) -> None:
        ours = make_config(settings)
        updates = max(steps // ours.steps_per_update, 1)
        self.name, self.steps = name, ours.seeds * updates * ours.steps_per_update
        sizes = (ours.hidden_size, ours.seeds // len(cores), updates)
        command = [install(name), HERE / "speed_peers.py", name, ours.env, *sizes]
        began, pipes = time.perf_counter(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.processes = [spawn(command, [core], {"JAX_PLATFORMS": "cpu"}, **pipes) for core in cores]
        self.weights = int(self._wait("ready"))
        self.start_seconds = time.perf_counter() - began

    def steps_per_second(self) -> float:
        for process in self.processes:
            print(file=process.stdin, flush=True)
        return self.steps / self._wait("done")

    def close(self) -> None:
        for process in self.processes:
            process.kill()
            process.communicate()

    def _wait(self, word: str) -> float:
        """The largest of the numbers that the processes print after `word`."""
        answers = [
            next((line for line in process.stdout if line.startswith(word)), "") for process in self.processes
        ]
        if not all(answers):
            self.close()
            raise UsageError(f"{self.name} stopped; its error is above.")
        return max(float(answer.split()[1]) for answer in answers)
