"""Reproduce tables of Allen et al. (2024), or take its gain on RockSample(11,11) apart.

python -m benchmarks.paper TABLE... [--seeds K] [--total-steps N] [--max-minutes M]
"""

from collections.abc import Sequence
from typing import Any

from benchmarks import tables
from benchmarks.tables import Row
from lambda_discrepancy.agent.cli.common import short_errors
from lambda_discrepancy.agent.settings.suites import PAPER, PUBLISHED_OPTIONS


def _row(env: str, label: str, published: float | None = None, **settings: Any) -> Row:
    common = {"env": env, "preset": "paper", "seeds": 30}
    return Row(label, common | settings, published, None if label == "ld" else "ld")


def _published(env: str, **settings: Any) -> list[Row]:
    agents = zip(("ld", "rnn", "memoryless"), PAPER[env], strict=True)
    return [_row(env, agent, score, agent=agent, **settings) for agent, score in agents]


def _short(row: Row) -> Row:
    """The agents part ways in the first third of the run, over which the learning rate falls little."""
    changes = {"total_steps": 1_000_000, "anneal_lr": False, "seed": 100, "seeds": 10}
    return Row(f"short_{row.label}", row.settings | changes, against=row.against and f"short_{row.against}")


_ENV = "rocksample_11_11"
_LD, _RNN, _MEMORYLESS = _published(_ENV)
_CONTROLS = [
    _LD,
    _row(_ENV, "ld_weight_0", ld_weight=0),  # both heads, without the auxiliary loss
    _row(_ENV, "equal_lambdas", lambdas=(0.1, 0.1)),  # the loss, with no discrepancy to find
    _row(_ENV, "rnn_lambda_0.1", agent="rnn", gae_lambda=0.1),  # the actor's low λ alone
    _RNN,
    _row(_ENV, "heads_0_1", lambdas=(0, 1), gae_lambda=0.1),  # other heads under the same actor
]
TABLES = {
    _ENV: [_LD, _RNN, _MEMORYLESS],
    "rocksample_15_15": _published("rocksample_15_15"),
    "battleship_10": _published("battleship_10"),
    "pocman": _published("pocman", env_kwargs=PUBLISHED_OPTIONS["pocman"]),
    "controls": _CONTROLS,
    "short_controls": [_short(row) for row in _CONTROLS],
}


def main(argv: Sequence[str] | None = None) -> None:
    tables.run("paper", TABLES, vars(tables.parser_for(__doc__, TABLES).parse(argv)))


if __name__ == "__main__":
    with short_errors():
        main()
