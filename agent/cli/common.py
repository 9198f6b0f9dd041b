"""What the commands share: flag parsing, and failures as short messages."""

import argparse
import difflib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from envs.errors import EnvError, RunError, UsageError


class Parser(argparse.ArgumentParser):
    """An argparse parser whose errors are one line. Use it inside `short_errors`."""

    def __init__(self, description: str, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(description=description, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. --help lists the flags.")

    def parse(self, argv: Sequence[str] | None) -> argparse.Namespace:
        flags, extra = self.parse_known_args(argv)
        if extra:
            close = difflib.get_close_matches(extra[0].partition("=")[0], self._option_string_actions, n=1)
            self.error(f"unknown argument {extra[0]!r}" + (f" (did you mean {close[0]}?)" if close else ""))
        return flags


@contextmanager
def short_errors() -> Iterator[None]:
    """Turn a user's mistake into exit status 2, and a failure while running into 1, with no traceback."""
    try:
        yield
    except (UsageError, EnvError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2 if isinstance(error, UsageError) else 1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
