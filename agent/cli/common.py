"""What the commands share: flag parsing, and failures as short messages."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import tyro

from envs.errors import EnvError, UsageError

Flags = TypeVar("Flags")


def parse(flags: type[Flags], argv: Sequence[str] | None) -> Flags:
    return tyro.cli(flags, args=argv)


@contextmanager
def short_errors() -> Iterator[None]:
    """Turn a user's mistake into exit status 2, and an environment's failure into 1, with no traceback."""
    try:
        yield
    except (UsageError, EnvError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2 if isinstance(error, UsageError) else 1) from None
