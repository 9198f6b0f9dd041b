"""A comparison as a table for people and as CSV for spreadsheets."""

import csv
from pathlib import Path
from typing import Any

_ESTIMATES = ("mean", "iqm")


def table(comparison: dict[str, Any], episodes: int) -> str:
    lines = []
    for env in dict.fromkeys(setting["env"] for setting in comparison["settings"]):
        lines.append(f"{env}: return over {episodes} episodes per seed, with 95% intervals over seeds")
        rows = [["", "seeds", "mean", "interquartile mean"]]
        for each in comparison["settings"]:
            if each["env"] == env:
                estimates = [estimate(each[name], each[f"{name}_interval"]) for name in _ESTIMATES]
                rows.append([each["label"], str(len(each["seeds"])), *estimates])
        lines += _aligned(rows)
        rows = [["", "difference", "P(improvement)", "verdict"]]
        for each in comparison["comparisons"]:
            if each["env"] == env:
                rows.append(
                    [
                        f"{each['first']}  vs  {each['second']}",
                        estimate(each["difference"], each["difference_interval"]),
                        estimate(each["probability_of_improvement"], each["probability_interval"], ".2f"),
                        each["verdict"].replace("_", " "),
                    ]
                )
        if len(rows) > 1:
            lines += _aligned(rows)
    return "\n".join([*lines, *comparison["notes"]]).rstrip()


def estimate(value: float, interval: list[float] | None, form: str = ".4g") -> str:
    return f"{value:{form}}" + (f" [{interval[0]:{form}}, {interval[1]:{form}}]" if interval else "")


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [*("  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows), ""]


def write_csv(comparison: dict[str, Any], path: Path) -> None:
    """A row per setting, with how the leader on its environment stands to it."""
    rows = []
    leaders: dict[str, str] = {}
    pairs = {(each["env"], each["first"], each["second"]): each for each in comparison["comparisons"]}
    for setting in comparison["settings"]:
        env, label = setting["env"], setting["label"]
        pair = pairs.get((env, leaders.setdefault(env, label), label), {})
        row = {"env": env, "label": label, "steps": setting["steps"], "seeds": len(setting["seeds"])}
        for name, value, interval in (
            *((name, setting[name], setting[f"{name}_interval"]) for name in _ESTIMATES),
            ("leader_difference", pair.get("difference"), pair.get("difference_interval")),
            ("leader_improvement", pair.get("probability_of_improvement"), pair.get("probability_interval")),
        ):
            low, high = interval or (None, None)
            row |= {name: value, f"{name}_low": low, f"{name}_high": high}
        rows.append(row | {"leader_verdict": pair.get("verdict")} | setting["config"])
    # The byte-order mark makes Excel read UTF-8.
    with path.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # or a spreadsheet would run it as a formula
    return value
