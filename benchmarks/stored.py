"""Result files with a line of JSON for each row, so that a row can be measured again alone."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def load(path: Path, key: str = "row") -> dict[str, dict[str, Any]]:
    lines = path.read_text().splitlines() if path.exists() else []
    return {result[key]: result for result in map(json.loads, lines)}


def store(path: Path, result: dict[str, Any], order: Sequence[str], key: str = "row") -> None:
    results = load(path, key) | {result[key]: result}
    path.write_text("".join(json.dumps(results[name]) + "\n" for name in order if name in results))
