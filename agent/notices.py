"""Lines for the user, on standard error and above any progress bar."""

import sys
from contextlib import suppress

from tqdm import tqdm


def notify(message: str) -> None:
    with suppress(OSError):  # a closed pipe or terminal is no reason to lose the run
        tqdm.write(message, file=sys.stderr)


def brief(error: BaseException) -> str:
    """An exception as part of one line."""
    text = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(".")
    return text if len(text) <= 300 else text[:300] + "…"
