"""Lines for the user, on standard error and above any progress bar."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from tqdm import tqdm

speaker = ContextVar("speaker", default="")


@contextmanager
def speaking_as(name: str) -> Iterator[None]:
    """This thread's lines start with `name`, and it draws no bar, as other threads share the terminal."""
    token = speaker.set(f"{name}: ")
    try:
        yield
    finally:
        speaker.reset(token)


def notify(message: str) -> None:
    with suppress(OSError):  # a closed pipe or terminal is no reason to lose the run
        tqdm.write(speaker.get() + message, file=sys.stderr)


def brief(error: BaseException) -> str:
    """An exception as part of one line."""
    text = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(".")
    return text if len(text) <= 300 else text[:300] + "…"
