"""Predictors: numbers that each step could have worked out from its episode's past."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from .episodes import TERMINAL, Episodes, commonest
from .features import standardized

WINDOWS = ((1,), (2,), (3, 4), (5, 6, 7, 8), tuple(range(9, 16)))
MOST_FRAMES = WINDOWS[-1][-1] + 1
MOST_SERIES = 32  # of observations' entries, and of actions'
DECAY = 0.9
STEP_COUNT = "the number of steps taken"


@dataclass(frozen=True)
class Predictor:
    source: str
    lag: int | None = None  # 0 for a summary of the episode so far

    def __str__(self) -> str:
        if not self.lag:
            return self.source + ", over the episode" * (self.lag == 0)
        return f"{self.source}, {self.lag} step{'s' * (self.lag != 1)} back"


def winsorized(columns: np.ndarray) -> np.ndarray:
    """Without the outer hundredths of each column's distinct values, which heavy tails would let rule."""
    bounds = [np.quantile(np.unique(column), [0.01, 0.99], method="nearest") for column in columns.T]
    return np.clip(columns, *np.transpose(bounds))


def trace(series: np.ndarray, time: np.ndarray, decay: float) -> np.ndarray:
    """Σ_k decay^(k−1) series[t − k], over the earlier steps of the same episode."""
    running = lfilter(np.array([0, 1], series.dtype), np.array([1, -decay], series.dtype), series, axis=0)
    return running - (decay**time).astype(series.dtype)[:, None] * running[np.arange(len(time)) - time]


class Past:
    """The observations, actions and rewards of the first `steps` steps."""

    def __init__(self, episodes: Episodes, steps: int, rng: np.random.Generator) -> None:
        track, self._time = episodes.observed, episodes.time[:steps]
        now, after = track.now[:steps], track.after[:steps]
        if track.finite and not (track.entries and len(track.vectors) > MOST_SERIES):
            symbols = [symbol for symbol in commonest(now, MOST_SERIES) if symbol in track.names]
            names = [f"whether {track.names[symbol]} was seen" for symbol in symbols]
            seen, changes = now[:, None] == np.array(symbols), []
        else:
            entries = np.sort(rng.permutation(np.flatnonzero(np.ptp(track.vectors, axis=0)))[:MOST_SERIES])
            names = [track.entries[entry] for entry in entries]
            vectors = track.vectors[:, entries]
            seen = vectors[now]
            changes = [vectors[np.where(after == TERMINAL, now, after)] - seen]
        actions = episodes.action[:steps, :MOST_SERIES]
        whole = actions.dtype == bool or actions.shape[1] == 1
        acts = ["an earlier action" + f"[{entry}]" * (not whole) for entry in range(actions.shape[1])]
        sources = [*names, *acts, "an earlier reward", *names * len(changes)]
        series = winsorized(np.hstack([seen, actions, episodes.reward[:steps, None], *changes]))
        varies = np.ptp(series, axis=0) > 0
        self._sources = np.array(sources)[varies].tolist()
        self._series = standardized(series)

        levels = varies[: len(names) + len(acts) + 1].sum()
        series = self._series[:, :levels] - np.median(self._series[:, :levels], axis=0)
        first = series[np.arange(len(now)) - self._time] * (self._time > 0)[:, None]
        sums = [trace(series.astype(float), self._time, decay) for decay in (DECAY, 1.0)]
        self._summaries = np.hstack([first, *sums, self._time[:, None]], dtype=np.float32)
        self._summary_predictors = [Predictor(source, 0) for source in self._sources[:levels]] * 3 + [
            Predictor(STEP_COUNT)
        ]

    def windows(self, rows: np.ndarray) -> Iterator[tuple[list[Predictor], np.ndarray]]:
        """Predictors and their values [row, predictor], from the latest to the oldest."""
        for lags in WINDOWS:
            known = self._time[rows, None] >= lags
            values = self._series[(rows[:, None] - lags) * known] * known[..., None]
            yield (
                [Predictor(source, lag) for lag in lags for source in self._sources],
                values.reshape(len(rows), -1),
            )
        yield self._summary_predictors, self._summaries[rows]
