"""The layout of analyze.py's reports."""

import textwrap

MAX_ROWS = 40


def paragraph(text: str) -> str:
    return textwrap.fill(text, 100, break_on_hyphens=False)


def table(header: list[str], rows: list[list[str]], alignments: str, most: int = MAX_ROWS) -> str:
    """`alignments` has a < or > for each column."""
    shown = [header, *rows[:most]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = [
        "  " + "  ".join(f"{c:{a}{w}}" for c, a, w in zip(row, alignments, widths, strict=True)).rstrip()
        for row in shown
    ]
    if len(rows) > most:
        lines.append(f"  ... and {len(rows) - most:,} more rows; --json has them all")
    return "\n".join(lines)
