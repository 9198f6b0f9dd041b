"""From what the user gave as an environment to the data from which it is built."""

import functools
import itertools
import json
import os
import reprlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.vector.utils import CloudpickleWrapper

from .contract import is_vector
from .errors import UsageError
from .pomdp import is_pomdp_path, read_text
from .readings import FIRST, LATEST
from .tasks import is_task, task_name

EnvLike = str | Callable[..., Any] | gym.vector.VectorEnv
WrapLike = str | Callable[[Any], Any]

MAX_DEPTH = 32
CHOICES_OF_ENTRIES = ("keep", "hide", "positions", "velocities")


@dataclass(frozen=True)
class EnvSource:
    """How to build an environment: in a worker, or from a checkpoint's `EnvSource(**source.record())`."""

    name: str  # an object's is its own name in angle brackets, here and in `wraps`
    kwargs: dict[str, Any] = field(default_factory=dict)
    wraps: tuple[str, ...] = ()
    model: str | None = None  # the text of a .POMDP file, which may have moved since
    folder: str | None = None  # where a `module:Id` was named, and so where the module may lie
    reading: int = FIRST
    isolated: bool = False  # whether each copy gets a process of its own
    # The objects behind the name (0) and the wraps (from 1). They reach other processes, but no record.
    objects: dict[int, CloudpickleWrapper] = field(default_factory=dict, compare=False, repr=False)

    def record(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "objects"}

    @property
    def imports(self) -> str | None:
        """The user's file or module that building this environment runs, if any."""
        if self.model is not None or is_label(self.name):
            return None
        if self.name.startswith("GymV"):  # these compatibility ids import what their arguments name
            return f"{self.name} with {self.kwargs}"
        return self.name.rpartition(":")[0] if ":" in self.name else None

    @property
    def needs_objects(self) -> bool:
        """Whether a record of this source is not enough to build it."""
        return any(map(is_label, (self.name, *self.wraps)))

    def same_but_moved(self, name: str) -> bool:
        """Whether `name` is the same class or id of the user's, in a file or module elsewhere."""
        ours = bool(self.imports) or is_label(self.name)
        return ours and ":" in name and name.rpartition(":")[2] == self.name.strip("<>").rpartition(":")[2]

    def parts(self) -> list[Any]:
        """The environment and then each wrap, as a name or as the object that was given."""
        parts = self._held()
        for index, part in enumerate(parts):
            if isinstance(part, str) and is_label(part):
                cure = "wrap=[...]" if index else "env=... (or name it as --env FILE.py:Name)"
                raise UsageError(
                    f"{part} was given as a Python object, and a checkpoint holds no code. "
                    f"Pass it again from Python as {cure}."
                )
        return parts

    def changed(
        self,
        env: EnvLike | None = None,
        kwargs: dict[str, Any] | None = None,
        wraps: Sequence[WrapLike] | None = None,
    ) -> "EnvSource":
        """With what is given in place of what was stored. The environment is still read as it was.

        A wrapper replaces the stored one of its name, and the others stay. An empty list drops them all.
        """
        if env is None and "length" in (kwargs or ()) and is_task(self.name) and "tmaze" in self.name:
            env = "TMaze-v0"  # whose length is stored in the name
        own, *stored = self._held()
        if wraps is not None:
            stored = _updated(stored, _listed(wraps)) if _listed(wraps) else []
        given = source_for(env or "", self.kwargs if kwargs is None else kwargs, stored)
        if env is None:
            objects = given.objects | ({0: CloudpickleWrapper(own)} if 0 in self.objects else {})
            return replace(self, kwargs=given.kwargs, wraps=given.wraps, objects=objects)
        return replace(given, reading=self.reading, isolated=self.isolated)

    def _held(self) -> list[Any]:
        names = (self.name, *self.wraps)
        return [self.objects[at].fn if at in self.objects else name for at, name in enumerate(names)]


def other_entries(before: Sequence[str], now: Sequence[str]) -> str:
    """In words, if these wrappers may show other quantities in the same places, which no space can tell."""
    old, new = (
        " ".join(spec for spec in specs if _family(spec) in ("object", "choice")) or "no wrapper"
        for specs in (before, now)
    )
    return "" if old == new else f"Trained under {old}, the agent may be shown other quantities under {new}."


def _name(wrap: WrapLike) -> str:
    return _label(wrap).partition(":")[0].strip().lower()


def _family(wrap: WrapLike) -> str:
    name = _name(wrap)
    return "object" if is_label(name) else "choice" if name in CHOICES_OF_ENTRIES else name


def _updated(stored: list[WrapLike], given: list[WrapLike]) -> list[WrapLike]:
    """The given wrappers, in their order, around the stored ones that none of them replaces."""
    replacing: dict[int, int] = {}
    for kind in (_name, _family):
        for (old, before), (new, now) in itertools.product(enumerate(stored), enumerate(given)):
            if kind(before) == kind(now) and old not in replacing and new not in replacing.values():
                replacing[old] = new
    wraps, placed = [], 0
    for old, wrap in enumerate(stored):
        if old in replacing:
            wraps += given[placed : replacing[old] + 1]
            placed = max(placed, replacing[old] + 1)
        else:
            wraps.append(wrap)
    return wraps + given[placed:]


def parse_kwargs(text: str | None) -> dict[str, Any]:
    try:
        kwargs = json.loads(text or "{}")
    except (ValueError, RecursionError):
        kwargs = None
    if not isinstance(kwargs, dict):
        shown = reprlib.repr(text)
        raise UsageError(f"""--env-kwargs must be a JSON object such as '{{"size": 5}}', not {shown}.""")
    _require_shallow(kwargs)
    return kwargs


def source_for(
    name: EnvLike, kwargs: dict[str, Any] | None = None, wraps: Sequence[WrapLike] = ()
) -> EnvSource:
    _require_shallow(kwargs)
    given: list[Any] = [name, *_listed(wraps)]
    objects = {at: CloudpickleWrapper(each) for at, each in enumerate(given) if not isinstance(each, str)}
    name, *specs = map(_label, given)
    name, kwargs = task_name(name, kwargs or {})
    source = EnvSource(name, kwargs, tuple(specs), reading=LATEST, objects=objects)
    if is_pomdp_path(name):
        return replace(source, model=read_text(name))
    if name.endswith(".py"):
        raise UsageError(f"name the class or function too: {name}:MyEnv")
    place, _, attribute = name.rpartition(":")
    if place.endswith(".py"):
        return replace(source, name=f"{Path(place).expanduser().resolve()}:{attribute}")
    return replace(source, folder=str(Path.cwd()) if place else None)


def without_objects(settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings with names for the objects under `env` and `wrap`, and what was given for those two."""
    given = {key: settings[key] for key in ("env", "wrap") if settings.get(key) is not None}
    if isinstance(given.get("env"), os.PathLike):
        given["env"] = str(given["env"])
    if "wrap" in given:
        given["wrap"] = _listed(given["wrap"])
    names = {key: tuple(map(_label, each)) if key == "wrap" else _label(each) for key, each in given.items()}
    return settings | names, given


def _listed(wraps: Any) -> list[Any]:
    return list(wraps) if isinstance(wraps, Iterable) and not isinstance(wraps, str) else [wraps]


def _label(given: Any) -> str:
    if isinstance(given, str):
        return given
    if not (callable(given) or is_vector(given)):
        raise UsageError(
            f"{type(given).__name__} was given as an instance, but each of a run's environments needs its "
            "own. Pass an id, a class or a function that builds one, such as lambda: MyEnv(size=5)."
        )
    while isinstance(given, functools.partial):
        given = given.func
    return f"<{getattr(given, '__name__', type(given).__name__).strip('<>')}>"


def is_label(name: Any) -> bool:
    """Whether it is an object, or the name that stands for one."""
    return not isinstance(name, str) or (name.startswith("<") and name.endswith(">"))


def _require_shallow(value: Any, depth: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise UsageError(f"--env-kwargs is nested more than {MAX_DEPTH} deep. Flatten it.")
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _require_shallow(item, depth + 1)
