"""A .POMDP file as a stream of tokens that know their line."""

import math
import re
from collections import deque
from collections.abc import Iterator

import numpy as np

from envs.errors import UsageError
from envs.pomdp.model import Table

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def is_number(token: str) -> bool:
    return _NUMBER.fullmatch(token) is not None


def shown(token: str) -> str:
    """A token as it appears in a message: short, and with control characters escaped."""
    if not token:
        return "the end of the file"
    return repr(token if len(token) <= 40 else token[:40] + "...")


def _split(text: str) -> Iterator[tuple[str, int]]:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    for number, line in enumerate(text.split("\n"), start=1):
        for token in line.partition("#")[0].replace(":", " : ").split():
            yield token, number


class Tokens:
    """Splits lazily, so a bad header is refused before the body is read. "" marks the end."""

    def __init__(self, text: str, source: str) -> None:
        self.source = source
        self.line = 1
        """The line of the token taken last."""
        self._rest = _split(text)
        self._ahead: deque[tuple[str, int]] = deque()

    def error(self, message: str, line: int | None = None) -> UsageError:
        return UsageError(f"{self.source}, line {line or self.line}: {message}")

    def peek(self, offset: int = 0) -> str:
        while len(self._ahead) <= offset:
            self._ahead.append(next(self._rest, ("", 0)))
        return self._ahead[offset][0]

    def take(self) -> str:
        token, line = self._ahead.popleft() if self._ahead else next(self._rest, ("", 0))
        self.line = line or self.line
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

    def numbers(self, count: int, what: str, low: float = -math.inf, high: float = math.inf) -> Table:
        values = np.empty(count)
        for position in range(count):
            last_line = self.line
            token = self.take()
            # Most of a large file is zeros.
            if token in ("0", "0.0"):
                values[position] = 0.0
                continue
            if not is_number(token):
                need = "a number" if count == 1 else f"{count} numbers"
                after = f" after {position}" if position else ""
                hint = " Write decimals with a point, and no commas." if "," in token else ""
                # When the next statement has begun, the fault lies before it.
                line = last_line if self.peek() == ":" else self.line
                raise self.error(f"{what} needs {need}, but found {shown(token)}{after}.{hint}", line)
            value = values[position] = float(token)
            if not (low <= value <= high and math.isfinite(value)):
                allowed = "be finite" if math.isinf(high) else "lie between 0 and 1"
                raise self.error(f"{what} has {shown(token)}, but must {allowed}.")
        return values
