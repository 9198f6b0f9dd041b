"""The grammar of Cassandra's .POMDP format. docs/pomdp-files.md describes it."""

import difflib
import re

import numpy as np
from numpy.typing import NDArray

from ..errors import UsageError
from .model import POMDP, Table
from .tables import Statement, Statements, expected_reward, fill, reward_terms
from .tokens import Tokens, is_number, shown

MAX_COUNT = 100_000
MAX_TABLE_ENTRIES = 250_000_000
# Values are sums of rewards, and get squared.
MAX_REWARD = 1e100
MAX_REWARD_TERMS = 1_000_000_000
# A row may miss 1 by what rounding each entry to two decimals explains, up to this much.
MAX_ROUNDING = 0.02

_HEADERS = ("discount", "values", "states", "actions", "observations")
_AXES = {
    "T": ("actions", "states", "states"),
    "O": ("actions", "states", "observations"),
    "R": ("actions", "states", "states", "observations"),
}
_NAME = re.compile(r"[^\W\d_][\w-]*")
_INDEX = re.compile(r"[0-9]{1,100}")


def parse_pomdp(text: str, source: str) -> POMDP:
    """Read a model from a file's text. A UsageError names `source`, the line and the cause."""
    return _Parser(Tokens(text, source)).parse()


def _is_off(rows: Table) -> NDArray[np.bool_]:
    slack = np.minimum(0.005 * np.count_nonzero(rows, axis=-1), MAX_ROUNDING)
    return np.abs(rows.sum(axis=-1) - 1) > slack + 1e-9


class _Parser:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.declared: dict[str, int] = {}
        self.names: dict[str, dict[str, int]] = {}
        self.discount = self.sign = 1.0
        self.start = np.empty(0)
        self.statements: dict[str, Statements] = {table: {} for table in _AXES}
        self.in_body = False

    def parse(self) -> POMDP:
        while word := self.tokens.take():
            if word.upper() in _AXES:
                self._table_statement(word.upper())
            elif word.lower() in (*_HEADERS, "start"):
                self._header(word.lower())
            elif is_number(word) and self.declared:
                raise self.tokens.error(f"{shown(word)} is one number more than the statement before takes.")
            else:
                raise self.tokens.error(
                    f"found {shown(word)} where a statement should begin (a header, start:, T:, O: or R:). "
                    "A comment needs a # before it."
                )
        self._require(*_HEADERS)
        transition, observation = self._distributions("T"), self._distributions("O")
        if reward_terms(self.statements["R"], transition, observation) > MAX_REWARD_TERMS:
            raise UsageError(
                f"{self.tokens.source}: the expected rewards have more than the limit of "
                f"{MAX_REWARD_TERMS:,} terms. Write rewards that do not depend on the observation."
            )
        # Adding zero turns a negated cost of 0 back into +0.
        reward = self.sign * expected_reward(self.statements["R"], transition, observation) + 0.0
        names = (tuple(self.names[axis]) for axis in ("states", "actions", "observations"))
        return POMDP(self.start, transition, observation, reward, self.discount, *names)

    def _require(self, *headers: str) -> None:
        if missing := [f"'{header}:'" for header in headers if header not in self.declared]:
            raise self.tokens.error(f"missing {', '.join(missing)}. Put all five headers at the top.")

    def _colon(self, after: str) -> None:
        if not self.tokens.accept(":"):
            raise self.tokens.error(f"expected ':' after {after}, but found {shown(self.tokens.peek())}.")

    def _header(self, header: str) -> None:
        tokens = self.tokens
        if header in self.declared:
            raise tokens.error(f"'{header}:' was already given on line {self.declared[header]}. Keep one.")
        if self.in_body:
            raise tokens.error(f"'{header}:' must come before the first T:, O: or R:. Move it up.")
        self.declared[header] = tokens.line
        if header == "start":
            self._start()
            return
        self._colon(f"'{header}'")
        if header == "discount":
            self.discount = tokens.number("the discount", 0, 1)
        elif header == "values":
            kind = tokens.take()
            if kind.lower() not in ("reward", "cost"):
                raise tokens.error(f"'values:' must be 'reward' or 'cost', but found {shown(kind)}.")
            self.sign = -1.0 if kind.lower() == "cost" else 1.0
        else:
            self._declare(header)

    def _declare(self, axis: str) -> None:
        tokens = self.tokens
        names: dict[str, int] = {}
        if _INDEX.fullmatch(tokens.peek()):
            count = int(tokens.take())
        else:
            while not tokens.at_statement() and len(names) <= MAX_COUNT:
                name = tokens.take()
                if not _NAME.fullmatch(name):
                    raise tokens.error(
                        f"'{axis}:' takes a count or names, but found {shown(name)}. A name is a letter, "
                        "then letters, digits, - or _, in UTF-8; spaces separate names."
                    )
                if name in names:
                    raise tokens.error(f"'{axis}:' lists {shown(name)} twice. Rename one.")
                names[name] = len(names)
            count = len(names)
        self._check_size(axis, count)
        self.names[axis] = names or {str(index): index for index in range(count)}
        if axis == "states":
            self.start = np.full(count, 1 / count)

    def _check_size(self, axis: str, count: int) -> None:
        line = self.declared[axis]
        if not 1 <= count <= MAX_COUNT:
            raise self.tokens.error(f"{count:,} {axis}; the limit is 1 to {MAX_COUNT:,}.", line)
        sizes = {name: len(names) for name, names in self.names.items()} | {axis: count}
        for table in "TO":
            entries = int(np.prod([sizes.get(name, 1) for name in _AXES[table]], dtype=np.int64))
            if entries > MAX_TABLE_ENTRIES:
                raise self.tokens.error(
                    f"with {count:,} {axis} the {table} table ({' × '.join(_AXES[table])}) has at least "
                    f"{entries:,} entries; the limit is {MAX_TABLE_ENTRIES:,}. Use a smaller model.",
                    line,
                )

    def _index(self, axis: str) -> int | None:
        """A name or a number along an axis, or None for the wildcard."""
        token, names = self.tokens.take(), self.names[axis]
        if token == "*":
            return None
        if token in names:
            return names[token]
        if _INDEX.fullmatch(token):
            if int(token) < len(names):
                return int(token)
            raise self.tokens.error(f"{shown(token)} is out of range: {axis} are 0 to {len(names) - 1}.")
        close = difflib.get_close_matches(token[:100], [name[:100] for name in names], n=1)
        hint = f"Did you mean {shown(close[0])}?" if close else f"See line {self.declared[axis]}."
        raise self.tokens.error(f"expected one of the {axis}, but found {shown(token)}. {hint}")

    def _start(self) -> None:
        tokens = self.tokens
        self._require("states")
        count = len(self.start)
        exclude = tokens.accept("exclude")
        listed = exclude or tokens.accept("include")
        self._colon("'start'")
        if not listed and tokens.accept("uniform"):
            return
        first = tokens.peek()
        # With one state, a lone 1 is its probability and a lone 0 its number.
        lone_index = _INDEX.fullmatch(first) and not is_number(tokens.peek(1)) and (count > 1 or first == "0")
        if not listed and is_number(first) and not lone_index:
            weights = tokens.numbers(count, "'start:'", 0, 1 + MAX_ROUNDING)
            if _is_off(weights):
                raise tokens.error(f"the start probabilities sum to {weights.sum():.6g}, not 1.")
        else:
            chosen = []
            while not tokens.at_statement():
                chosen.append(self._index("states"))
            if len(chosen) > 1 and not listed:
                raise tokens.error("'start:' takes one state. For several, write 'start include:'.")
            weights = np.full(count, float(exclude))
            weights[slice(None) if None in chosen else np.array(chosen, int)] = not exclude
            if not weights.any():
                raise tokens.error("'start' leaves no state to start in. List at least one.")
        self.start = weights / weights.sum()

    def _table_statement(self, table: str) -> None:
        tokens, axes = self.tokens, _AXES[table]
        if not self.in_body:
            self._require(*_HEADERS)
            self.in_body = True
        self._colon(f"'{table}'")
        line: int | NDArray[np.int64] = tokens.line
        pattern = [self._index(axes[0])]
        # Some writers put a colon before the values too.
        while tokens.accept(":") and len(pattern) < len(axes) and not self._at_values(axes[len(pattern)]):
            pattern.append(self._index(axes[len(pattern)]))
        shape = [len(self.names[axis]) for axis in axes[len(pattern) :]]
        bounds = (-MAX_REWARD, MAX_REWARD) if table == "R" else (0, 1 + MAX_ROUNDING)

        values: Table | float | None
        if len(shape) > 2:
            raise tokens.error("'R:' needs an action and a state, as in 'R: action : state : * : * value'.")
        if not shape:
            values = tokens.number(f"this {table} entry", *bounds)
        elif table != "R" and tokens.accept("uniform"):
            values = 1 / shape[-1]
        elif table == "T" and len(shape) == 1 and tokens.accept("reset"):
            values = self.start
        elif table == "T" and len(shape) == 2 and tokens.accept("identity"):
            values = None
        elif len(shape) == 1:
            values = tokens.numbers(shape[0], f"this {table} row", *bounds)
            line = tokens.line
        else:
            values, line = np.empty(shape), np.empty(shape[0], np.int64)
            for row in range(shape[0]):
                what = f"row {row + 1} of {shape[0]} in this {table} matrix"
                values[row], line[row] = tokens.numbers(shape[1], what, *bounds), tokens.line
        cells = (*pattern, *[None] * len(shape))
        self.statements[table].pop(cells, None)  # so that the new one goes last
        self.statements[table][cells] = Statement(values, line)

    def _at_values(self, axis: str) -> bool:
        word = self.tokens.peek()
        keyword = word.lower() in ("uniform", "identity", "reset") and word not in self.names[axis]
        return keyword or (is_number(word) and "." in word)

    def _distributions(self, table: str) -> Table:
        actions, states, outcomes = (list(self.names[axis]) for axis in _AXES[table])
        rows, lines = fill(self.statements[table], (len(actions), len(states), len(outcomes)))
        off = _is_off(rows)
        if off.any():
            action, state = np.unravel_index(off.argmax(), off.shape)
            row = f"the row '{table}: {actions[action]} : {states[state]}'"
            others = f" {off.sum():,} rows are wrong in all." if off.sum() > 1 else ""
            if not lines[action, state]:
                raise self.tokens.error(f"the file ends without setting {row}. Add it.{others}")
            raise self.tokens.error(
                f"{row}, last set here, sums to {rows[action, state].sum():.6g}, not 1.{others}",
                int(lines[action, state]),
            )
        rows /= rows.sum(axis=-1, keepdims=True)
        return rows
