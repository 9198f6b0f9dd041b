"""A setting's mean over its seeds, as a TensorBoard run with its own charts and its row under HParams."""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Any

import numpy as np
import scipy  # which loads `special` at its first use, and a lone seed has none
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import summary

from .events import Point

FOLDER = "mean"
# What is charted with a band. The charts have tags of their own, so that they show no single seed.
_BANDS = {"episode/return": "return", "discrepancy/mean_squared": "discrepancy"}


def mean_interval(samples: Any) -> list[float] | None:
    """Student's 95% interval for the mean, or None where one sample leaves it unknown."""
    if (count := len(samples)) < 2:
        return None
    radius = scipy.special.stdtrit(count - 1, 0.975) * np.std(samples, ddof=1) / np.sqrt(count)
    return [float(np.mean(samples) - radius), float(np.mean(samples) + radius)]


def by_tag(points: Iterable[Point]) -> dict[str, list[float]]:
    """Each tag's finite values."""
    samples = defaultdict(list)
    for point in points:
        for tag, value in point.items():
            if math.isfinite(value):
                samples[tag].append(value)
    return samples


def mean_point(points: Iterable[Point], env: str) -> Point:
    """Each tag's mean over the seeds that logged it, and the charts' tags, with their intervals."""
    samples = by_tag(points)
    means = {tag: fmean(values) for tag, values in samples.items()}
    for tag in _BANDS.keys() & samples.keys():
        low, high = mean_interval(samples[tag]) or [means[tag]] * 2
        means |= zip(_chart(env, _BANDS[tag]), (means[tag], low, high), strict=True)
    if "episode/return" in means:  # again, under a tag that TensorBoard sorts first
        means["across_seeds/return"] = means["episode/return"]
    return means


def _chart(env: str, name: str) -> list[str]:
    return [f"interval/{env}/{name}{end}" for end in ("", "_low", "_high")]


def charts(env: str) -> Summary:
    bands = {f"{name}: mean and 95% interval": ["Margin", _chart(env, name)] for name in _BANDS.values()}
    return summary.custom_scalars({env: bands})


def hparams(settings: dict[str, Any]) -> Summary:
    """A row of the HParams tab, which works out its columns from all the rows that it finds."""
    plain = {name: value if type(value) in (int, float) else _text(value) for name, value in settings.items()}
    return summary.hparams(plain, {})[1]


def _text(value: Any) -> str:
    text = " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return text.encode(errors="backslashreplace").decode()
