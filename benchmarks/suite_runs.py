"""Measures the runs of `benchmarks.suite`, and keeps their results: a line of JSON each."""

import ast
import dataclasses
import hashlib
import inspect
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

import lambda_discrepancy as ld
from benchmarks.practical_tasks import POLICIES, play
from benchmarks.speed_runs import HERE, PACKAGES, install
from benchmarks.suite_tasks import RIVAL, Task
from lambda_discrepancy.agent.settings.chain import make_config
from lambda_discrepancy.agent.settings.config import Config
from lambda_discrepancy.agent.settings.recipes import recipe_settings

Result = dict[str, Any]


def digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:12]


def identity(task: Task) -> list[Any]:
    """What a return depends on, apart from the agent. Our own tasks count by their code, not their place."""
    env = task.env if isinstance(task.env, str) else inspect.getsource(task.env)
    return [env, task.episodes, task.max_steps]


class Arm(NamedTuple):
    """One variant on one task."""

    task: Task
    variant: str
    config: Config

    @property
    def key(self) -> Result:
        settings = dataclasses.asdict(self.config) | {"env": identity(self.task)}
        steps = self.config.total_steps
        return {"task": self.task.name, "variant": self.variant, "steps": steps, "digest": digest(settings)}

    def measure(self, seed: int) -> Result:
        """Train, and score the last checkpoint on episodes of this seed's own."""
        settings: dict[str, Any] = dataclasses.asdict(self.config) | {"seed": seed}
        scoring: dict[str, Any] = {"episodes": self.task.episodes, "max_steps": self.task.max_steps}
        with tempfile.TemporaryDirectory() as folder:
            began = time.process_time()
            run = ld.train(**settings, run_dir=folder, quiet=True, threads=1, device="cpu")
            seconds = time.process_time() - began
            if not run.finished:
                raise ld.RunError(f"training stopped after {run.steps:,} steps.")
            (member,) = ld.evaluate(folder, **scoring, seed=seed, trust_env=True, device="cpu")["members"]
        return {
            "return": round(member["mean_return"], 4),
            "steps_per_cpu_second": round(run.steps / seconds),
            "diverged": member["diverged"],
        }


class RivalArm(Arm):
    """sb3-contrib's RecurrentPPO. Of our settings it takes only the steps."""

    @property
    def key(self) -> Result:
        code = ast.parse((HERE / "suite_rival.py").read_text()).body[1:]  # without its docstring and comments
        own = [list(map(ast.unparse, code)), PACKAGES["sb3-contrib"], self.task.wrap]
        return super().key | {"digest": digest([identity(self.task), *own])}

    def measure(self, seed: int) -> Result:
        task = self.task
        words = map(str, (task.env, self.config.total_steps, seed, task.episodes, *task.wrap))
        command = [str(install("sb3-contrib")), "-m", "benchmarks.suite_rival", *words]
        done = subprocess.run(command, cwd=HERE.parent, capture_output=True, text=True)
        if done.returncode:
            raise ld.RunError(done.stderr.strip().rpartition("\n")[2])
        result: Result = json.loads(done.stdout.splitlines()[-1])
        return result


def make_arm(task: Task, variant: str, settings: dict[str, Any], steps: int) -> Arm:
    """The defaults take the place of whatever the task's recipe would set."""
    env = task.env if isinstance(task.env, str) else f"{inspect.getfile(task.env)}:{task.env.__name__}"
    plain = Config(env=env)
    defaults = {name: getattr(plain, name) for name in recipe_settings(plain)}
    given = settings | {"env": env, "wrap": task.wrap, "total_steps": steps}
    return (RivalArm if variant == RIVAL else Arm)(task, variant, make_config(given, inherited=defaults))


def reference_key(task: Task) -> Result:
    policy = inspect.getsource(POLICIES[task.env])
    return {"task": task.name, "variant": "references", "digest": digest([identity(task), policy])}


def measure_references(task: Task) -> Result:
    assert not isinstance(task.env, str)
    policies = {"random": None, "hand_written": POLICIES[task.env]()}
    return {name: round(play(task.env(), each, task.episodes).mean(), 4) for name, each in policies.items()}


def matching(results: list[Result], key: Result) -> list[Result]:
    return [result for result in results if key.items() <= result.items()]


class Store:
    """A file that processes share. The system frees a killed one's locks, so its run is taken up again."""

    def __init__(self, folder: Path) -> None:
        self.path, self.locks = folder / "suite.jsonl", folder / ".locks"

    def read(self) -> list[Result]:
        if not self.path.exists():
            return []
        with FileLock(self.locks / "results"):
            return [json.loads(line) for line in self.path.read_text().splitlines()]

    def fill(self, key: Result, measure: Callable[[], Result]) -> Result | None:
        """Measure and store a result, unless it is there or another process is at it."""
        if matching(self.read(), key):
            return None
        try:
            claim = FileLock(self.locks / digest(key)).acquire(blocking=False)
        except Timeout:
            return None
        with claim:
            if matching(self.read(), key):  # finished since the first look
                return None
            result = key | measure()
            with FileLock(self.locks / "results"), self.path.open("a") as file:
                file.write(json.dumps(result) + "\n")
        return result
