"""TD(0) values of sampled episodes, and their gap to Monte Carlo.

With δ = r + γ V(o') − Q(o, a) from the TD(0) values, the Monte Carlo return of a step is
Q(o, a) + Σ_k γ^k δ_k over the rest of its episode. This is the usual return less a term of mean zero, the
luck of the later actions, and it bootstraps where the episode was truncated.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lgmres

from .episodes import TERMINAL, Episodes
from .features import COSINES, fourier_features, orthonormal

SHUFFLES, SHUFFLES_FOR_SIZE = 199, 19
FEWEST_VISITS = 20  # for an observation to count
_NUMBERS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Estimate:
    observation: str
    visits: int
    td: float
    monte_carlo: float
    discrepancy_sq: float  # Σ_a π(a|o) (Q⁰(o, a) − Q¹(o, a))²


@dataclass(frozen=True)
class Gap:
    values: np.ndarray  # V of TD(0), per symbol
    estimates: list[Estimate]  # the clearest gap first; none for continuous observations
    square: float
    shuffled_square: float
    p_value: float


def measure_gap(episodes: Episodes, discount: float, rng: np.random.Generator) -> Gap:
    """The gap of Q, as played and shuffled: random signs untie the TD errors from the past."""
    state = episodes.state
    unit = np.abs(episodes.reward).max() or 1.0
    reward, going = episodes.reward / unit, state.after != TERMINAL
    if state.finite:
        # An observation met only at a truncation has no value of its own, so it takes its predecessor's.
        after = np.where(going & (state.visits[state.after] > 0), state.after, state.now)
        share = 1 / state.visits[state.now]
        count = len(state.visits)
        chain = sparse.csr_array((share * going, (state.now, after)), shape=(count, count))
        system = sparse.eye_array(count) - discount * chain
        values, _ = lgmres(system, np.bincount(state.now, share * reward, count), rtol=1e-12, maxiter=200)
        codes, pair, tries = np.unique(episodes.pair, return_inverse=True, return_counts=True)
        basis: Any = sparse.csr_array((tries[pair] ** -0.5, (np.arange(len(pair)), pair)))
        owner = codes // len(reward)
        common = np.flatnonzero(state.visits >= FEWEST_VISITS)
        weight = np.isin(owner, common) / state.visits[owner] / max(1, len(common))
    else:
        after = state.after
        features = orthonormal(fourier_features(state.vectors, rng)[:, : -COSINES // 2])
        now = features[state.now].astype(float)
        system = now.T @ (now - discount * features[after] * going[:, None])
        values = features @ np.linalg.solve(system + 1e-4 * np.eye(len(system)), now.T @ reward)
        basis = orthonormal(fourier_features(np.hstack([state.vectors[state.now], episodes.action]), rng))
        weight = np.full(basis.shape[1], 1 / len(reward))

    def gaps_of(successor: np.ndarray, shuffles: int) -> np.ndarray:
        target = reward + discount * going * values[successor]
        errors = (target - values[state.now]).astype(basis.dtype)
        errors -= basis @ (basis.T @ errors)
        errors[np.abs(errors) <= 1e-9 * np.abs(target).max()] = 0  # Rounding is not evidence.
        return _gaps(errors, basis, episodes.time, discount, shuffles, rng)

    gaps = gaps_of(after, SHUFFLES_FOR_SIZE)
    squares = weight @ gaps**2 * unit**2
    sizes = float(squares[0]), float(squares[1:].mean())
    if not state.finite:  # Approximate values have a gap even in an MDP, so this one is no evidence.
        return Gap(unit * values, [], *sizes, 1.0)

    # The value of a rare successor is mostly this very episode's future, and so tells how much time was left.
    arrivals = np.unique(after * len(after) + np.cumsum(episodes.time == 0) - 1) // len(after)
    rare = np.bincount(arrivals)[after] < FEWEST_VISITS
    surprise = (weight > 0)[:, None] * gaps_of(np.where(rare, state.now, after), SHUFFLES) ** 2
    # Ten average steps' worth of variance keeps rare pairs, whose scores are wild, from drowning the rest.
    variance = surprise.mean(axis=1)
    surprise /= (variance + 10 * (variance @ tries) / tries.sum() / tries + 1e-30)[:, None]
    scores = surprise.sum(axis=0)
    parts = gaps[:, 0] * tries**0.5, gaps[:, 0] ** 2, np.mean(gaps[:, 1:] ** 2, axis=1)
    gap, square, chance = (np.bincount(owner, part) for part in parts)
    clarity = (square - 4 * chance) / state.visits[: len(square)].clip(1)
    estimates = [
        Estimate(
            state.names[symbol],
            visits := int(state.visits[symbol]),
            float(unit * values[symbol]),
            float(unit * (values[symbol] + gap[symbol] / visits)),
            float(unit**2 * square[symbol] / visits),
        )
        for symbol in sorted(common.tolist(), key=lambda symbol: (-clarity[symbol], -state.visits[symbol]))
    ]
    p_value = float(np.mean(scores >= scores[0] - 1e-6))  # Ties count against detection.
    return Gap(unit * values, estimates, *sizes, p_value)


def _gaps(
    errors: np.ndarray, basis: Any, time: np.ndarray, discount: float, shuffles: int, rng: np.random.Generator
) -> np.ndarray:
    """[basis column, 1 + shuffles]: the coordinates of Q¹ − Q⁰, first as played."""
    gaps = np.zeros((basis.shape[1], 1 + shuffles))
    if not errors.any():
        return gaps
    by_time = np.split(np.argsort(time, kind="stable"), np.bincount(time).cumsum()[:-1])
    batch = max(1, _NUMBERS_AT_ONCE // len(time))
    for first in range(0, 1 + shuffles, batch):
        part = gaps[:, first : first + batch]
        signs = 2 * rng.integers(2, size=(len(time), part.shape[1]), dtype=np.int8) - 1
        if first == 0:
            signs[:, 0] = 1
        returns = signs * errors[:, None].astype(basis.dtype)
        returns -= basis @ (basis.T @ returns)
        for steps in by_time[:0:-1]:
            returns[steps - 1] += discount * returns[steps]
        part[:] = basis.T @ returns
    return np.where(np.abs(gaps) > 1e-9, gaps, 0)
