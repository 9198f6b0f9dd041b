"""Results as tables and paragraphs for people."""

import textwrap
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from ..study.spreadsheet import entries
from ..study.typesetting import estimate

Record = dict[str, Any]
MAX_ROWS = 40


def report(summary: Record, one_setting: bool) -> str:
    lines = list(_members(summary) if one_setting else _comparison(summary))
    for probe in summary.get("probes", ()):
        rows = [["", "with memory", "observation alone"]]
        for name, scores in probe["state"].items():
            rows.append([name, *("never varies" if r2 is None else f"{r2:z.2f}" for r2 in scores.values())])
        lines.append(f"\n{probe['member']}: R² of the true state on {probe['held_out']} held-out episodes")
        lines.append(_aligned(rows))
    for each in summary.get("exports", ()):
        form = "acts greedily" if each["greedy"] else "samples its actions"
        score = estimate(each["mean_return"], each["return_interval"])
        lines.append(f"\n{each['file']} {form}, and scores {score} over {each['episodes']} episodes")
    return "\n".join(lines).rstrip()


def _members(summary: Record) -> Iterator[str]:
    def row(name: str, record: Record) -> list[str]:
        score = estimate(record["mean_return"], record["return_interval"])
        return [name, score, f"{record['mean_discounted_return']:.4g}", f"{record['mean_length']:.1f}"]

    members = summary["members"]
    for checkpoint, own in groupby(members, itemgetter("checkpoint")):
        yield f"{checkpoint}, {members[0]['episodes']} episodes per member"
        rows = [
            ["", "return [95% interval]", "discounted", "length"],
            *(row(each["name"], each) for each in own),
        ]
        if checkpoint == members[-1]["checkpoint"]:
            rows += [row("overall", summary)] * (len(members) > 1)
            rows += [row(each["name"], each) for each in summary.get("baselines", ())]
            for each in summary.get("published", ()):
                rows.append([each["name"], f"{each['mean_return']:.4g}", "", ""])
        yield _aligned(rows)
    yield from (f"mean of info[{key!r}]: {value:.4g}" for key, value in summary["info"].items())
    yield from (note for note in summary["notes"] if note.startswith("Published"))


def _comparison(summary: Record) -> Iterator[str]:
    episodes = summary["members"][0]["episodes"]
    for env in dict.fromkeys(each["env"] for each in summary["settings"]):
        yield f"{env}: return over {episodes} episodes per seed, with 95% intervals over seeds"
        yield _scores([each for each in entries(summary) if each["env"] == env])
        yield from _pairs([each for each in summary["comparisons"] if each["env"] == env])
    if summary.get("aggregates"):
        yield f"{len(summary['normalization'])} tasks: normalised score, with 95% stratified intervals"
        others = [{"label": name, "mean": mean} for name, mean in summary["reference_means"].items()]
        yield _scores(summary["aggregates"] + others)
        yield from _pairs(summary["aggregate_comparisons"])
    yield from summary["notes"]


def _scores(records: list[Record]) -> str:
    rows = []
    for each in records:
        seeds = str(len(each["seeds"])) if "seeds" in each else ""
        rows.append([each["label"], seeds, _estimate_of(each, "mean"), _estimate_of(each, "iqm")])
    return _filled(["", "seeds", "mean", "interquartile mean"], rows)


def _pairs(pairs: list[Record]) -> Iterator[str]:
    rows = []
    for pair in pairs:
        names, verdict = f"{pair['first']}  vs  {pair['second']}", pair.get("verdict", "").replace("_", " ")
        chance = estimate(pair["probability_of_improvement"], pair["probability_interval"], ".2f")
        rows.append([names, _estimate_of(pair, "difference"), chance, verdict])
    if rows:
        yield _filled(["", "difference", "P(improvement)", "verdict"], rows)


def _estimate_of(record: Record, name: str) -> str:
    return estimate(record[name], record.get(f"{name}_interval")) if name in record else ""


def _filled(header: list[str], rows: list[list[str]]) -> str:
    """Without the columns that no row fills."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    return _aligned([list(row) for row in zip(*columns, strict=True)]) + "\n"


def paragraph(text: str) -> str:
    return textwrap.fill(text, 100, break_on_hyphens=False)


def table(header: list[str], rows: list[list[str]], alignments: str, most: int = MAX_ROWS) -> str:
    """`alignments` has a < or > for each column."""
    more = f"\n  ... and {len(rows) - most:,} more rows; --json has them all" if len(rows) > most else ""
    return _aligned([header, *rows[:most]], alignments, gap="  ") + more


def _aligned(rows: list[list[str]], alignments: str = "", gap: str = "   ") -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    forms = [f"{side}{width}" for side, width in zip(alignments or "<" * len(widths), widths, strict=True)]
    return "\n".join("  " + gap.join(map(format, row, forms)).rstrip() for row in rows)
