"""Words for what sets settings apart."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..settings.chain import Layer
from ..settings.config import label


def differing(rivals: Iterable[Layer]) -> dict[str, list[Any]]:
    """The values of each setting that has more than one."""
    seen: dict[str, dict[str, Any]] = defaultdict(dict)
    for settings in rivals:
        for name, value in settings.items():
            seen[name][repr(value)] = value
    return {name: list(values.values()) for name, values in seen.items() if len(values) > 1}


def short(value: Any, among: Iterable[Any] = ()) -> str:
    """Absolute paths lose their folders, unless only those tell them from the others."""
    ambiguous = any(other != value and _text(other, False) == _text(value, False) for other in among)
    return _text(value, whole=ambiguous)


def _text(value: Any, whole: bool) -> str:
    if isinstance(value, tuple | list):
        return ",".join(_text(each, whole) for each in value) or "none"
    path = Path(str(value))
    return path.name if path.is_absolute() and not whole else str(value)


def folder_word(name: str, value: Any, among: Iterable[Any] = ()) -> str:
    """NAME=VALUE, as part of a folder's name."""
    return re.sub(r"[^\w.=+-]+", "_", label(name, short(value, among)[-60:]))
