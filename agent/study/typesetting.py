"""A comparison as a paper's table, in Markdown or LaTeX."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

Estimate = tuple[float, list[float] | None]
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "−": "$-$",
    "λ": r"$\lambda$",
    **{letter: "\\" + letter for letter in "&%$#_{}"},
    **{letter: "{" + letter + "}" for letter in "[]*"},  # which the end of the row before would take
}


def to_markdown(summary: dict[str, Any]) -> bytes:
    header, *rows = _rows(summary, _markdown, str)
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] + ["---:"] * (len(header) - 1), *rows)]
    return "\n".join([*lines, "", _markdown(_caption(summary)), ""]).encode()


def to_latex(summary: dict[str, Any]) -> bytes:
    rows = _rows(summary, _latex, _mathematics)
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    if summary.get("aggregates"):
        body.insert(-2, r"\midrule")
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table}",
        r"\centering\small",
        r"\caption{" + _latex(_caption(summary)) + "}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        r"\begin{tabular}{l" + "r" * (len(rows[0]) - 1) + "}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join([*lines, ""]).encode()


def _rows(
    summary: dict[str, Any], escape: Callable[[str], str], number: Callable[[str], str]
) -> list[list[str]]:
    """A row per task and a column per setting, or for one task a row per setting."""
    table: dict[str, dict[str, Estimate]] = defaultdict(dict)
    for each in summary["settings"]:
        table[each["env"]][each["shared_label"]] = each["mean"], each["mean_interval"]
    for each in summary.get("baselines", []) + summary.get("published", []):
        table[each["env"]][each["name"]] = each["mean_return"], each.get("mean_interval")
    if aggregates := summary.get("aggregates", []):
        for title, name in (("Normalised mean", "mean"), ("Normalised IQM", "iqm")):
            table[title] = {each["label"]: (each[name], each[f"{name}_interval"]) for each in aggregates}
        table["Normalised mean"] |= {name: (mean, None) for name, mean in summary["reference_means"].items()}
    ranked = [each["label"] for each in aggregates] + [each["shared_label"] for each in summary["settings"]]
    columns = list(dict.fromkeys(ranked + [label for cells in table.values() for label in cells]))
    rows = [["", *map(escape, columns)]]
    for title, cells in table.items():
        largest = max(abs(value) for value, _ in cells.values()) or 1
        decimals = max(0, 2 - math.floor(math.log10(largest)))  # three digits of the largest
        texts = {label: number(_estimate(*cell, decimals)) for label, cell in cells.items()}
        rows.append([escape(title), *(texts.get(label, "") for label in columns)])
    return rows if len(table) > 1 else [list(column) for column in zip(*rows, strict=True)]


def _estimate(value: float, interval: list[float] | None, decimals: int) -> str:
    value_text, *ends = (f"{each:z.{decimals}f}" for each in (value, *(interval or ())))
    return f"{value_text} [{', '.join(ends)}]" if ends else value_text


def _caption(summary: dict[str, Any]) -> str:
    counts = sorted({len(each["seeds"]) for each in summary["settings"]})
    seeds = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    first = (
        f"Mean return over {seeds} seed{'s' * (counts[-1] > 1)} of {summary['members'][0]['episodes']} "
        "episodes, with 95% bootstrap intervals over seeds."
    )
    sentences = re.split(r"(?<=\.) (?=[A-Z]|\S+ --)", " ".join([first, *summary["notes"]]))
    return " ".join(each for each in sentences if " --" not in each)  # advice on flags is not for a paper


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def _markdown(text: str) -> str:
    """An underscore within a word is plain text already."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _printable(text))


def _mathematics(estimate: str) -> str:
    return "$" + estimate.replace(" [", r"\;[") + "$"


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", _printable(text).translate(str.maketrans(_LATEX)))
