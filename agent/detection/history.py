"""Whether the past predicts what follows a step, once the present observation and action are known.

In an MDP it cannot, whatever the outcome: the error of a one-step prediction is the TD error of that outcome
as a cumulant, and a discrepancy is a correlation of TD errors with the past. Half the episodes fit the
present and choose predictors, the other half score them, and then the halves change places.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from .episodes import TERMINAL, Episodes, commonest
from .features import COSINES, Regression, fourier_features, sparseness, standardized
from .predictors import Past, Predictor, trace, winsorized

MOST_STEPS = 400_000  # that are searched
# The visits that earn an observation a search of its own: among continuous ones, and in a table.
OFTEN, SELDOM = 200, 30
FEWEST_EPISODES = 10
MOST_OUTCOMES = 32
MOST_GATES = 8
PREDICTORS_PER_WINDOW = 3
RIDGES = (1e-5, 1e-3, 3e-2)
LEAST_EFFECT = 0.003  # of an outcome's variance, where the present is fitted only approximately
LEAST_VALUE_EFFECT = 0.01  # of the rewards' variance
ENOUGH = 0.9  # of the gain from history
NEXT_VALUE = "the next value"
DRIFT = Predictor("recent errors of prediction, as when a parameter drifts")

Fitter = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Effect:
    """How much better one outcome is predicted with the past, on held-out episodes."""

    outcome: str
    observation: str | None  # at which; None for all those that seldom repeat
    error: float  # root mean square, in the outcome's units
    error_with_history: float
    clues: list[str]  # the predictors that help, the best first
    frames: int | None  # that hold nine tenths of the gain; None if the longest window does not
    share: float  # of the outcome's variance that the past explains
    p_value: float


def search(episodes: Episodes, values: np.ndarray, budget: float, rng: np.random.Generator) -> list[Effect]:
    """An effect for each outcome that the present leaves uncertain. They share `budget` of the level."""
    state, past = episodes.state, Past(episodes, MOST_STEPS, rng)
    now = state.now[:MOST_STEPS]
    region = np.where(np.bincount(now)[now] >= (SELDOM if state.finite else OFTEN), now, -1)
    episode = np.cumsum(episodes.time == 0)
    effects = []
    for symbol in np.unique(region).tolist():
        within = np.flatnonzero(region == symbol)
        if symbol < 0 and state.finite:
            continue
        for rows, names, outcomes in _outcomes(episodes, within, values, rng):
            number = np.unique(episode[rows], return_inverse=True)[1]
            if number[-1] + 1 < FEWEST_EPISODES:
                continue
            inputs = episodes.action[rows]
            choices, choice = np.unique(episodes.choice[rows], return_inverse=True)
            exact = symbol >= 0 and len(choices) <= COSINES
            if symbol < 0:
                inputs = np.hstack([inputs, state.vectors[now[rows]]])
            if exact:
                features = np.eye(len(choices), dtype=np.float32)[choice]
            else:
                features = fourier_features(inputs, rng)
            fit = _Fit(past, rows, number, features, standardized(inputs), episodes.action[rows], exact)
            effects += fit.effects(state.names.get(symbol), names, outcomes)
    # A memory that loses count of the steps to a sure reward misjudges its value, but too little to matter.
    least = LEAST_VALUE_EFFECT * episodes.reward.var()
    return [
        replace(each, p_value=each.p_value * len(effects) / budget)
        for each in effects
        if each.outcome != NEXT_VALUE or each.error**2 - each.error_with_history**2 > least
    ]


def _outcomes(
    episodes: Episodes, rows: np.ndarray, values: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, list[str], np.ndarray]]:
    """Steps, and what followed them: first the reward and the end, then where those that went on arrived."""
    state = episodes.state
    ended = state.after[rows] == TERMINAL
    reward = winsorized(episodes.reward[rows, None])
    # Clipping hides a rare prize among small and varied rewards, so the prize is an outcome of its own.
    excess = episodes.reward[rows, None] - reward
    extreme = np.sign(excess) * (np.abs(excess) > np.ptp(reward) / 4)
    # A reward worked out as the change in a running score carries the past in its rounding.
    reward *= reward.std() > 1e-4 * np.abs(episodes.reward).mean()
    if reward.std() or ended.std():
        names = ["the reward", "an extreme reward", "termination"]
        yield rows, names, np.column_stack([reward, extreme, ended])
    rows = rows[~ended]
    if len(rows) < OFTEN / 2:
        return
    now, after = state.now[rows], state.after[rows]
    if state is not episodes.observed:  # A memory need only hold what bears on rewards.
        yield rows, [NEXT_VALUE], winsorized(values[after, None])
    elif state.finite:
        symbols = [symbol for symbol in commonest(after, MOST_GATES) if symbol in state.names]
        names = [f"whether {state.names[symbol]} is next" for symbol in symbols]
        yield rows, names, after[:, None] == np.array(symbols)
    else:
        entries = rng.permutation(np.flatnonzero(np.ptp(state.vectors, axis=0)))[:MOST_OUTCOMES]
        vectors = state.vectors[:, entries].astype(float)
        level, change = vectors[after], vectors[after] - vectors[now]
        change[:, change.std(axis=0) <= 1e-5 * np.abs(level).max(axis=0)] = 0  # a clock, and its rounding
        # An entry that moves slowly is measured against its changes, not its range.
        outcomes = np.where(change.std(axis=0) < level.std(axis=0), change, level)
        yield rows, [f"the next {state.entries[entry]}" for entry in entries], winsorized(outcomes)


def _misfit(linear: np.ndarray, coarse: np.ndarray, full: np.ndarray, sparse: float) -> np.ndarray:
    """How much the past might gain in an MDP, just by patching a poor fit of the present.

    Takes each outcome's mean squared error with no cosines, a quarter of them and all. The fit is suspect
    while more still help, and where the dynamics are curved, the more so if held-out steps lie far from known
    ones. The constants were chosen on the development tasks of benchmarks/sampled_test.py.
    """
    progress = np.maximum(1 - full / (coarse + 1e-30), 1 - full.sum() / (coarse.sum() + 1e-30))
    curved = (full < 0.97 * linear).any()
    share = np.maximum(np.minimum(4 * progress, 0.5), min(2 * sparse * curved, 0.75))
    return np.max([coarse - full, share * full, 0.3 * np.minimum(linear - full, full)], axis=0)


def _best(gains: dict[Predictor, float]) -> list[str]:
    ranked = sorted(gains, key=lambda predictor: -gains[predictor])
    return [str(each) for each in ranked if gains[each] >= 0.1 * gains[ranked[0]]]


def _frames(gains: dict[Predictor, float]) -> int | None:
    """The fewest frames, the present one included, that hold enough of the gain; None if no window does."""
    for lag in sorted({each.lag for each in gains if each.lag}):
        held = sum(gain for each, gain in gains.items() if each.lag and each.lag <= lag)
        if held >= ENOUGH * sum(gains.values()):
            return lag + 1
    return None


class _Fit:
    """Predictions at the steps `rows`, of episodes numbered from 0."""

    def __init__(
        self,
        past: Past,
        rows: np.ndarray,
        episode: np.ndarray,
        features: np.ndarray,
        inputs: np.ndarray,
        actions: np.ndarray,
        exact: bool,
    ) -> None:
        self.past, self.rows, self.episode, self.features, self.exact = past, rows, episode, features, exact
        ones = np.ones((len(rows), 1), np.float32)
        self.gates = np.hstack([ones, standardized(actions)[:, :MOST_GATES]])
        self.inputs = inputs
        self.slopes = np.hstack([ones, inputs[:, :MOST_GATES]])
        self.least = 1e-6 if exact else LEAST_EFFECT

    def effects(self, observation: str | None, names: list[str], outcomes: np.ndarray) -> list[Effect]:
        varies = np.ptp(outcomes.astype(float), axis=0) > 0
        if not varies.any():
            return []
        names, units = np.array(names)[varies].tolist(), outcomes[:, varies].std(axis=0)
        outcomes = standardized(outcomes)
        halves = [self.episode % 2 == half for half in range(2)]
        regressions = [Regression(self.features, train) for train in halves]

        def fit(*model: Any) -> tuple[np.ndarray, list[Fitter]]:
            fitters = [regression.fitter(*model) for regression in regressions]
            held_out = np.where(halves[1][:, None], fitters[0](outcomes), fitters[1](outcomes))
            return (outcomes - held_out) ** 2, fitters

        def best_fit(cosines: int) -> tuple[np.ndarray, list[Fitter]]:
            return min((fit(cosines, ridge) for ridge in RIDGES), key=lambda each: each[0].sum())

        full, fitters = fit() if self.exact else best_fit(COSINES)
        small = full if self.exact else best_fit(COSINES // 4)[0]
        informed = np.empty_like(full)
        gains: list[dict[Predictor, float]] = [defaultdict(float) for _ in names]
        for train, fitter in zip(halves, fitters, strict=True):
            errors = outcomes - fitter(outcomes)
            for outcome, predictor, gain in self._explain(errors, fitter, train):
                gains[outcome][predictor] += gain
            informed[~train] = errors[~train] ** 2

        starts = np.flatnonzero(np.diff(self.episode, prepend=-1))
        small, best, informed = sums = np.add.reduceat([small, full, informed], starts, axis=1, dtype=float)
        coarse, before, after = sums.sum(axis=1) / len(self.rows)
        margin = np.full(len(names), self.least)
        if not self.exact:
            linear = fit(0)[0].mean(axis=0)
            margin = np.maximum(margin, _misfit(linear, coarse, before, sparseness(self.inputs, halves[0])))
        excess = best - informed - margin * np.bincount(self.episode)[:, None]
        score = excess.mean(axis=0) / (stats.sem(excess) + 1e-30)
        p_values = stats.t.sf(score, len(starts) - 1).clip(1e-300).tolist()
        without, given = (units * np.sqrt([before, after])).tolist()
        shares, clues, frames = (before - after).tolist(), list(map(_best, gains)), list(map(_frames, gains))
        return [
            Effect(names[k], observation, without[k], given[k], clues[k], frames[k], shares[k], p_values[k])
            for k in np.flatnonzero(before > self.least)
        ]

    def _explain(
        self, errors: np.ndarray, fitter: Fitter, train: np.ndarray
    ) -> Iterator[tuple[int, Predictor, float]]:
        """Take predictors out of `errors` greedily, the latest first. Yields each with its held-out gain."""
        live = np.flatnonzero(np.mean(errors[train] ** 2, axis=0) > self.least)
        if not len(live):
            return
        # A predictor may count always or with one action, and everywhere or where the outcome is uncertain.
        variance = fitter(errors[:, live] ** 2).clip(0)
        variance /= variance.max(axis=0) + 1e-30
        variance[variance < 1e-4] = 0
        weights = np.stack([np.ones_like(variance), variance], axis=-1)
        gates = (weights[..., None] * self.gates[:, None, None]).reshape(len(train), len(live), -1)
        known_gates = gates[train]
        chosen: dict[int, list[np.ndarray]] = defaultdict(list)

        def take(picks: list[tuple[int, Predictor, np.ndarray]]) -> Iterator[tuple[int, Predictor, float]]:
            columns = np.array([column for _, _, column in picks])
            columns -= fitter(columns.T).T
            for (outcome, predictor, _), column in zip(picks, columns, strict=True):
                for earlier in chosen[outcome]:
                    column -= earlier * ((earlier * train) @ column)
                column /= np.linalg.norm(column * train) + 1e-6
                chosen[outcome].append(column)
                error = errors[:, outcome].copy()
                errors[:, outcome] -= column * ((column * train) @ error)
                yield outcome, predictor, float((error**2 - errors[:, outcome] ** 2) @ ~train / len(train))

        for names, values in self.past.windows(self.rows):
            if not names:
                continue
            values -= values[train].mean(axis=0)
            seen = values[train]
            squares = seen**2
            sizes = np.tensordot(known_gates**2, squares, (0, 0))
            active = np.arange(len(live))
            for _ in range(PREDICTORS_PER_WINDOW):
                products = known_gates[:, active] * errors[train][:, live[active], None]
                sums, noise = np.tensordot(products, seen, (0, 0)), np.tensordot(products**2, squares, (0, 0))
                active, places = self._select(active, sums, noise, sizes[active], len(seen))
                if not len(active):
                    break
                pairs = zip(active, *np.divmod(places, len(names)), strict=True)
                yield from take([(live[k], names[c], gates[:, k, g] * values[:, c]) for k, g, c in pairs])

        # A hidden parameter shows as errors that keep their sign, or their slope on some input.
        visit = np.arange(len(train)) - np.searchsorted(self.episode, self.episode)
        for outcome in live.tolist():
            slopes = self.slopes * errors[:, outcome, None]
            drifts = np.hstack([self.slopes * trace(slopes, visit, decay) for decay in (0.7, 0.95)])
            seen = drifts[train]
            products = seen * errors[train, outcome, None]
            sums, noise, sizes = (each.sum(axis=0)[None] for each in (products, products**2, seen**2))
            for place in self._select(np.zeros(1), sums, noise, sizes, len(seen))[1]:
                yield from take([(outcome, DRIFT, drifts[:, place])])

    def _select(
        self, outcomes: np.ndarray, sums: np.ndarray, noise: np.ndarray, sizes: np.ndarray, steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The outcomes that have a predictor beyond chance, and the flat index of each one's most telling."""
        beyond_chance = sums**2 > (2 * np.log(sums[0].size) + 4) * noise
        gains = (beyond_chance * sums**2 / (sizes + 1e-6)).reshape(len(outcomes), -1)
        found = gains.max(axis=1) > steps * self.least / 4
        return outcomes[found], gains.argmax(axis=1)[found]
