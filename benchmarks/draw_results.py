"""Draws docs/images/records.png from the result files: python -m benchmarks.draw_results."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.learning_tables import RECORDS
from benchmarks.stored import load
from benchmarks.tables import RESULTS

PICTURE = Path(__file__).parent.parent / "docs/images/records.png"
PANELS = {
    "battleship_10": "Battleship",
    "rocksample_11_11": "RockSample(11,11)",
    "RepeatPreviousHard": "RepeatPreviousHard",
    "CountRecallEasy": "CountRecallEasy",
}


def main() -> None:
    figure, results = Figure(figsize=(10, 2.9), layout="constrained"), load(RESULTS / "records.jsonl")
    panels = figure.subplots(1, len(PANELS))
    for panel, (name, title) in zip(panels.flat, PANELS.items(), strict=True):
        curves = np.array(results[name]["curves"]).T
        steps = (np.arange(len(curves)) + 0.5) * results[name]["steps"] / len(curves)
        ours = panel.plot(steps, curves, color="C0", linewidth=1)[0]
        published = panel.axhline(RECORDS[name].published, color="C1", linestyle="--")
        panel.set_title(f"{title}, {results[name]['minutes']:.1f} min", fontsize=10)
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.set_xlim(left=0)
        panel.grid(alpha=0.25)
    figure.supylabel("return in training", fontsize=10)
    labels = ["one seed on one core, by environment steps", "best published score"]
    figure.legend([ours, published], labels, loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(PICTURE, dpi=110)


if __name__ == "__main__":
    main()
