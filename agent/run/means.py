"""A setting's mean over its seeds, as a TensorBoard run with its own charts and its row under HParams."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy  # which loads `special` at its first use, and a lone seed has none
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import summary

from .events import Point

FOLDER = "mean"
# What is charted with a band. The charts have tags of their own, so that they show no single seed.
_BANDS = {"episode/return": "return", "discrepancy/mean_squared": "discrepancy"}


def mean_point(points: Sequence[Point], env: str) -> Point:
    """Each tag's mean over the seeds that logged it, and the charts' tags, with Student's 95% interval."""
    samples = defaultdict(list)
    for point in points:
        for tag, value in point.items():
            if math.isfinite(value):
                samples[tag].append(value)
    means = {tag: math.fsum(values) / len(values) for tag, values in samples.items()}
    for tag in _BANDS.keys() & samples.keys():
        count, chart = len(samples[tag]), _chart(env, _BANDS[tag])
        radius = (
            scipy.special.stdtrit(count - 1, 0.975) * np.std(samples[tag], ddof=1) / count**0.5
            if count > 1
            else 0
        )
        means |= {
            chart: means[tag],
            f"{chart}_low": means[tag] - radius,
            f"{chart}_high": means[tag] + radius,
        }
    if "episode/return" in means:  # again, under a tag that TensorBoard sorts first
        means["across_seeds/return"] = means["episode/return"]
    return means


def _chart(env: str, name: str) -> str:
    return f"interval/{env}/{name}"


def charts(env: str) -> Summary:
    bands = {
        f"{name}: mean and 95% interval": [
            "Margin",
            [_chart(env, name) + end for end in ("", "_low", "_high")],
        ]
        for name in _BANDS.values()
    }
    return summary.custom_scalars({env: bands})


def hparams(settings: dict[str, Any]) -> Summary:
    """A row of the HParams tab, which works out its columns from all the rows that it finds."""
    plain = {name: value if type(value) in (int, float) else _text(value) for name, value in settings.items()}
    return summary.hparams(plain, {})[1]


def _text(value: Any) -> str:
    text = " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return text.encode(errors="backslashreplace").decode()
