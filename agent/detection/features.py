"""Features of the present, for least-squares fits."""

from collections.abc import Callable

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

COSINES = 320
MOST_LEVELS = 32
LEAST_RIDGE = 1e-5


def standardized(columns: np.ndarray) -> np.ndarray:
    """Those that vary, with mean 0 and variance 1."""
    columns = columns.astype(float)
    columns = columns[:, np.ptp(columns, axis=0) > 0]
    return ((columns - columns.mean(axis=0)) / columns.std(axis=0)).astype(np.float32)


def fourier_features(inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A constant, the inputs, and `COSINES` random cosines of about three inputs each, at many scales."""
    inputs = standardized(inputs)
    shape = inputs.shape[1], COSINES
    used = rng.random(shape).argsort(axis=0) < rng.integers(1, 6, COSINES)
    scale = np.exp(rng.uniform(np.log(0.4), np.log(2), COSINES)) / np.sqrt(used.sum(axis=0).clip(1))
    cosines = inputs @ (rng.normal(size=shape) * used * scale).astype(np.float32)
    cosines += rng.uniform(0, 2 * np.pi, COSINES).astype(np.float32)
    # Cosines blur a jump, such as the end that comes at one value of a clock.
    levels = [np.unique(column[:2000]) for column in inputs.T[:MOST_LEVELS]]
    jumps = [inputs[:, [k]] == values for k, values in enumerate(levels) if 2 < len(values) <= MOST_LEVELS]
    return np.hstack(
        [np.ones((len(inputs), 1), np.float32), inputs, *jumps[:8], np.cos(cosines, out=cosines)]
    )


def sparseness(inputs: np.ndarray, train: np.ndarray) -> float:
    """The squared distance from other rows to the nearest in `train`, over that between any two rows."""
    others = inputs[~train]
    distances = cdist(others[:: 1 + len(others) // 100], inputs[train], "sqeuclidean")
    return float(np.median(distances.min(axis=1)) / (np.median(distances) + 1e-30))


def orthonormal(features: np.ndarray) -> np.ndarray:
    """A basis B for which `B @ (B.T @ y)` is a ridge fit."""
    gram = _gram(features) + LEAST_RIDGE * len(features) * np.eye(features.shape[1])
    return features @ linalg.inv(linalg.cholesky(gram)).astype(features.dtype)


class Regression:
    """Ridge fits on the rows `train`, with predictions for all rows."""

    def __init__(self, features: np.ndarray, train: np.ndarray) -> None:
        self._features, self._train, self._known = features, train, features[train]
        self._gram = _gram(self._known)

    def fitter(self, cosines: int | None = None, ridge: float = 1e-12) -> Callable[[np.ndarray], np.ndarray]:
        """With the first `cosines` cosines of `fourier_features`, on which `ridge` weighs; else with all."""
        penalty = np.full(len(self._gram), ridge)
        if cosines is not None:
            penalty = np.append(np.full(len(penalty) - COSINES, LEAST_RIDGE), penalty[:cosines])
        size = len(penalty)
        factor = linalg.cho_factor(self._gram[:size, :size] + np.diag(len(self._known) * penalty))

        def predict(columns: np.ndarray) -> np.ndarray:
            weights = linalg.cho_solve(factor, self._known[:, :size].T @ columns[self._train])
            return self._features[:, :size] @ weights.astype(np.float32)

        return predict


def _gram(features: np.ndarray) -> np.ndarray:
    features = features.astype(float)
    return features.T @ features
