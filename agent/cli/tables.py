"""Results as tables and paragraphs for people."""

import textwrap
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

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
        if len(members) > 1 and checkpoint == members[-1]["checkpoint"]:
            rows.append(row("overall", summary))
        if checkpoint == members[-1]["checkpoint"]:
            rows += [row(each["name"], each) for each in summary.get("baselines", ())]
            rows += [_published(each, 1) for each in summary.get("published", ())]
        yield _aligned(rows)
    yield from (f"mean of info[{key!r}]: {value:.4g}" for key, value in summary["info"].items())
    yield from (note for note in summary["notes"] if note.startswith("Published"))


def _comparison(summary: Record) -> Iterator[str]:
    episodes = summary["members"][0]["episodes"]
    for env, settings in groupby(summary["settings"], itemgetter("env")):
        yield f"{env}: return over {episodes} episodes per seed, with 95% intervals over seeds"
        rows = [["", "seeds", "mean", "interquartile mean"]]
        for each in (*settings, *(each for each in summary.get("baselines", ()) if each["env"] == env)):
            rows.append([each.get("label") or each["name"], str(len(each["seeds"])), *_estimates(each)])
        rows += [_published(each, 2) for each in summary.get("published", ()) if each["env"] == env]
        yield _aligned(rows) + "\n"
        if pairs := [_pair(each) for each in summary["comparisons"] if each["env"] == env]:
            yield _aligned([["", "difference", "P(improvement)", "verdict"], *pairs]) + "\n"
    if summary.get("aggregates"):
        yield from _across_tasks(summary)
    yield from summary["notes"]


def _across_tasks(summary: Record) -> Iterator[str]:
    yield f"{len(summary['normalization'])} tasks: normalised score, with 95% stratified bootstrap intervals"
    rows = [["", "mean", "interquartile mean"]]
    rows += [[each["label"], *_estimates(each)] for each in summary["aggregates"]]
    rows += [[name, f"{mean:.4g}", ""] for name, mean in summary["reference_means"].items()]
    yield _aligned(rows) + "\n"
    if pairs := [[_versus(each), _improvement(each)] for each in summary["aggregate_comparisons"]]:
        yield _aligned([["", "P(improvement)"], *pairs]) + "\n"


def _estimates(record: Record) -> list[str]:
    return [estimate(record[name], record[f"{name}_interval"]) for name in ("mean", "iqm")]


def _published(record: Record, column: int) -> list[str]:
    row = [record["name"], "", "", ""]
    row[column] = f"{record['mean_return']:.4g}"
    return row


def _versus(pair: Record) -> str:
    return f"{pair['first']}  vs  {pair['second']}"


def _improvement(pair: Record) -> str:
    return estimate(pair["probability_of_improvement"], pair["probability_interval"], ".2f")


def _pair(pair: Record) -> list[str]:
    return [
        _versus(pair),
        estimate(pair["difference"], pair["difference_interval"]),
        _improvement(pair),
        pair["verdict"].replace("_", " "),
    ]


def estimate(value: float, interval: list[float] | None, form: str = ".4g") -> str:
    return f"{value:{form}}" + (f" [{interval[0]:{form}}, {interval[1]:{form}}]" if interval else "")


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
