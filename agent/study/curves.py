"""Learning curves, read back from the members' TensorBoard logs and drawn with bands over seeds."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from lambda_discrepancy.envs.errors import UsageError

from ..evaluation.files import caption
from ..notices import notify
from ..run.events import read_points
from . import statistics
from .groups import Group

RETURN, DISCREPANCY = "episode/return", "discrepancy/mean_squared"
MOST_CURVES = 10  # as many as there are colours
MOST_ENVS = 40
_POINTS = 100
_DASHES = ("--", ":", "-.")


def read_curves(logs: Path, steps: int) -> dict[str, np.ndarray]:
    """A member's `[2, points]` of steps and values for each tag that it logged by `steps`."""
    logged, curves = read_points(logs), {}
    for tag in (RETURN, DISCREPANCY):
        if points := [(step, point[tag]) for step, point in logged.items() if step <= steps and tag in point]:
            curves[tag] = np.array(points).T
    return curves


def align(curves: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Steps `[P]` and values `[P, seeds]`, from where every seed has logged.

    A seed logs no return while no episode ends, and such gaps are bridged. Long curves are averaged in bins.
    """
    steps = np.unique(np.concatenate([curve[0] for curve in curves]))
    steps = steps[steps >= max(curve[0, 0] for curve in curves)]
    table = np.stack([steps, *(np.interp(steps, *curve) for curve in curves)], 1)
    binned = np.stack([rows.mean(0) for rows in np.array_split(table, min(len(table), _POINTS))])
    return binned[:, 0], binned[:, 1:]


def draw(by_env: dict[str, list[Group]], baselines: Sequence[dict[str, Any]] = ()) -> Figure:
    """A row for each environment: the return and, where an agent has two heads, the discrepancy."""
    if len(by_env) > MOST_ENVS:
        raise UsageError(f"--plot draws up to {MOST_ENVS} environments. Name fewer runs.")
    two_heads = any(group.config.heads != 1 for groups in by_env.values() for group in groups)
    tags = {RETURN: "return in training"} | ({DISCREPANCY: "mean squared discrepancy"} if two_heads else {})
    height = 3.5 + 0.2 * min(max(map(len, by_env.values())), MOST_CURVES)  # room for the legend
    figure = Figure(figsize=(1 + 5 * len(tags), height * len(by_env)), layout="constrained")
    colours: dict[str, int] = {}  # a label keeps its colour from row to row where it can
    for row, (env, groups) in zip(
        figure.subfigures(len(by_env), squeeze=False).flat, by_env.items(), strict=True
    ):
        panels = dict(zip(tags, row.subplots(1, len(tags), squeeze=False, sharex=True).flat, strict=True))
        shown = sorted(groups, key=lambda group: -group.scores.mean())[:MOST_CURVES]
        if len(colours.keys() | {group.label for group in shown}) > MOST_CURVES:
            colours.clear()
        for group in (group for group in groups if group in shown):
            _draw_group(panels, group, f"C{colours.setdefault(group.label, len(colours))}")
        for each, dashes in zip((each for each in baselines if each["env"] == env), itertools.cycle(_DASHES)):
            label = caption(f"baseline {each['name']}")
            panels[RETURN].axhline(each["mean_return"], color="0.2", linestyle=dashes, label=label)
        cut = f", the best {len(shown)} of {len(groups)} settings" * (len(shown) < len(groups))
        row.suptitle(caption(f"{env}{cut}: mean and 95% interval over seeds", 55 * len(tags)))
        for tag, panel in panels.items():
            panel.set(xlabel="environment steps", ylabel=tags[tag])
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
            panel.grid(alpha=0.25)
        if two_heads and panels[DISCREPANCY].dataLim.ymax > 0:
            panels[DISCREPANCY].set_yscale("log")
        lines = {line.get_label(): line for panel in panels.values() for line in panel.lines}
        if lines:
            columns = max(1, min(len(lines), 55 * len(tags) // (8 + max(map(len, lines)))))
            row.legend(handles=lines.values(), loc="outside lower center", ncols=columns, frameon=False)
    if not any(panel.lines for panel in figure.axes):
        raise UsageError("--plot has nothing to draw. It needs the TensorBoard logs beside the checkpoints.")
    return figure


def draw_profile(summary: dict[str, Any]) -> Figure:
    if not (shown := summary.get("aggregates", [])[:MOST_CURVES]):
        raise UsageError("--profile needs several tasks, and a setting that was trained on all of them.")
    figure = Figure(figsize=(6.5, 4 + 0.2 * len(shown)), layout="constrained")
    panel = figure.subplots()
    for each in shown:
        profile = each["profile"]
        (line,) = panel.plot(profile["thresholds"], profile["shares"], label=caption(each["label"], 60))
        if band := profile["band"]:
            panel.fill_between(profile["thresholds"], *band, color=line.get_color(), alpha=0.2, linewidth=0)
    cut = f", the best {len(shown)} settings" * (len(shown) < len(summary["aggregates"]))
    title = f"{len(summary['normalization'])} tasks{cut}, with 95% bands"
    panel.set(title=title, xlabel="normalised score τ", ylabel="share of seeds above τ")
    panel.grid(alpha=0.25)
    figure.legend(loc="outside lower center", frameon=False)
    return figure


def _draw_group(panels: dict[str, Axes], group: Group, colour: str) -> None:
    logged = [read_curves(seed.logs, seed.record["steps"]) for seed in group.seeds.values()]
    if not all(RETURN in curves for curves in logged):
        notify(f"note: {group.label} on {group.env} has seeds with no logged return, so it is not drawn.")
        return
    for tag, panel in panels.items():
        if all(tag in curves for curves in logged):
            steps, values = align([curves[tag] for curves in logged])
            label = caption(f"{group.label}, {len(logged)} seed{'s' * (len(logged) > 1)}", 50 * len(panels))
            panel.plot(
                steps, values.mean(1), color=colour, label=label, marker="o" if len(steps) == 1 else ""
            )
            if band := statistics.interval(np.mean, values, resamples=2000):
                panel.fill_between(steps, band[0], band[1], color=colour, alpha=0.2, linewidth=0)
