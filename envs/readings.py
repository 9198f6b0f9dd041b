"""Versions of the rules by which environments are read. A stored run keeps those that it was trained with.

SECOND: half-bounded actions start at their bound, masks are found outside `info["action_mask"]`, a board's
channels are told by its shape, numbers count from a far bound, and pixels are clipped to their bounds.

THIRD: pixels are not clipped, a small grid's codes get a plane each, MiniGrid keeps the bounds that it
declares, the last move of a POPGym game terminates, and what could not be scored as it was trained is
refused.
"""

FIRST, SECOND, THIRD = 1, 2, 3
LATEST = THIRD
