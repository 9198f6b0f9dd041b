"""What the commands share: flag parsing, and failures as short messages."""

import argparse
import ctypes
import difflib
import io
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any, NoReturn, TextIO

from lambda_discrepancy import __version__
from lambda_discrepancy.envs.errors import EnvError, RunError, UsageError

from ..notices import notify


class Parser(argparse.ArgumentParser):
    """An argparse parser whose errors are one line. Use it inside `short_errors`."""

    def __init__(self, description: str, examples: Mapping[str, str] | None = None, **options: Any) -> None:
        """`examples` has the arguments for each purpose."""
        # An abbreviation that works today would break when a flag is added.
        super().__init__(description=description, allow_abbrev=False, **options)
        self.examples = examples or {}
        self.add_argument("--version", action="version", version=f"%(prog)s {__version__}")

    def format_help(self) -> str:
        typed = f"python {self.prog}" if self.prog.endswith(".py") else self.prog
        lines = "".join(f"  # {why}\n  {typed} {how}\n" for why, how in self.examples.items())
        return super().format_help() + (lines and f"\nexamples:\n{lines}")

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
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # not every terminal can show a λ
    try:
        yield
        sys.stdout.flush()
    except (UsageError, EnvError, RunError) as error:
        notify(f"error: {error}")
        raise SystemExit(2 if isinstance(error, UsageError) else 1) from None
    except BrokenPipeError:  # as in `train.py --list-envs | head`
        raise SystemExit(141) from None
    except OSError as error:
        if error.errno is None:
            raise
        place = error.filename or ("" if _drains(sys.stdout) else "standard output")
        notify(f"error: {f'cannot use {place}: ' if place else ''}{error.strerror}.")
        raise SystemExit(2 if error.filename else 1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    finally:
        _drains(sys.stdout)
        _drains(sys.stderr)


def _drains(stream: TextIO) -> bool:
    """Flush a stream. If that fails, discard its text, or Python would fail again as it exits."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return False
    return True


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keep what environments print, from Python or from C, out of the result."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)
