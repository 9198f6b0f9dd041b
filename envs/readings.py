"""Versions of the rules by which spaces are read. A stored run keeps the rules that it was trained with."""

from typing import Any

from gymnasium import Space

# Since FIRST: half-bounded actions start at their bound, masks are found outside `info["action_mask"]`,
# a board's channels are told by its shape, pixels stay within [0, 1], and numbers count from a far bound.
# Since SECOND: the last move of a POPGym game is a termination.
FIRST, SECOND, LATEST = 1, 2, 3


def reading_of(space: Space[Any]) -> int:
    """A space rebuilt from a record remembers the record's rules."""
    return int(getattr(space, "stored_reading", LATEST))
