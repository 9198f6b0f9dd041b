"""From what is asked to a search. Everything that can be refused is refused here, before any work."""

import hashlib
import importlib.util
import json
from pathlib import Path

from lambda_discrepancy.envs.errors import UsageError

from ..run import folders
from ..run.launch import resolve
from ..settings.chain import Layer
from ..settings.config import GRID, Runtime
from ..settings.fields import flag
from ..study.plan import Arm, make_arms, member_memory
from .record import FILE, Search, is_search, load_search
from .space import Space, checked_space, default_space


def new_search(given: Layer, how: Layer, count: int, space: Space | None, fixed: Layer) -> Search:
    """The default space leaves out the settings in `fixed`."""
    if not importlib.util.find_spec("optuna"):
        raise UsageError("--tune needs the `tune` extra: pip install optuna")
    arm, *others = make_arms(given, {})
    if others or arm.config.varying:
        raise UsageError(
            "--tune takes one environment, agent and value of each setting. Choices go in its space."
        )
    config = resolve(given | how)[0]
    if config.init_from and folders.load_newest(Path(config.init_from), print)[1].config.population > 1:
        raise UsageError("--tune trains on seeds of its own, so --init-from needs a run with one member.")
    if space is None:
        space = {name: entry for name, entry in default_space(config).items() if name not in fixed}
    space = checked_space(space)
    for name, entry in space.items():  # some values are wrong only beside the other settings
        for value in entry if isinstance(entry, list) else (entry["low"], entry["high"]):
            tried = arm_at(given, {name: value})
            if name not in GRID:
                member_memory(tried, Runtime(**how).workers)  # which builds its environment and parts
    defaults = json.loads(json.dumps(vars(arm.config)))
    return Search(named_settings(arm), defaults, space, count)


def named_settings(arm: Arm) -> Layer:
    """Those that were given, as plain values. A task's name may have stood for some options."""
    names = [*arm.named, *["env_kwargs"] * bool(arm.config.env_kwargs)]
    return {name: getattr(arm.config, name) for name in names}


def arm_at(given: Layer, point: Layer) -> Arm:
    (arm,) = make_arms(given, {"vary": {name: [value] for name, value in point.items()}})
    return arm


def default_folder(search: Search) -> Path:
    """The same for the same command."""
    digest = hashlib.sha256(json.dumps([search.defaults, search.space], sort_keys=True).encode()).hexdigest()
    return Path("runs", f"{folders.safe_name(search.defaults['env'])}_tune_{digest[:8]}")


def take_up(search: Search, folder: Path) -> None:
    """Give it the trials that the folder has of it."""
    if not is_search(folder):
        folders.require_unused(folder, FILE)
        return
    stored, cure = load_search(folder), "Choose another --run-dir; a search can only gain trials."
    for name, value in search.defaults.items():
        if value != stored.defaults.get(name, value):
            raise UsageError(f"{flag(name)} {value} contradicts {stored.defaults[name]} in {folder}. {cure}")
    if search.space != stored.space:
        raise UsageError(f"{folder} has another space. {cure}")
    search.trials = stored.trials
