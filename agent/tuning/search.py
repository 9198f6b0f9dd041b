"""A search as it is asked for and stored. Everything that can be refused is refused here, before any work."""

import hashlib
import importlib.util
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from lambda_discrepancy.envs.errors import UsageError

from ..notices import brief, notify
from ..run import folders
from ..run.launch import resolve
from ..run.storage import write_atomically
from ..settings.chain import Layer, overlay, split
from ..settings.config import GRID, Config, Runtime, Scheduling, Tuning
from ..settings.fields import flag
from ..study.plan import Arm, make_arms, member_memory
from .space import Space, Trial, checked_space, default_space

FILE = "search.json"


@dataclass
class Search:
    given: Layer  # by the command
    defaults: Layer  # all the settings that those lead to
    space: Space
    count: int
    trials: list[Trial] = field(default_factory=list)

    def having(self, state: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.state == state]

    def save(self, folder: Path) -> None:
        write_atomically(folder / FILE, json.dumps(asdict(self), indent=1).encode())

    def default_folder(self) -> Path:
        """The same for the same command."""
        digest = hashlib.sha256(json.dumps([self.defaults, self.space], sort_keys=True).encode()).hexdigest()
        return Path("runs", f"{folders.safe_name(self.defaults['env'])}_tune_{digest[:8]}")

    def take_up(self, folder: Path) -> None:
        """Take the trials that the folder has of this search."""
        if not is_search(folder):
            return folders.require_unused(folder, FILE)
        stored, cure = load_search(folder), "Choose another --run-dir; a search can only gain trials."
        for name, value in self.defaults.items():
            if value != (before := stored.defaults.get(name, value)):
                raise UsageError(f"{flag(name)} {value} contradicts {before} in {folder}. {cure}")
        if self.space != stored.space:
            raise UsageError(f"{folder} has another space. {cure}")
        self.trials = stored.trials


def is_search(folder: Path | None) -> bool:
    return folder is not None and (folder / FILE).is_file()


def load_search(folder: Path) -> Search:
    try:
        stored = json.loads((folder / FILE).read_text("utf-8-sig"))
        given, defaults, space = (dict(stored[key]) for key in ("given", "defaults", "space"))
        return Search(given, defaults, space, stored["count"], [Trial(**each) for each in stored["trials"]])
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise UsageError(f"{folder / FILE} is damaged ({brief(error)}).") from None


def plan_search(file: Layer, flags: Layer) -> tuple[Search, Layer, Runtime, Scheduling]:
    """The search, its settings with any objects among them, and how its jobs run."""
    settings = overlay(file, flags)
    if settings.keys() & {"vary", "suite", "slurm"}:
        raise UsageError(
            "--tune takes no --vary, --suite or --slurm. It is one job, with choices in its space."
        )
    space = settings.pop("space", None)
    given, how, where, asked = split(settings, Config, Runtime, Scheduling, Tuning)
    count, runtime = Tuning(**asked).tune, Runtime(**how)
    if count is None:
        raise UsageError("give the number of trials, as in --tune 24.")
    if not importlib.util.find_spec("optuna"):
        raise UsageError("--tune needs the `tune` extra: pip install optuna")
    arm, *others = make_arms(given, {})
    if others or arm.config.varying:
        raise UsageError(
            "--tune takes one environment, agent and value of each setting. Its space has choices."
        )
    config = resolve(given | how)[0]
    if config.init_from and folders.load_newest(Path(config.init_from), notify)[1].config.population > 1:
        raise UsageError("--tune trains on seeds of its own, so --init-from needs a run with one member.")
    unfixed = {name: entry for name, entry in default_space(config).items() if name not in flags}
    space = checked_space(unfixed if space is None else space)
    for name, entry in space.items():  # some values are wrong only beside the other settings
        for value in entry if isinstance(entry, list) else (entry["low"], entry["high"]):
            tried = arm_at(given, {name: value})
            if name not in GRID:
                member_memory(tried, runtime.workers)  # which builds its environment and parts
    defaults = json.loads(json.dumps(vars(arm.config)))
    return Search(named_settings(arm), defaults, space, count), given, runtime, Scheduling(**where)


def named_settings(arm: Arm) -> Layer:
    """Those that were given, as plain values. A task's name may have stood for some options."""
    names = [*arm.named, *["env_kwargs"] * bool(arm.config.env_kwargs)]
    return {name: getattr(arm.config, name) for name in names}


def arm_at(given: Layer, point: Layer) -> Arm:
    (arm,) = make_arms(given, {"vary": {name: [value] for name, value in point.items()}})
    return arm
