"""Train on fresh seeds and one core, and score each seed's last checkpoint as `evaluate.py` does.

python -m benchmarks.learning TABLE [ROW ...] [--seeds K] [--show]
"""

import json
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

import lambda_discrepancy as ld
from benchmarks.learning_tables import TABLES, Row
from benchmarks.stored import load, store
from benchmarks.tables import RESULTS
from lambda_discrepancy.agent.cli.common import Parser, short_errors
from lambda_discrepancy.agent.cli.tables import estimate
from lambda_discrepancy.agent.run.means import mean_interval
from lambda_discrepancy.agent.settings.chain import make_config

FIRST_SEED, SEARCH_SEEDS, EPISODES = 100, 2, 100


def measure(settings: dict[str, Any]) -> dict[str, Any]:
    began, config = time.process_time(), make_config(settings)
    with tempfile.TemporaryDirectory() as folder:
        ld.train(**settings, run_dir=folder, quiet=True, threads=1, device="cpu")
        minutes = (time.process_time() - began) / 60 / config.population
        members = ld.evaluate(folder, episodes=EPISODES, trust_env=True, device="cpu")["members"]
    return {
        "steps": config.total_steps,
        "minutes": minutes,
        "seeds": [member.seed for member in config.members()],
        "returns": [member["mean_return"] for member in members],
        "discounted": [member["mean_discounted_return"] for member in members],
    }


def search(row: Row) -> dict[str, Any]:
    """The grid's setting with the best mean return."""
    if not row.search:
        return {}
    settings = row.settings | row.search | {"seeds": SEARCH_SEEDS}
    means = np.reshape(measure(settings)["returns"], (-1, SEARCH_SEEDS)).mean(1)
    best = make_config(settings).members()[means.argmax() * SEARCH_SEEDS]
    return {name: getattr(best, name) for name in row.search}


def line(row: Row, result: dict[str, Any]) -> str:
    returns = np.array(result["returns"])
    seeds = f"{(returns >= row.solved).sum()} of {len(returns)}" if row.solved else len(returns)
    score = estimate(returns.mean(), mean_interval(returns))
    cells = (result["row"], f"{result['steps']:,}", seeds, score, f"{result['minutes']:.1f}")
    return f"| {' | '.join(map(str, cells))} |"


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser(__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="a row, or its name up to / (default: all)")
    parser.add_argument("--seeds", type=int, metavar="K", help="default: the row's")
    parser.add_argument("--show", action="store_true", help="print the stored results, and train nothing")
    parser.add_argument("--results", type=Path, default=RESULTS, help="default: benchmarks/results")
    flags = parser.parse(argv)
    table, path = TABLES[flags.table], flags.results / f"{flags.table}.jsonl"
    names = [name for name in table if not flags.rows or {name, name.partition("/")[0]} & set(flags.rows)]
    if not names:
        parser.error(f"choose rows from {', '.join(table)}")
    torch.set_num_threads(1)
    print("| Row | Steps | Seeds | Return | Minutes a seed |\n|---|---|---|---|---|")
    for name in names:
        row = table[name]
        if not flags.show:
            chosen, seeds = search(row), {"seed": FIRST_SEED, "seeds": flags.seeds or row.seeds}
            text = json.dumps({"row": name, "chosen": chosen, **measure(row.settings | chosen | seeds)})
            rounded = json.loads(text, parse_float=lambda number: float(f"{float(number):.4g}"))
            store(path, rounded, list(table))
        if result := load(path).get(name):
            print(line(row, result), flush=True)


if __name__ == "__main__":
    with short_errors():
        main()
