"""Scores across tasks, after Agarwal et al. (2021), and the published ones of each task."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np

from ..settings.suites import PUBLISHED, PUBLISHED_OPTIONS, SCALES
from . import statistics
from .groups import Group

Record = dict[str, Any]
_MEANINGS = {
    "fixed": "fixed returns for a poor and a good policy",
    "seeds": "the worst and the best seed or baseline (0.5 if all tie), which holds only in this comparison",
}


def published(group: Group) -> Iterator[Record]:
    """Only for the very task that was published: with no wrapper, and with its options."""
    task = group.scored
    if not task.wraps and task.kwargs == PUBLISHED_OPTIONS.get(task.name, {}):
        for source, agents, scores in PUBLISHED:
            for agent, score in zip(agents, scores.get(task.name, ()), strict=False):
                yield {"name": f"published {agent}", "env": group.env, "mean_return": score, "source": source}


def across_tasks(by_env: dict[str, list[Group]], references: list[Record]) -> Record:
    """Of the settings that every task has. `references` are baselines and published scores."""
    scales = {env: _scale(groups) for env, groups in by_env.items()}
    scores, others = defaultdict(list), defaultdict(list)
    for group in itertools.chain(*by_env.values()):
        scores[group.shared_label].append(_normalized(group.scores, scales[group.env]))
    for each in references:
        others[each["name"]].append(_normalized(each["mean_return"], scales[each["env"]]))
    whole = [label for label, tasks in scores.items() if len(tasks) == len(by_env)]
    whole.sort(key=lambda label: -statistics.mean_of_tasks(*scores[label]))
    notes = list(_how_normalized(list(scales.values()))) if whole else []
    if partial := [label for label in scores if label not in whole]:
        notes.append(f"Left out across tasks, as some task lacks them: {'; '.join(partial)}.")
    if any(len(set(map(len, scores[label]))) > 1 for label in whole):
        notes.append("Across tasks, the interquartile mean pools seeds, so tasks with more weigh more.")
    reach = np.concatenate([[0, 1], *(task for label in whole for task in scores[label])])
    thresholds = np.linspace(np.floor(reach.min()), np.ceil(reach.max()), 101)
    return {
        "aggregates": [
            {"label": each, **statistics.describe_tasks(scores[each], thresholds)} for each in whole
        ],
        "aggregate_comparisons": [
            {"first": first, "second": second, **statistics.contrast_tasks(scores[first], scores[second])}
            for first, second in statistics.pairs(whole)
        ],
        "reference_means": {name: fmean(each) for name, each in others.items() if len(each) == len(by_env)},
        "normalization": list(scales.values()),
        "notes": notes,
    }


def _scale(groups: list[Group]) -> Record:
    """The returns that score 0 and 1 on a task. Options and time limits may change what can be earned."""
    env, task = groups[0].env, groups[0].scored
    usual = task.kwargs in ({}, PUBLISHED_OPTIONS.get(task.name))
    if task.name in SCALES and usual and not any(wrap.startswith(("limit", "<")) for wrap in task.wraps):
        low, high = SCALES[task.name]
        return {"env": env, "low": low, "high": high, "by": "fixed"}
    played = [each["mean_return"] for seeds in groups[0].baselines.values() for each in seeds.values()]
    returns = np.concatenate([played, *(group.scores for group in groups)])
    return {"env": env, "low": float(returns.min()), "high": float(returns.max()), "by": "seeds"}


def _normalized(returns: Any, scale: Record) -> Any:
    if statistics.tied(scale["low"]) == statistics.tied(scale["high"]):
        return 0.5 + 0.5 * np.sign(statistics.tied(returns) - statistics.tied(scale["low"])).astype(float)
    return (returns - scale["low"]) / (scale["high"] - scale["low"])


def _how_normalized(scales: list[Record]) -> Iterator[str]:
    for kind, meaning in _MEANINGS.items():
        envs = defaultdict(list)
        for scale in (scale for scale in scales if scale["by"] == kind):
            envs[f"{scale['low']:.4g} and {scale['high']:.4g}"].append(scale["env"])
        named = {ends: ", ".join(own) if len(own) < 4 else f"{len(own)} tasks" for ends, own in envs.items()}
        if listed := "; ".join(f"{ends} on {names}" for ends, names in named.items()):
            yield f"A normalised score is linear in the return, with 0 and 1 at {meaning}: {listed}."
