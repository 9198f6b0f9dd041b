"""Trains tables of settings as one study, and writes each seed's score.

The same command continues where it stopped, and each time rewrites its result files with the steps and seeds
that have really run. A seed's score is its mean return in training over the last tenth of those steps,
because the published scores are read off training curves.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lambda_discrepancy.agent.cli.common import Parser
from lambda_discrepancy.agent.cli.flags import add_flags, number
from lambda_discrepancy.agent.cli.study import exit_if_broken
from lambda_discrepancy.agent.cli.tables import estimate
from lambda_discrepancy.agent.run.folders import safe_name
from lambda_discrepancy.agent.settings.chain import make_config
from lambda_discrepancy.agent.settings.config import Runtime, Scheduling
from lambda_discrepancy.agent.settings.fields import fields_of
from lambda_discrepancy.agent.study import statistics
from lambda_discrepancy.agent.study.curves import RETURN, read_curves
from lambda_discrepancy.agent.study.jobs import Job
from lambda_discrepancy.agent.study.launch import run_study
from lambda_discrepancy.agent.study.plan import Arm
from lambda_discrepancy.envs.sources import source_for

RESULTS = Path(__file__).parent / "results"
VERSION = 1
# Walking straight to RockSample's exit returns 10. A seed has left that plateau if it scores above this.
ABOVE_PLATEAU = 11.0
CURVE_POINTS = 30


class Row(NamedTuple):
    """Rows of the same environment and label are the same runs, in whichever table."""

    label: str
    settings: dict[str, Any]
    published: float | None = None
    against: str | None = None  # the label of the row that this one is a baseline for

    def name(self, label: str | None = None) -> str:
        return f"{safe_name(self.settings['env'])}/{label or self.label}"


def arm_of(row: Row, given: dict[str, Any]) -> Arm:
    config = make_config(row.settings | given)
    return Arm(row.name(), config, source_for(config.env, config.env_kwargs))


def measure(folder: Path, arm: Arm, jobs: list[Job]) -> dict[str, dict[str, Any]]:
    """For each setting of the arm, the seeds that have logged a return, at the step that all have reached."""
    begun = [job for job in jobs if job.arm == arm.name and job.steps(folder)]
    reached = min((job.steps(folder) for job in begun), default=0)
    curves: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    logs = {
        member: folder / job.name / job.config.member_name(member)
        for job in begun
        for member in job.config.members()
    }
    for member in arm.config.members():
        by_seed = curves[arm.config.setting_name(member)]
        if member in logs and RETURN in (logged := read_curves(logs[member], reached)):
            by_seed[member.seed] = logged[RETURN]
    return {
        ",".join(filter(None, [arm.name, setting])): {
            "steps": reached,
            "budget": arm.config.total_steps,
            "seeds": list(by_seed),
            "returns": [stretches(curve, reached, 10)[-1] for curve in by_seed.values()],
            "curves": [stretches(curve, reached, CURVE_POINTS) for curve in by_seed.values()],
        }
        for setting, by_seed in curves.items()
    }


def stretches(curve: np.ndarray, steps: int, count: int) -> list[float]:
    """The mean over each of `count` equal stretches; the nearest point's value where no episode ended."""
    at, values = curve
    within = np.ceil(at * count / steps) - 1
    return [float(values[(gap := abs(within - index)) == gap.min()].mean()) for index in range(count)]


def summarize(rows: list[Row], measured: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    questions = Counter(row.name(row.against) for row in rows if row.against)
    by_name, summary = {row.name(): row for row in rows}, {}
    for name, own in measured.items():
        if (row := by_name.get(name.partition(",")[0])) is None:
            continue
        summary[name] = cells = {"published": row.published, **own}
        curves, scores = np.array(cells.pop("curves")), np.array(own["returns"])
        if not len(scores):
            continue
        if name.startswith("rocksample"):
            cells["left_plateau"] = int((scores > ABOVE_PLATEAU).sum())
        cells["curve"] = curves.mean(0).tolist()
        if name != row.name():  # one setting of a search, with too few seeds for more
            cells["mean"] = float(scores.mean())
            continue
        cells |= statistics.describe(scores)
        cells["curve_interval"] = statistics.interval(np.mean, curves.T)
        other = measured[row.name(row.against)]
        # Finished runs pass their budget by part of a rollout, which differs with their settings.
        level = min(other["steps"], other["budget"]) == min(own["steps"], own["budget"])
        if row.against and other["returns"] and level:
            gap = statistics.contrast(np.array(other["returns"]), scores, questions[row.name(row.against)])
            cells["ld_against_it"] = gap
    return summary


def markdown(rows: dict[str, dict[str, Any]]) -> str:
    columns: dict[str, Callable[[dict[str, Any]], Any]] = {
        "Steps": lambda row: f"{row['steps']:,}",
        "Seeds": lambda row: len(row["seeds"]),
        "Return": lambda row: estimate(row["mean"], row.get("mean_interval")) if row["seeds"] else None,
        "Published": lambda row: row["published"],
        "Left the plateau": lambda row: row.get("left_plateau"),
        "`ld` minus it": lambda row: (
            (gap := row.get("ld_against_it")) and estimate(gap["difference"], gap["difference_interval"])
        ),
        "`ld` is": lambda row: (gap := row.get("ld_against_it")) and gap["verdict"].replace("_", " "),
    }
    table = [["Runs", "---", *(f"`{name}`" for name in rows)]]
    for title, cell in columns.items():
        cells = [cell(row) for row in rows.values()]
        if any(each is not None for each in cells):
            table.append([title, "---", *("" if each is None else str(each) for each in cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*table, strict=True))


def save(path: Path, rows: dict[str, dict[str, Any]]) -> None:
    """As JSON, with a line for each row."""
    rounded = json.loads(json.dumps(rows), parse_float=lambda text: float(f"{float(text):.5g}"))
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(row)}" for name, row in rounded.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'{{"version": {VERSION}, "rows": {{\n{lines}\n}}}}\n')


def parser_for(description: str, tables: Collection[str]) -> Parser:
    parser = Parser(f"{description}\n{__doc__}")
    parser.add_argument("tables", nargs="+", choices=tables, metavar="TABLE", help=", ".join(tables))
    parser.add_argument("--seeds", type=number, metavar="K", help="default: the table's")
    parser.add_argument("--total-steps", type=number, metavar="N", help="default: the table's")
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="default: runs")
    parser.add_argument("--results", type=Path, default=RESULTS, help="default: benchmarks/results")
    add_flags(parser, Runtime)
    add_flags(parser, Scheduling)
    return parser


def run(title: str, tables: dict[str, list[Row]], flags: dict[str, Any]) -> None:
    """Train the tables that `flags` name in RUNS/TITLE, and write RESULTS/TITLE_TABLE.json for each."""
    given = {name: flags[name] for name in ("seeds", "total_steps") if flags[name] is not None}
    # The learning rate falls over the budget, so another budget is another study.
    suffix = f"_{given['total_steps']}" if "total_steps" in given else ""
    arms = {row.name(): arm_of(row, given) for table in flags["tables"] for row in tables[table]}
    runtime = Runtime(**{name: flags[name] for name in fields_of(Runtime) if name in flags})
    scheduling = Scheduling(**{name: flags[name] for name in fields_of(Scheduling) if name in flags})
    result = run_study(flags["runs"] / f"{title}{suffix}", list(arms.values()), runtime, scheduling)
    measured: dict[str, dict[str, Any]] = {}
    for arm in arms.values():
        measured |= measure(result.folder, arm, result.jobs)
    for table in flags["tables"]:
        rows = summarize(tables[table], measured)
        if any(row["seeds"] for row in rows.values()):
            save(flags["results"] / f"{title}_{table}{suffix}.json", rows)
        print(markdown(rows), end="\n\n")
    if result.unfinished:
        when = f"once Slurm job {result.slurm_job} has ended" if result.slurm_job else "to go on"
        print(f"Jobs that have not finished: {len(result.unfinished)}. Repeat the command {when}.")
    exit_if_broken(result)
