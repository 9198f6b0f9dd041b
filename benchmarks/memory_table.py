"""Reproduce the memory-optimisation table of Allen et al. (2024): seven problems, 0 to 3 bits.

    python -m benchmarks.memory_table FOLDER_WITH_THE_POMDP_FILES

Each cell is saved as it ends, and saved cells are not run again. docs/analyze.md says where the files are.
"""

import json
import math
import statistics
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from lambda_discrepancy.agent.cli.common import Parser, short_errors
from lambda_discrepancy.agent.exact.optimise import learn_memory
from lambda_discrepancy.agent.exact.problem import Problem
from lambda_discrepancy.envs.pomdp import read_pomdp


class Published(NamedTuple):
    """A score is (value − random) / (optimal − random)."""

    file: str
    random: float
    optimal: float
    scores: tuple[float, ...]
    errors: tuple[float, ...]


# fmt: off
PUBLISHED = {
    "T-maze": Published("tmaze5", 0.0891, 2.125764,
                        (0.476, 0.537, 0.688, 0.803), (0.001, 0.027, 0.042, 0.042)),
    "Tiger": Published("tiger-alt-start", -50.5818, 3.770189,
                       (0.705, 0.773, 0.823, 0.854), (0.013, 0.018, 0.018, 0.018)),
    "4x3": Published("4x3_nonterminating", -0.9929, 2.001089,
                     (0.592, 0.793, 0.874, 0.921), (0.000, 0.008, 0.009, 0.008)),
    "Cheese": Published("cheese.95_nonterminating", 0.1714, 3.578880,
                        (0.560, 0.922, 0.944, 0.984), (0.000, 0.013, 0.015, 0.006)),
    "Paint": Published("paint.95", -4.3435, 3.293597,
                       (0.598, 0.702, 0.775, 0.816), (0.004, 0.011, 0.024, 0.020)),
    "Shuttle": Published("shuttle.95", -7.9212, 32.889725,
                         (0.658, 0.820, 0.920, 0.964), (0.000, 0.021, 0.011, 0.007)),
    "Network": Published("network_nonterminating", -274.9137, 296.218703,
                         (0.728, 0.818, 0.842, 0.850), (0.000, 0.007, 0.005, 0.007)),
}
# fmt: on
# Published scores are rounded to three decimals.
ROUNDING = 0.0005


def run_cell(flags: Namespace, name: str, bits: int) -> dict[str, Any]:
    problem = Problem.from_pomdp(read_pomdp(flags.folder / f"{PUBLISHED[name].file}.POMDP"))
    learned = learn_memory(problem, bits, range(flags.first_seed, flags.first_seed + flags.seeds))
    values = [round(value, 4) for value in learned.value.tolist()]
    return {"problem": name, "bits": bits, "first_seed": flags.first_seed, "values": values}


def describe(cell: dict[str, Any]) -> str:
    published, bits = PUBLISHED[cell["problem"]], cell["bits"]
    scores = [(value - published.random) / (published.optimal - published.random) for value in cell["values"]]
    mean, error = statistics.mean(scores), statistics.stdev(scores) / math.sqrt(len(scores))
    gap, allowed = mean - published.scores[bits], 2 * math.hypot(error, published.errors[bits]) + ROUNDING
    outcome = "agrees" if abs(gap) <= allowed else "better" if gap > 0 else "WORSE"
    return (
        f"{cell['problem']:8} {bits} bits  {mean:.3f} ± {error:.3f}  published {published.scores[bits]:.3f}"
        f" ± {published.errors[bits]:.3f}  {outcome:6}  {len(scores)} seeds"
    )


def main() -> None:
    parser = Parser("Reproduce the paper's memory-optimisation table.")
    parser.add_argument("folder", type=Path, help="holds the paper's seven .POMDP files")
    parser.add_argument("--seeds", type=int, default=30, help="at least 2")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--problems", nargs="+", choices=PUBLISHED, default=list(PUBLISHED))
    parser.add_argument("--bits", nargs="+", type=int, choices=range(4), default=range(4))
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "results/memory_table.jsonl")
    flags = parser.parse(None)
    torch.set_num_threads(1)
    lines = flags.output.read_text().splitlines() if flags.output.exists() else []
    saved = {(c["problem"], c["bits"], c["first_seed"], len(c["values"])): c for c in map(json.loads, lines)}
    for bits in flags.bits:
        for name in flags.problems:
            cell = saved.get((name, bits, flags.first_seed, flags.seeds))
            if cell is None:
                cell = run_cell(flags, name, bits)
                with flags.output.open("a") as file:
                    file.write(json.dumps(cell) + "\n")
            print(describe(cell), flush=True)


if __name__ == "__main__":
    with short_errors():
        main()
