"""A comparison as a paper's table, in Markdown or LaTeX."""

import math
import re
import string
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from .spreadsheet import entries

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "λ": r"$\lambda$",
    **{letter: "\\" + letter for letter in "&%$#_{}"},
    **{letter: "{" + letter + "}" for letter in "[]*"},  # which the end of the row before would take
}
_TABLE = string.Template(r"""% Needs \usepackage{booktabs,graphicx}
\begin{table}\centering\small
\caption{$caption}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\begin{tabular}{l$columns}
\toprule $header \midrule
$body
\bottomrule\end{tabular}}\end{table}
""")


def to_markdown(summary: dict[str, Any]) -> bytes:
    header, *rows = _rows(summary, _markdown, "{}")
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] + ["---:"] * (len(header) - 1), *rows)]
    return "\n".join([*lines, "", _markdown(_caption(summary)), ""]).encode()


def to_latex(summary: dict[str, Any]) -> bytes:
    rows = _rows(summary, _latex, "${}$")
    header, *body = (" & ".join(row).replace(" [", r"\;[") + r" \\" for row in rows)
    if summary.get("aggregates"):
        body.insert(-2, r"\midrule")
    caption, columns = _latex(_caption(summary)), "r" * (len(rows[0]) - 1)
    return _TABLE.substitute(caption=caption, columns=columns, header=header, body="\n".join(body)).encode()


def _rows(summary: dict[str, Any], escape: Callable[[str], str], form: str) -> list[list[str]]:
    """A row per task and a column per setting, or for one task a row per setting."""
    table: dict[str, dict[str, Any]] = defaultdict(dict)  # each cell has a value and any interval
    for each in entries(summary):
        table[each["env"]][each.get("shared_label", each["label"])] = each["mean"], each.get("mean_interval")
    if aggregates := summary.get("aggregates", []):
        for title, name in (("Normalised mean", "mean"), ("Normalised IQM", "iqm")):
            table[title] = {each["label"]: (each[name], each[f"{name}_interval"]) for each in aggregates}
        table["Normalised mean"] |= {name: (mean, None) for name, mean in summary["reference_means"].items()}
    ranked = [each.get("shared_label", each["label"]) for each in aggregates + entries(summary)]
    columns = list(dict.fromkeys(ranked))
    rows = [["", *map(escape, columns)]]
    for title, cells in table.items():
        largest = max(abs(value) for value, _ in cells.values()) or 1
        digits = f"z.{max(0, 2 - math.floor(math.log10(largest)))}f"  # three of the largest
        texts = {label: form.format(estimate(value, ends, digits)) for label, (value, ends) in cells.items()}
        rows.append([escape(title), *(texts.get(label, "") for label in columns)])
    return rows if len(table) > 1 else [list(column) for column in zip(*rows, strict=True)]


def estimate(value: float, interval: list[float] | None, form: str = ".4g") -> str:
    return f"{value:{form}}" + (f" [{interval[0]:{form}}, {interval[1]:{form}}]" if interval else "")


def _caption(summary: dict[str, Any]) -> str:
    seeds = " or ".join(map(str, sorted({len(each["seeds"]) for each in summary["settings"]})))
    first = (
        f"Mean return over {seeds} seed{'s' * (seeds != '1')} of {summary['members'][0]['episodes']} episodes"
    )
    text = " ".join([f"{first}, with 95% bootstrap intervals over seeds.", *summary["notes"]])
    sentences = re.split(r"(?<=\.) (?=[A-Z]|\S+ --)", text)
    return " ".join(each for each in sentences if " --" not in each)  # advice on flags is not for a paper


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def _markdown(text: str) -> str:
    """An underscore within a word is plain text already."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _printable(text))


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", _printable(text).translate(str.maketrans(_LATEX)))
