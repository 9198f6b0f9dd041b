"""What the commands' flags ask an evaluation to write. This loads no torch."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lambda_discrepancy.envs.errors import UsageError

_PICTURES = (".png", ".svg", ".pdf")
# Flag: what it writes, its default file, and the suffixes that it takes.
FILES = {
    "plot": ("the learning curves, with bands over seeds", "curves.png", _PICTURES),
    "csv": ("the comparison, a row per setting", "comparison.csv", None),
    "markdown": ("a table of tasks and settings", "comparison.md", (".md", ".markdown", ".txt")),
    "latex": ("that table for a paper", "comparison.tex", (".tex", ".txt")),
    "profile": ("the performance profile across tasks", "profile.png", _PICTURES),
    "video": ("a GIF of one episode", "video.gif", (".gif",)),
    "trace": ("the value heads along one episode", "trace.png", _PICTURES),
    "probe": ("the true state as decoded from the memory, and score that", "probe.png", _PICTURES),
    "export": ("the policy as an ONNX graph, which samples unless --greedy", "policy.onnx", (".onnx",)),
}


@dataclass(frozen=True)
class Outputs:
    """What an evaluation writes."""

    files: dict[str, Any]  # by flag: a path, or True for the default one
    member: int | str = 0
    state_key: str = "state"

    def __post_init__(self) -> None:
        for name, given in self.files.items():
            if given is True:
                continue
            file = Path(str(given))
            if (suffixes := FILES[name][2]) and file.suffix.lower() not in suffixes:
                raise UsageError(f"--{name} writes a {' or '.join(suffixes)} file, not {file}.")
            # As in `--csv a/best.pt b/best.pt`, where the flag takes the first path for its own.
            if os.path.isdir(file) or (os.path.isfile(file) and file.suffix.lower() in (".pt", ".json")):
                raise UsageError(f"--{name} would write over {file}. Put the runs before the flags.")
            if not os.path.isdir(file.parent):
                raise UsageError(
                    f"cannot write {file}: there is no such folder. Name another file after --{name}."
                )
