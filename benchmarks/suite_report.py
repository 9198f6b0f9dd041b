"""The tables and the plot of `benchmarks.suite`."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.special import stdtrit

from benchmarks.suite_runs import Arm, Result, matching, reference_key
from benchmarks.suite_tasks import PUBLISHED, Group, Task
from lambda_discrepancy.agent.cli.tables import estimate
from lambda_discrepancy.agent.run.means import mean_interval

SPLITS = {"tuning": (True,), "held-out": (False,), "all": (True, False)}
LEGEND = (
    "Returns are the last checkpoint's, on fresh episodes. A score is a return on its task's scale. "
    "Brackets are 95% intervals: over seeds, and for a group's difference over tasks. "
    "Differences use the seeds that both variants have."
)


class Row(NamedTuple):
    """One variant's stored seeds on one task."""

    task: Task
    variant: str
    scale: tuple[float, float]
    results: dict[int, Result]

    def values(self, name: str) -> np.ndarray:
        return np.array([result[name] for result in self.results.values()])

    @property
    def scores(self) -> np.ndarray:
        low, high = self.scale
        return (self.values("return") - low) / (high - low)


def rows_of(arms: list[Arm], results: list[Result], seeds: range) -> list[Row]:
    rows = []
    for arm in arms:
        scale = arm.task.scale
        if not scale and (references := matching(results, reference_key(arm.task))):
            scale = references[0]["random"], references[0]["hand_written"]
        by_seed = {each["seed"]: each for each in matching(results, arm.key) if each["seed"] in seeds}
        if scale and by_seed:
            rows.append(Row(arm.task, arm.variant, scale, by_seed))
    return rows


def gains(row: Row, rows: list[Row], against: str) -> np.ndarray:
    """Each seed's score less that of the variant `against`."""
    base = next((each for each in rows if (each.task, each.variant) == (row.task, against)), row)
    if base is row:
        return np.array([])
    ours, theirs = (dict(zip(each.results, each.scores, strict=True)) for each in (row, base))
    return np.array([ours[seed] - theirs[seed] for seed in ours if seed in theirs])


def group_interval(tasks: list[np.ndarray]) -> list[float] | None:
    """Welch's 95% interval for the mean of these tasks' means, which may have different numbers of seeds."""
    counts = np.array([len(scores) for scores in tasks])
    if counts.min() < 2:
        return None
    mean = float(np.mean([scores.mean() for scores in tasks]))
    variances = np.array([scores.var(ddof=1) for scores in tasks]) / counts / len(tasks) ** 2
    if not variances.any():
        return [mean, mean]
    freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    radius = stdtrit(freedom, 0.975) * np.sqrt(variances.sum())
    return [mean - radius, mean + radius]


def _mean(samples: np.ndarray, form: str) -> str:
    return estimate(samples.mean(), mean_interval(samples), form) if len(samples) else ""


def _seeds(rows: list[Row], solved: float | None) -> str:
    scores = np.concatenate([row.scores for row in rows])
    text = f"{(scores >= solved).sum()} of {len(scores)} reach {solved}" if solved else str(len(scores))
    diverged = sum(row.values("diverged").sum() for row in rows)
    return f"{text} ({diverged} diverged)" if diverged else text


def _paired(part: list[Row], rows: list[Row], against: str) -> dict[str, str]:
    differences = [each.mean() for row in part if len(each := gains(row, rows, against))]
    return {
        f"Less `{against}`": _mean(np.array(differences), "+.3f"),
        "Paired tasks": str(len(differences) or ""),
    }


def _group_lines(group: Group, rows: list[Row], against: str) -> Iterator[dict[str, str]]:
    for split, tuning in SPLITS.items():
        for variant in dict.fromkeys(row.variant for row in rows):
            part = [row for row in rows if row.variant == variant and row.task.tuning in tuning]
            if not part:
                continue
            scores = [row.scores for row in part]
            published = [PUBLISHED[row.task.name] for row in part if row.task.name in PUBLISHED]
            theirs = "GRU {:.3f}, best of 13 {:.3f}".format(*np.mean(published, 0)) if published else ""
            yield {
                "Split": split,
                "Variant": variant,
                "Tasks": f"{len(part)} of {sum(task.tuning in tuning for task in group.tasks)}",
                "Runs": _seeds(part, group.solved),
                "Score": estimate(np.mean([each.mean() for each in scores]), group_interval(scores), ".3f"),
                "Published, on these tasks": theirs,
                **_paired(part, rows, against),
            }


def _task_lines(group: Group, rows: list[Row], against: str) -> Iterator[dict[str, str]]:
    for row in sorted(rows, key=lambda row: not row.task.tuning):
        measured = "" if row.task.scale else "random {:.5g}, hand-written {:.5g}".format(*row.scale)
        yield {
            "Task": row.task.name,
            "Split": "tuning" if row.task.tuning else "held-out",
            "Variant": row.variant,
            "Seeds": _seeds([row], group.solved),
            "Score": _mean(row.scores, ".3f"),
            "Return": "" if row.scale == (0, 1) else _mean(row.values("return"), ".5g"),
            "Against": row.task.against or measured,
            f"Less `{against}`": _mean(gains(row, rows, against), "+.3f"),
            "Steps a CPU second": f"{np.median(row.values('steps_per_cpu_second')):,.0f}",
        }


def _table(lines: list[dict[str, str]]) -> str:
    names = [name for name in lines[0] if any(line[name] for line in lines)]
    cells = [names, ["---"] * len(names), *([line[name] for name in names] for line in lines)]
    return "\n".join(f"| {' | '.join(each)} |" for each in cells)


def section(name: str, group: Group, rows: list[Row], against: str) -> str:
    heading = f"## {name}\n\n{group.steps:,} steps. The bar: {group.bar}."
    if not rows:
        return f"{heading} Nothing is stored for these settings."
    return "\n\n".join(
        [heading, *(_table(list(lines(group, rows, against))) for lines in (_group_lines, _task_lines))]
    )


def overall(rows: list[Row], against: str) -> str:
    """The differences over the tasks of all groups, if there are any."""
    lines = [
        {"Variant": variant, **_paired([row for row in rows if row.variant == variant], rows, against)}
        for variant in dict.fromkeys(row.variant for row in rows)
    ]
    lines = [line for line in lines if line["Paired tasks"]]
    return f"## All groups\n\n{_table(lines)}" if lines else ""


def plot(rows: list[Row], steps: int, path: Path) -> None:
    """POPGym's tasks against the published scores, the held-out ones first."""
    tasks = {row.task.name: row.task for row in rows}
    names = sorted(tasks, key=lambda name: (not tasks[name].tuning, PUBLISHED[name]))
    figure = Figure(figsize=(8, 1.6 + 0.22 * len(names)), layout="constrained")
    axes = figure.subplots()
    gru, best = np.array([PUBLISHED[name] for name in names]).T
    labels = [f"{name} (tuning)" if tasks[name].tuning else name for name in names]
    axes.barh(labels, best + 1, left=-1, color="0.88", label="Best of 13 models, best epoch in 15M steps")
    axes.plot(gru, labels, "k|", markersize=10, label="GRU, best epoch in 15M steps")
    for variant in dict.fromkeys(row.variant for row in rows):
        part = [row for row in rows if row.variant == variant]
        places = [names.index(row.task.name) for row in part]
        label = f"Ours ({variant}), last checkpoint at {steps:,} steps"
        axes.plot([row.scores.mean() for row in part], places, "o", markersize=5, label=label)
    axes.set(xlabel="Mean return", xlim=(-1.03, 1.03), ylim=(-0.7, len(names) - 0.3))
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize="small")
    figure.savefig(path, dpi=120)
