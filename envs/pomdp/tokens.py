"""A .POMDP file as a stream of tokens that know their line."""

import re
from contextlib import suppress

import numpy as np

from ..errors import UsageError
from .model import Table

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_NUMBER_CHARACTERS = re.compile(r"[0-9.eE+-]+")


def is_number(token: str) -> bool:
    return _NUMBER.fullmatch(token) is not None


def shown(token: str) -> str:
    """A token as it appears in a message: short, and with control characters escaped."""
    if not token:
        return "the end of the file"
    return repr(token if len(token) <= 40 else token[:40] + "...")


class Tokens:
    """Splits lines as they are needed, so a bad header is refused before the body is read."""

    def __init__(self, text: str, source: str) -> None:
        self.source = source
        self.line = 1
        """The line of the token taken last."""
        text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self._unread = enumerate(text.split("\n"), start=1)
        self._words: list[str] = []
        self._lines: list[int] = []
        self._next = 0

    def error(self, message: str, line: int | None = None) -> UsageError:
        return UsageError(f"{self.source}, line {line or self.line}: {message}")

    def _has(self, count: int) -> bool:
        """Whether `count` more tokens exist. If so, they are in `_words`."""
        if len(self._words) - self._next >= count:
            return True
        del self._words[: self._next], self._lines[: self._next]
        self._next = 0
        for number, line in self._unread:
            words = line.partition("#")[0].replace(":", " : ").split()
            self._words += words
            self._lines += [number] * len(words)
            if len(self._words) >= count:
                return True
        return False

    def _skip(self, count: int) -> None:
        self._next += count
        self.line = self._lines[self._next - 1]

    def peek(self, offset: int = 0) -> str:
        """A token ahead, or "" past the end of the file."""
        return self._words[self._next + offset] if self._has(offset + 1) else ""

    def take(self) -> str:
        if token := self.peek():
            self._skip(1)
        return token

    def accept(self, keyword: str) -> bool:
        """Take the next token if it is this keyword, in any case."""
        found = self.peek().lower() == keyword
        if found:
            self.take()
        return found

    def at_statement(self) -> bool:
        """Whether a list ends here. A keyword has a colon after it, so a name may be spelled like one."""
        if self.peek().lower() == "start" and self.peek(1).lower() in ("include", "exclude"):
            return self.peek(2) == ":"
        return not self.peek() or self.peek(1) == ":"

    def numbers(self, count: int, what: str, low: float, high: float) -> Table:
        if self._has(count):
            words = self._words[self._next : self._next + count]
            # Within these characters NumPy accepts just what `is_number` does.
            if _NUMBER_CHARACTERS.fullmatch("".join(words)):
                with suppress(ValueError):
                    values = np.array(words, np.float64)
                    if ((low <= values) & (values <= high)).all():
                        self._skip(count)
                        return values
        # Something is wrong, and going one by one finds where.
        return np.array([self.number(what, low, high, f"{count} numbers", done) for done in range(count)])

    def number(self, what: str, low: float, high: float, need: str = "a number", done: int = 0) -> float:
        last_line, token = self.line, self.take()
        if not is_number(token):
            after = f" after {done}" if done else ""
            hint = " Write decimals with a point, and no commas." if "," in token else ""
            # When the next statement has begun, the fault lies before it.
            line = last_line if self.peek() == ":" else self.line
            raise self.error(f"{what} needs {need}, but found {shown(token)}{after}.{hint}", line)
        if not low <= (value := float(token)) <= high:
            allowed = f"be finite, and within ±{high:g}" if low < 0 else "lie between 0 and 1"
            raise self.error(f"{what} has {shown(token)}, but must {allowed}.")
        return value
