"""Reproduce a table of Allen et al. (2024), or take its gain on RockSample(11,11) apart.

    python -m benchmarks.paper TABLE [--seeds K] [--total-steps N] [--max-minutes M]

The same command continues where it stopped. Each time it rewrites benchmarks/results/paper_TABLE.json
(paper_TABLE_N.json with --total-steps) with the steps and seeds that have really run. A seed's score is its
mean return in training over the last tenth of those steps, since the published scores are read off
training curves.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from agent import presets
from agent.cli.common import Parser, short_errors
from agent.cli.comparison import estimate
from agent.cli.flags import add_flags, number, take
from agent.cli.study import exit_if_broken
from agent.config import Runtime
from agent.study import statistics
from agent.study.conduct import conduct
from agent.study.curves import RETURN, read_curves
from agent.study.options import Spread
from agent.study.parts import Part
from agent.study.plan import Arm
from envs.registry import recipe_for

RESULTS = Path(__file__).parent / "results"
VERSION = 1
# Walking straight to RockSample's exit returns 10. A seed has left that plateau if it scores above this.
ABOVE_PLATEAU = 11.0


class Row(NamedTuple):
    settings: dict[str, Any]  # on top of --preset paper
    published: float | None = None


class Table(NamedTuple):
    env: str
    rows: dict[str, Row]  # the first is compared with each of the others
    env_kwargs: dict[str, Any] | None = None


def _published(*scores: float) -> dict[str, Row]:
    agents = ("ld", "rnn", "memoryless")
    return {agent: Row({"agent": agent}, score) for agent, score in zip(agents, scores, strict=True)}


_ROCKSAMPLE = _published(25, 19.5, 11)
TABLES = {
    "rocksample_11_11": Table("rocksample_11_11", _ROCKSAMPLE),
    "rocksample_15_15": Table("rocksample_15_15", _published(23.5, 10, 10)),
    "battleship_10": Table("battleship_10", _published(14, 11, 7)),
    "pocman": Table("pocman", _published(2130, 1400, 1200), {"as_published": True}),
    # `ld` and `rnn` are the very runs of the first table.
    "controls": Table(
        "rocksample_11_11",
        {
            "ld": _ROCKSAMPLE["ld"],
            "ld_weight_0": Row({"ld_weight": 0}),  # both heads, without the auxiliary loss
            "equal_lambdas": Row({"lambdas": (0.1, 0.1)}),  # the loss, with no discrepancy to find
            "rnn_lambda_0.1": Row({"agent": "rnn", "gae_lambda": 0.1}),  # the actor's low λ alone
            "rnn": _ROCKSAMPLE["rnn"],
            "heads_0_1": Row({"lambdas": (0, 1), "gae_lambda": 0.1}),  # other heads under the same actor
            "heads_0_1_one_step": Row({"lambdas": (0, 1)}),  # and with the actor tied to the first
        },
    ),
}


def arms_of(table: Table, given: dict[str, Any]) -> list[Arm]:
    common = {"env": table.env, "env_kwargs": table.env_kwargs or {}, "preset": "paper", **given}
    recipe = recipe_for(table.env, table.env_kwargs)
    return [Arm(name, presets.make_config(common | row.settings), recipe) for name, row in table.rows.items()]


def measure(folder: Path, arm: Arm, parts: list[Part]) -> dict[str, Any]:
    """The arm's seeds that have logged a return, all at the step that the slowest of them has reached."""
    begun = [part for part in parts if part.arm == arm.name and part.steps(folder)]
    reached = min((part.steps(folder) for part in begun), default=0)
    scores = {}
    for part in begun:
        for member in set(arm.config.members()).intersection(part.config.members()):
            logged = read_curves(folder / part.name / part.config.member_name(member), reached)
            if RETURN in logged:
                at, returns = logged[RETURN]
                # Its latest point, if no episode has ended in the last tenth.
                scores[member.seed] = float(returns[at > min(0.9 * reached, at[-1] - 1)].mean())
    return {"steps": reached, "seeds": sorted(scores), "returns": [scores[seed] for seed in sorted(scores)]}


def summarize(table: Table, measured: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    rows = {}
    first = next(iter(measured.values()))
    for name, own in measured.items():
        rows[name] = row = {"published": table.rows[name].published, **own}
        if not own["returns"]:
            continue
        scores = np.array(own["returns"])
        row |= statistics.describe(scores)
        if table.env.startswith("rocksample"):
            row["left_plateau"] = int((scores > ABOVE_PLATEAU).sum())
        if own is not first and first["returns"] and first["steps"] == own["steps"]:
            row["ld_against_it"] = statistics.contrast(np.array(first["returns"]), scores, len(measured) - 1)
    return rows


def markdown(rows: dict[str, dict[str, Any]]) -> str:
    lines = [
        "| Agent | Steps | Seeds | Return | Published | Left the plateau | `ld` minus it | `ld` is |",
        "|---" * 8 + "|",
    ]
    for name, row in rows.items():
        gap = row.get("ld_against_it")
        cells = [
            f"`{name}`",
            f"{row['steps']:,}",
            len(row["seeds"]),
            estimate(row["mean"], row["mean_interval"]) if row["seeds"] else None,
            row["published"],
            row.get("left_plateau"),
            gap and estimate(gap["difference"], gap["difference_interval"]),
            gap and gap["verdict"].replace("_", " "),
        ]
        lines.append("| " + " | ".join("" if cell is None else str(cell) for cell in cells) + " |")
    return "\n".join(lines)


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser(__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--seeds", type=number, default=10, metavar="K", help="default: 10; the paper has 30")
    parser.add_argument("--total-steps", type=number, metavar="N", help="default: the paper's")
    parser.add_argument("--runs", type=Path, default=Path("runs/paper"), help="default: runs/paper")
    parser.add_argument("--results", type=Path, default=RESULTS, help="default: benchmarks/results")
    add_flags(parser, Runtime)
    add_flags(parser, Spread)
    flags = vars(parser.parse(argv))
    runtime, spread = take(Runtime, flags), take(Spread, flags)
    table = TABLES[flags["table"]]
    arms = arms_of(table, {name: flags[name] for name in ("seeds", "total_steps") if flags[name] is not None})
    budget = arms[0].config.total_steps  # the learning rate falls over it, so each has a folder of its own
    published_steps = arms_of(table, {})[0].config.total_steps
    result = conduct(flags["runs"] / f"{table.env}_{budget}", arms, runtime, spread)
    rows = summarize(table, {arm.name: measure(result.folder, arm, result.parts) for arm in arms})
    if any(row["seeds"] for row in rows.values()):
        head = {
            "version": VERSION,
            "env": table.env,
            "env_kwargs": arms[0].config.env_kwargs,
            "total_steps": budget,
            "published_steps": published_steps,
            "finished": not result.unfinished,
        }
        rounded = json.loads(json.dumps(rows), parse_float=lambda text: float(f"{float(text):.5g}"))
        lines = ",\n".join(f'  "{name}": {json.dumps(row)}' for name, row in rounded.items())
        flags["results"].mkdir(parents=True, exist_ok=True)
        path = flags["results"] / f"paper_{flags['table']}{f'_{budget}' * (budget != published_steps)}.json"
        path.write_text(f'{json.dumps(head)[:-1]}, "rows": {{\n{lines}\n}}}}\n')
    print(markdown(rows))
    if result.unfinished:
        when = f"once Slurm job {result.slurm_job} has ended" if result.slurm_job else "to go on"
        print(f"Parts that have not finished: {len(result.unfinished)}. Repeat the command {when}.")
    exit_if_broken(result)


if __name__ == "__main__":
    with short_errors():
        main()
