"""A study's folder: a list of jobs in `study.json`, and an ordinary run folder for each."""

import dataclasses
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.sources import EnvSource, source_for

from ..notices import brief
from ..run import folders, launch
from ..run.checkpoint import Checkpoint
from ..run.folders import MANIFEST
from ..run.loop import Callback, Outcome
from ..run.storage import FORMAT, DamagedError, write_atomically
from ..settings.config import Config, Runtime
from ..settings.fields import flag, require_known
from ..settings.parts import BUILT_IN, own_parts
from ..settings.upgrades import named_settings, upgrade_settings
from . import fingerprints

VERSION = 3


@dataclass(frozen=True)
class Job:
    """The members of an arm that train as one population."""

    name: str  # its folder within the study's
    arm: str
    config: Config
    source: EnvSource
    memory: int  # bytes
    named: tuple[str, ...]  # the settings that its command gave
    varied: tuple[str, ...] = ()  # those that its labels show even where nothing differs
    quiet: bool = field(default=False, compare=False)  # not stored
    may_diverge: bool = field(default=False, compare=False)  # and yet not fail; not stored

    @property
    def env(self) -> str:
        """Its environment's folder within the study's."""
        return self.arm.partition("/")[0]

    @property
    def in_file(self) -> bool:
        """Whether its environment is in a Python file, whose present place the study knows."""
        return (self.source.imports or "").endswith(".py")

    def steps(self, study: Path) -> int:
        """How far its newest checkpoint has come."""
        saved = folders.checkpoints(study / self.name) if (study / self.name).is_dir() else []
        return int(saved[0].stem.rpartition("_")[2]) if saved else 0

    def is_finished(self, study: Path) -> bool:
        """Whether it has met its budget in `study.json`. Once it has begun, other edits are refused."""
        if not self.steps(study):
            return False
        try:
            checkpoint = folders.load_newest(study / self.name, lambda warning: None)[1]
        except DamagedError:  # resuming will say so
            return False
        trained = settings_of(checkpoint.config)
        for name, value in settings_of(self.config).items():
            raised = name == "total_steps" and value > trained[name]
            # A run fills in what was left open, and a user's code may have moved.
            free = value is None or name == "env" or (name in BUILT_IN and any(own_parts(self.config)))
            if value != trained.get(name) and not (raised or free):
                raise UsageError(
                    f"{study / MANIFEST} has {name} {value}, but {self.name} was trained with "
                    f"{trained.get(name)}. Put that back, or delete the job's folder. "
                    "Only total_steps can be raised."
                )
        return has_finished(dataclasses.replace(checkpoint, config=self.config))

    def train(self, study: Path, runtime: Runtime, callback: Callback | None = None) -> Outcome:
        # A job may start long after its study, and then imports the files as they are.
        code = fingerprints.take(self.env, self.config, self.source)
        fingerprints.require_same(study, fingerprints.load(study), fingerprints.of_files(code))
        folder = study / self.name
        if folder.is_dir() and folders.checkpoints(folder):
            given = asdict(runtime) | {"total_steps": self.config.total_steps}
            if self.in_file or self.source.needs_objects:  # which may have moved, or are not stored
                given["env"], *given["wrap"] = self.source.parts()
            try:
                return launch.resume(folder, given, self.quiet, callback)
            except DamagedError as error:
                raise UsageError(f"{error} To train this job afresh, delete {folder}.") from None
        settings = settings_of(self.config) | asdict(runtime)
        return launch.start(settings, folder, self.quiet, self.source, callback)


def settings_of(config: Config) -> dict[str, Any]:
    """Without those that have no effect."""
    idle = ("ld_weight", "lambdas") if config.heads == 1 else ()
    return {name: value for name, value in asdict(config).items() if name not in idle}


def has_finished(checkpoint: Checkpoint) -> bool:
    return min(checkpoint.steps) >= checkpoint.config.total_steps or all(checkpoint.diverged)


def is_study(folder: Path | None) -> bool:
    return folder is not None and (folder / MANIFEST).is_file()


def save_jobs(study: Path, jobs: list[Job]) -> None:
    sources: list[EnvSource] = []  # each once, as it may hold a whole .POMDP file
    for job in jobs:
        if job.source not in sources:
            sources.append(job.source)
    content = {
        "format": FORMAT,
        "version": VERSION,
        "parts": [
            {"name": job.name, "arm": job.arm, "config": asdict(job.config), "varied": job.varied}
            | {"recipe": sources.index(job.source), "memory": job.memory, "named": job.named}
            for job in jobs
        ],
        "recipes": [source.record() for source in sources],
    }
    write_atomically(study / MANIFEST, json.dumps(content, indent=1).encode())


def relocate(study: Path, envs: list[str]) -> None:
    """Record the new places of environments' Python files."""
    with folders.locked(study):
        jobs = load_jobs(study)
        for env in envs:
            new = source_for(env).name
            if not Path(new.rpartition(":")[0]).is_file():
                raise UsageError(f"with --resume, --env takes a moved file.py:Name, and {env} is none.")
            old = {job.source.name for job in jobs if job.in_file and job.source.same_but_moved(new)}
            if len(old) > 1:
                old = {name for name in old if Path(name).name == Path(new).name}
            if len(old) != 1:
                raise UsageError(f"{env} must match just one environment of {study}, by file and class name.")
            jobs = [
                dataclasses.replace(job, source=dataclasses.replace(job.source, name=new))
                if job.source.name in old
                else job
                for job in jobs
            ]
        save_jobs(study, jobs)


def load_jobs(study: Path) -> list[Job]:
    path = study / MANIFEST
    try:
        content = json.loads(path.read_text("utf-8-sig"))
        if content["format"] != FORMAT or float(content["version"]) > VERSION:
            raise UsageError(
                f"{path} has format {content['format']!r}, version {content['version']}, and this release "
                f"reads {FORMAT!r} up to version {VERSION}. Upgrade, if a later one wrote it."
            )
        jobs = []
        for record in content["parts"]:
            try:
                jobs.append(_job(record, content["recipes"], float(content["version"])))
            except UsageError as error:
                raise UsageError(f"{path}, job {record['name']}: {error}") from None
        if not jobs or len({job.name for job in jobs}) < len(jobs):
            raise ValueError("a study has jobs, each in a folder of its own")
        return jobs
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise UsageError(f"{path} is damaged at line {error.lineno}: {error.msg}.") from None
    except UsageError:
        raise
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise UsageError(f"{path} is damaged ({brief(error)}). Its jobs can be named one by one.") from None


def _job(record: dict[str, Any], sources: list[dict[str, Any]], version: float) -> Job:
    name = PurePosixPath(record["name"])
    if name.is_absolute() or ".." in name.parts or not name.parts:
        raise ValueError("a job lies within its study")
    if "\0" in str(name) or max(map(len, name.parts)) > 255 or record["memory"] < 0:
        raise ValueError("no job has such a name or size")
    source = EnvSource(**sources[record["recipe"]])
    source = dataclasses.replace(source, wraps=tuple(source.wraps))
    texts = (source.name, *source.wraps, source.model or "", source.folder or "")
    if not isinstance(source.kwargs, dict) or not all(isinstance(text, str) for text in texts):
        raise TypeError("not an environment")
    settings = upgrade_settings(record["config"]) if version < 3 else record["config"]
    require_known(settings, Config)
    config = Config(**settings)
    named = named_settings(config, record["config"]) if version < 3 else tuple(record["named"])
    for key, built in (("env", source.name), ("env_kwargs", source.kwargs), ("wrap", source.wraps)):
        if getattr(config, key) != built and not (key == "env" and source.imports):
            raise UsageError(f"{flag(key)} cannot be edited. Put back {built}, or start another study.")
    arm = PurePosixPath(str(record["arm"]))
    if arm.is_absolute() or ".." in arm.parts:
        raise ValueError("an arm is named environment/agent")
    varied = tuple(map(str, record.get("varied", ())))
    return Job(str(name), str(arm), config, source, int(record["memory"]), named, varied)
