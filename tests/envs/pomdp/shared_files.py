"""The example files, and public ones with their expected figures, which are kept beside the repository."""

import json
from pathlib import Path

import pytest

from lambda_discrepancy import pomdp

EXAMPLES = Path(pomdp.__file__).parent / "examples"
FOLDER = Path(__file__).resolve().parents[4] / "shared" / "pomdp"
IRREGULAR = ("light_maze.POMDP", "paint.POMDP")
_FIGURES = FOLDER / "expected.json"
EXPECTED = json.loads(_FIGURES.read_text())["files"] if _FIGURES.exists() else {}
REGULAR = [name for name in EXPECTED if name not in IRREGULAR]

needs_files = pytest.mark.skipif(not EXPECTED, reason="the public .POMDP files are absent")


def close_to(expected):
    return pytest.approx(expected, rel=1e-7, abs=1e-7)
