"""From what is asked to jobs: pack what can share a population, and split what is too large."""

import dataclasses
import itertools
import uuid
from collections import ChainMap
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lambda_discrepancy.envs.batching import probe
from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.sources import EnvSource, source_for, without_objects
from lambda_discrepancy.envs.tasks import is_task

from ..models.network import Network
from ..notices import notify
from ..run import folders, means
from ..run.resources import memory_needs
from ..run.transfer import inheritance
from ..settings.chain import AGENTS, Layer, make_config, overlay
from ..settings.config import GRID, Config, label
from ..settings.fields import fields_of, flag, shown
from ..settings.files import LISTS
from ..settings.parts import own_parts
from ..settings.recipes import recipe_settings
from ..settings.variation import OPTION, combinations, flat, separate
from . import fingerprints
from .jobs import Job, is_study, load_jobs, settings_of
from .labels import folder_word

MOST_MEMBERS = 100_000
MOST_JOBS = 1000  # also Slurm's usual limit for an array
# A rerun may add values of these. The rest of an arm's settings are fixed.
_MAY_GROW = ("env", "seed", "seeds", "grid", *GRID)


@dataclass(frozen=True)
class Arm:
    """One agent on one environment, with its grid and seeds. All its members could share a population."""

    name: str  # environment/agent, and then any varied values
    config: Config
    source: EnvSource
    named: tuple[str, ...] = ()  # the settings that the command gave
    varied: tuple[str, ...] = ()  # those of --vary

    @property
    def env(self) -> str:
        return self.name.partition("/")[0]


def make_arms(file: Layer, flags: Layer, stored: Sequence[Job] = ()) -> list[Arm]:
    """Each agent on each environment, with each combination of the varied values.

    What the command leaves open is as in the study's `stored` jobs.
    """
    file, flags, axes = separate(file, flags)
    changes = list(itertools.islice(combinations(axes), MOST_JOBS + 1))
    if len(changes) > MOST_JOBS:
        raise UsageError(f"a study holds up to {MOST_JOBS:,} jobs. Give --vary fewer values.")
    asked = {"env": "", "agent": "ld"} | file | flags
    envs, agents = (
        list(each) if isinstance(each, list | tuple) else [each] for each in map(asked.get, LISTS)
    )
    named = [without_objects(asked | {"env": env}) for env in envs]
    for name, values in (("env", [names["env"] for names, _ in named]), ("agent", agents)):
        if not values or len(set(values)) < len(values):
            raise UsageError(f"{flag(name)} needs different values, and functions need different names.")
    arms: dict[str, Arm] = {}  # by their settings, as several combinations may come to the same
    arm_names: dict[str, str] = {}  # by what is fixed
    for names, objects in named:
        taken = {means.FOLDER, *(arm.env for arm in arms.values())}
        for agent, change in itertools.product(agents, changes):
            if len(agents) > 1:  # so that `memoryless` stays so in a comparison of cores
                change = {name: value for name, value in change.items() if name not in AGENTS.get(agent, ())}
            given = _given(file, flags | {"agent": agent} | {key: names[key] for key in objects}, change)
            env = unique(folders.safe_name(Config(**given).env), taken)
            arm = _arm(env, given, objects, tuple(change), [job for job in stored if job.env == env])
            fixed = repr((env, _fixed(arm.config)))
            if fixed not in arm_names:
                others = {job.arm for job in stored}.union(arm_names.values())
                words = [folder_word(name, change[name], axes[name]) for name in change if name not in GRID]
                arm_names[fixed] = arm.name or unique(",".join([f"{env}/{agent}", *words])[:200], others)
            arm = dataclasses.replace(arm, name=arm_names[fixed])
            arms.setdefault(repr((env, settings_of(arm.config))), arm)
    return list(arms.values())


def _given(file: Layer, flags: Layer, change: Layer) -> Layer:
    given = {
        name: value for name, value in overlay(file, flags | change).items() if name in fields_of(Config)
    }
    if options := {name.removeprefix(OPTION): change[name] for name in change if name.startswith(OPTION)}:
        given["env_kwargs"] = given.get("env_kwargs", {}) | options
    if "length" in options and given.get("env", "").startswith("tmaze") and is_task(given["env"]):
        given["env"] = "TMaze-v0"  # as the length in a maze's name is its option
    return given


def _arm(env: str, given: Layer, objects: Layer, varied: tuple[str, ...], stored: list[Job]) -> Arm:
    """It has the name of the stored arm with its settings, or none if it is new."""

    def built(name: str, earlier: Job | None) -> Arm:
        inherited, reading = _inherited(earlier, bool(name)) if earlier else inheritance(given)
        config = make_config(given, inherited)
        made = config.env if isinstance(objects["env"], str) else objects["env"]
        source = source_for(made, config.env_kwargs, objects.get("wrap", config.wrap))
        return Arm(name, config, dataclasses.replace(source, reading=reading), tuple(given), varied)

    asked = make_config(given)
    firsts: dict[str, Job] = {}
    for job in stored:
        firsts.setdefault(job.arm, job)
    kin = [job for job in firsts.values() if job.config.agent == asked.agent]
    values = {name: value for name, value in _fixed(asked).items() if name in varied}
    for job in kin:
        alike = all(getattr(job.config, name) == value for name, value in values.items())
        if alike and not _difference(arm := built(job.arm, job), job):
            return arm
    starts = (asked.preset, recipe_settings(asked))
    similar = (job for job in kin + stored if (job.config.preset, recipe_settings(job.config)) == starts)
    arm = built("", next(similar, None))
    differences = [_difference(arm, job, varied) for job in kin]
    if differences and all(differences):
        raise UsageError(differences[0])
    return arm


def _inherited(job: Job, own: bool) -> tuple[Layer, int]:
    """The defaults and reading with which a job began, for its `own` arm or for a new one beside it."""
    decided = {"seed", "heads", *job.named, *AGENTS[job.config.agent]} | (set() if own else {"log_every"})
    defaults = {name: value for name, value in settings_of(job.config).items() if name not in decided}
    return defaults, job.source.reading


def place(folder: Path | None, file: Layer, flags: Layer) -> tuple[Path, list[Arm]]:
    """A study's folder and arms. With no folder, the same command finds its earlier study under runs/."""
    fresh = make_arms(file, flags)
    stem = f"{min(fresh, key=lambda arm: arm.name).env}_study_"
    if folder is None and not any(arm.source.needs_objects for arm in fresh):  # which no name tells apart
        studies = [each for each in sorted(Path("runs").glob(f"{stem}*")) if is_study(each)]
        folder = next((each for each in studies if _continues(each, file, flags)), None)
    if folder is None or not is_study(folder):
        return folder or Path("runs", stem + uuid.uuid4().hex[:8]), fresh
    arms = make_arms(file, flags, load_jobs(folder))
    kept = dict.fromkeys(
        f"{flag(name)} {shown(value)}"
        for arm, today in zip(arms, fresh, strict=False)
        for name, value in vars(arm.config).items()
        if value != getattr(today.config, name) and name != "log_every"
    )
    if kept:
        notify(f"note: {folder} keeps the defaults with which it began: {', '.join(kept)}.")
    return folder, arms


def _continues(study: Path, file: Layer, flags: Layer) -> bool:
    """Whether the command asks for the study's arms, and differs only in seeds and values."""
    with suppress(UsageError):
        jobs = load_jobs(study)
        arms = make_arms(file, flags, jobs)
        missing(arms, jobs)
        require_unedited(study, arms, jobs)
        return {job.arm for job in jobs} <= {arm.name for arm in arms}
    return False


def fingerprint(arms: Sequence[Arm | Job]) -> fingerprints.Fingerprint:
    return dict(ChainMap(*(fingerprints.take(arm.env, arm.config, arm.source) for arm in arms)))


def require_unedited(study: Path, arms: Sequence[Arm | Job], jobs: list[Job]) -> fingerprints.Fingerprint:
    """Returns the study's fingerprint from now on. Code that no job has trained with yet may change."""
    begun, now = {job.env for job in jobs if job.steps(study)}, fingerprint(arms)
    stored = {
        name: each for name, each in fingerprints.load(study).items() if name.partition(":")[0] in begun
    }
    fingerprints.require_same(study, stored, now)
    return now | stored


def unique(name: str, taken: Collection[str]) -> str:
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)


def member_memory(arm: Arm, workers: int = 0) -> int:
    """This builds the environment and the user's parts, so a wrong name or argument is refused here."""
    found = probe(dataclasses.replace(arm.source, isolated=workers >= arm.config.num_envs))
    if any(own_parts(arm.config)):
        Network(arm.config, found.layout, [arm.config.seed])
    if arm.config.init_from:
        folders.load_newest(Path(arm.config.init_from), lambda warning: None)
    return sum(memory_needs(arm.config, found.layout, found.compiled).values()) // arm.config.population


def missing(arms: list[Arm], existing: list[Job]) -> list[tuple[Arm, Config]]:
    """The members that no job has yet, in as few populations as their grids allow."""
    count = sum(arm.config.population for arm in arms)
    if count > MOST_MEMBERS:
        raise UsageError(f"a study holds up to {MOST_MEMBERS:,} members, not {count:,}. Lower --seeds.")
    blocks = []
    for arm in arms:
        earlier = [job for job in existing if job.arm == arm.name]
        for job in earlier:
            if difference := _difference(arm, job):
                raise UsageError(difference)
        covered = {member for job in earlier for member in job.config.members()}
        blocks += [(arm, block) for block in _uncovered(arm.config, covered)]
    return blocks


def add_jobs(existing: list[Job], arm: Arm, block: Config, most: int, member_bytes: int) -> list[Job]:
    """`existing`, and the block in jobs of up to `most` members."""
    jobs = list(existing)
    for config in split(block, most):
        if len(jobs) == MOST_JOBS:
            raise UsageError(f"a study holds up to {MOST_JOBS:,} jobs. Lower --seeds or raise --part-size.")
        # The members' own names show only what varies within their job.
        words = [arm.name]
        for name in GRID:
            if (name in arm.varied or len(arm.config.values(name)) > 1) and len(config.values(name)) == 1:
                words.append(label(name, getattr(config, name)))
        words.append(f"seeds={config.seed}" + f"-{config.seed + config.seeds - 1}" * (config.seeds > 1))
        name = unique(",".join(words), {job.name for job in jobs})
        memory = member_bytes * config.population
        jobs.append(Job(name, arm.name, config, arm.source, memory, arm.named, arm.varied))
    return jobs


def split(config: Config, most: int) -> Iterator[Config]:
    """Even pieces of up to `most` members. The grid is cut first, so that a setting's seeds keep step."""
    if config.population <= most:
        yield config
        return
    axes = config.varying[:1] if config.grid else config.varying
    count = len(config.values(axes[0])) if axes else config.seeds
    per_piece = max(1, most // (config.population // count))
    for piece in np.array_split(range(count), -(-count // per_piece)):
        change: dict[str, Any] = {axis: [config.values(axis)[index] for index in piece] for axis in axes}
        change = change or {"seed": config.seed + piece[0], "seeds": len(piece)}
        yield from split(dataclasses.replace(config, **change), most)


def _uncovered(config: Config, covered: set[Any]) -> Iterator[Config]:
    wanted = [member for member in config.members() if member not in covered]
    seeds = sorted({member.seed for member in wanted})
    if len(wanted) == len(seeds) * config.population // config.seeds:  # every setting lacks the same seeds
        for _, group in itertools.groupby(enumerate(seeds), lambda pair: pair[1] - pair[0]):
            stretch = [seed for _, seed in group]
            yield dataclasses.replace(config, seed=stretch[0], seeds=len(stretch))
    else:
        for piece in split(config, config.population - 1):
            yield from _uncovered(piece, covered)


def _fixed(config: Config) -> dict[str, Any]:
    return {name: value for name, value in settings_of(config).items() if name not in _MAY_GROW}


def _identity(source: EnvSource) -> list[Any]:
    """A .POMDP file is its text, wherever it lies and however its path is spelt."""
    return [source.model or source.name, source.folder]


def _difference(arm: Arm, job: Job, varied: Collection[str] = ()) -> str:
    """Why they cannot be in one study, or nothing. Settings that nobody gave may follow the `varied` ones."""
    cure = "Choose another --run-dir, or add the new value with --vary."
    stored, asked, named = flat(_fixed(job.config)), flat(_fixed(arm.config)), {*arm.named, *job.named}
    for name in asked | stored:
        free = name in varied or (varied and name.partition(".")[0] not in named)
        if asked.get(name) != stored.get(name) and not free:
            return f"{flag(name)} {asked.get(name)} contradicts {stored.get(name)} in {job.name}. {cure}"
    if _identity(arm.source) != _identity(job.source):
        return f"{arm.config.env} is not the environment that {job.name} was given. Choose another --run-dir."
    return ""
