"""A comparison as CSV."""

import csv
import io
from typing import Any


def entries(comparison: dict[str, Any]) -> list[dict[str, Any]]:
    """The settings, the baselines and the published scores, each with a `label` and a `mean`."""
    others = comparison.get("baselines", []) + comparison.get("published", [])
    return comparison["settings"] + [
        {"label": each["name"], "mean": each["mean_return"]} | each for each in others
    ]


def to_csv(comparison: dict[str, Any]) -> bytes:
    """A row per entry and aggregate, with how its leader stands to it."""
    across = f"{len(comparison.get('normalization', ()))} tasks, normalised"
    records = entries(comparison) + [each | {"env": across} for each in comparison.get("aggregates", ())]
    compared = comparison["comparisons"] + comparison.get("aggregate_comparisons", [])
    pairs = {(each.get("env", across), each["first"], each["second"]): each for each in compared}
    rows = []
    leaders: dict[str, str] = {}
    for record in records:
        env, label = record["env"], record["label"]
        pair = pairs.get((env, leaders.setdefault(env, label), label), {})
        seeds = len(record.get("seeds", ())) or None
        row = {"env": env, "label": label, "steps": record.get("steps"), "seeds": seeds}
        for name, value, interval in (
            *((name, record.get(name), record.get(f"{name}_interval")) for name in ("mean", "iqm")),
            ("leader_difference", pair.get("difference"), pair.get("difference_interval")),
            ("leader_improvement", pair.get("probability_of_improvement"), pair.get("probability_interval")),
        ):
            low, high = interval or (None, None)
            row |= {name: value, f"{name}_low": low, f"{name}_high": high}
        rows.append(row | {"leader_verdict": pair.get("verdict")} | record.get("config", {}))
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue().encode("utf-8-sig", "backslashreplace")  # the byte-order mark is for Excel


def _cell(value: Any) -> Any:
    if isinstance(value, tuple):
        value = " ".join(map(str, value))
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # or a spreadsheet would run it as a formula
    return value
