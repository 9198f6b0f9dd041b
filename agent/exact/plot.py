"""Values against λ."""

import torch
from matplotlib.figure import Figure

from .diagnosis import Diagnosis
from .problem import observation_names

MAX_LINES = 10


def values_figure(diagnosis: Diagnosis, title: str) -> Figure:
    """V^λ of the observations that carry most of the discrepancy, and the discrepancy from λ = 0."""
    values, names = diagnosis.values, observation_names(diagnosis.model)
    # Values change fastest near λ = 1, so the points crowd there.
    lambdas = (1 - torch.linspace(1, 0, 25, dtype=torch.float64) ** 2).tolist()
    curves = torch.stack([values.v(lam) for lam in lambdas])
    gaps = [float(values.discrepancy_sq((0.0, lam))) if diagnosis.terms.any() else 0.0 for lam in lambdas]
    counted = values.counted.nonzero().flatten().tolist()
    shown = sorted(sorted(counted, key=lambda seen: -float(diagnosis.terms[seen]))[:MAX_LINES])

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    for seen in shown:
        left.plot(lambdas, curves[:, seen].numpy().round(12), label=names[seen][:30])
    right.plot(lambdas, gaps, color="black")
    left.set_ylabel("value of the observation")
    right.set_ylabel("squared discrepancy from λ = 0")
    for axes in (left, right):
        axes.set_xlabel("λ  (0 is TD, 1 is Monte Carlo)")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    if shown:
        heading = "observation" if len(shown) == len(counted) else f"{len(shown)} of {len(counted)}"
        figure.legend(loc="outside left center", title=heading, frameon=False)
    figure.suptitle(f"{title}, under {diagnosis.policy_name}", parse_math=False)
    return figure
