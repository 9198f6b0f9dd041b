"""Draws docs/images/rocksample.png from the result files: python -m benchmarks.draw_results."""

import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.tables import RESULTS

PICTURE = Path(__file__).parent.parent / "docs/images/rocksample.png"
PANELS = {"paper_rocksample_11_11": "The paper's settings", "defaults_rocksample": "Our defaults"}
AGENTS = {"ld": "λ-discrepancy", "rnn": "recurrent PPO", "memoryless": "memoryless PPO"}


def main() -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharey=True)
    for panel, (table, title) in zip(panels, PANELS.items(), strict=True):
        rows = json.loads((RESULTS / f"{table}.json").read_text())["rows"]
        for index, (agent, label) in enumerate(AGENTS.items()):
            if row := rows.get(f"rocksample_11_11/{agent}"):
                steps = (np.arange(len(row["curve"])) + 0.5) * row["steps"] / len(row["curve"])
                panel.plot(steps, row["curve"], color=f"C{index}", label=label)
                panel.fill_between(steps, *row["curve_interval"], color=f"C{index}", alpha=0.2, linewidth=0)
                if row["published"]:
                    panel.plot(row["steps"], row["published"], "D", color=f"C{index}")
                panel.set(title=f"{title}, {len(row['seeds'])} seeds", xlabel="environment steps")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.grid(alpha=0.25)
    panels[0].set(ylabel="return in training")
    panels[0].plot([], [], "D", color="grey", label="published")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle("RockSample(11,11): mean and 95% interval over seeds")
    figure.savefig(PICTURE, dpi=110)


if __name__ == "__main__":
    main()
