"""The comparison of settings, as plain data."""

import math
from typing import Any

import numpy as np

from lambda_discrepancy.envs.errors import command_name

from ..evaluation.scoring import summarize
from . import aggregates, statistics
from .groups import Group, Groups


def compare(groups: Groups) -> dict[str, Any]:
    settings: list[dict[str, Any]] = []
    comparisons = []
    by_env = groups.by_env()
    baselines = []
    for env, rivals in by_env.items():
        ranked = sorted(rivals, key=lambda group: -group.scores.mean())
        settings += map(_summary, ranked)
        for first, second in statistics.pairs(ranked):
            # The scores chose the leader, so every pair counts as asked.
            contrast = statistics.contrast(first.scores, second.scores, math.comb(len(ranked), 2))
            comparisons.append({"env": env, "first": first.label, "second": second.label, **contrast})
        for name, records in rivals[0].baselines.items():
            baselines.append(_baseline(env, name, dict(sorted(records.items()))))
            asked = len(ranked) * len(groups.baselines)
            contrast = statistics.contrast(ranked[0].scores, np.array(baselines[-1]["returns"]), asked)
            comparisons.append({"env": env, "first": ranked[0].label, "second": name, **contrast})
    published = [each for rivals in by_env.values() for each in aggregates.published(rivals[0])]
    result = {"settings": settings, "comparisons": comparisons}
    result |= {name: each for name, each in (("baselines", baselines), ("published", published)) if each}
    across = aggregates.across_tasks(by_env, baselines + published) if len(by_env) > 1 else {"notes": []}
    sources = [f"Published: {source}." for source in dict.fromkeys(each["source"] for each in published)]
    return result | across | {"notes": across["notes"] + sources + _caveats(groups, settings, comparisons)}


def _caveats(groups: Groups, settings: list[dict[str, Any]], comparisons: list[dict[str, Any]]) -> list[str]:
    notes, by_env = [], groups.by_env()
    fewest = min(len(setting["seeds"]) for setting in settings)
    if fewest < statistics.FEWEST_SEEDS:
        notes.append(
            f"Too few seeds to conclude: with {fewest}, intervals are too narrow or unknown. "
            f"Train {statistics.FEWEST_SEEDS} or more per setting with --seeds; 10 is better."
        )
    elif any(each["verdict"] == "too_few_seeds" for each in comparisons):
        notes.append("Too few seeds to conclude among so many settings. Train more, or compare fewer.")
    if any(group.unfinished for rivals in by_env.values() for group in rivals):
        notes.append("Some settings have not finished training; their labels give the step.")
    if count := sum(setting["diverged"] for setting in settings):
        notes.append(f"Members that diverged, and count as they were when frozen: {count}.")
    if groups.repeats:
        notes.append(f"Members left out, as they repeat a seed of their setting: {groups.repeats}.")
    if any(_is_sweep(rivals) for rivals in by_env.values()):
        notes.append(
            "The best of several settings owes part of its score to luck. "
            f"{command_name('train')} --rerun-best DIR trains it again on fresh seeds."
        )
    return notes


def _baseline(env: str, name: str, records: dict[int, Any]) -> dict[str, Any]:
    """Its score on each seed's episodes counts as a seed."""
    returns = [record["mean_return"] for record in records.values()]
    means = summarize(list(records.values()), alike=True)
    del means["members"], means["info"]
    seeds = {"seeds": list(records), "returns": returns}
    return {"name": name, "env": env, **means, **seeds, **statistics.describe(np.array(returns))}


def _is_sweep(rivals: list[Group]) -> bool:
    return len({repr(group.settings) for group in rivals}) > len({group.config.agent for group in rivals})


def _summary(group: Group) -> dict[str, Any]:
    return {
        "env": group.env,
        "label": group.label,
        "shared_label": group.shared_label,
        "steps": group.steps,
        "seeds": sorted(group.seeds),
        "returns": group.scores.tolist(),
        "diverged": sum(seed.record["diverged"] for seed in group.seeds.values()),
        **statistics.describe(group.scores),
        "config": group.settings,
    }
