"""The kinds of failure that reach a user as a short message."""


class UsageError(ValueError):
    """A mistake in the user's input. The message names the cause and the cure; commands exit with 2."""


class EnvError(RuntimeError):
    """An environment raised, died or broke its contract while running; commands exit with 1."""


class RunError(RuntimeError):
    """A run cannot go on for another reason, such as a full disk; commands exit with 1."""
