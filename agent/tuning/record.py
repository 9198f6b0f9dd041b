"""A search as it is stored. The file is replaced in one step, so it is whole whenever the process ends."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from lambda_discrepancy.envs.errors import UsageError

from ..notices import brief
from ..run.storage import write_atomically
from ..settings.chain import Layer
from ..settings.config import label
from .space import Space, checked_space

FILE = "search.json"


@dataclass
class Trial:
    number: int
    settings: Layer
    params: dict[str, Any]  # the same, as Optuna drew them
    state: Literal["waiting", "pruned", "promoted", "complete", "diverged"] = "waiting"
    short_score: float | None = None
    score: float | None = None

    @property
    def label(self) -> str:
        return " ".join(label(name, value) for name, value in self.settings.items())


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


def is_search(folder: Path | None) -> bool:
    return folder is not None and (folder / FILE).is_file()


def load_search(folder: Path) -> Search:
    try:
        stored = json.loads((folder / FILE).read_text("utf-8-sig"))
        given, defaults, space = (
            dict(stored["given"]),
            dict(stored["defaults"]),
            checked_space(stored["space"]),
        )
        return Search(given, defaults, space, stored["count"], [Trial(**each) for each in stored["trials"]])
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise UsageError(f"{folder / FILE} is damaged ({brief(error)}).") from None
